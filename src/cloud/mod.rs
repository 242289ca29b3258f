//! Signing in to the clouds, and what all requests to them share.

pub(crate) mod azure;
pub(crate) mod google;
mod http;
pub(crate) mod token;

pub(crate) use self::http::{RequestCounter, http_client};
