//! Signing in to the clouds, and what all requests to them share.

mod http;

pub(crate) use self::http::{RequestCounter, http_client};
