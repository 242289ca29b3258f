//! Signing in to the clouds, and what all requests to them share.

pub(crate) mod azure;
mod connections;
pub(crate) mod google;
mod limits;
pub(crate) mod token;

use std::sync::Arc;

pub(crate) use self::connections::{Http, HttpRequest, MAX_REPLY, read_body, suggests_failover};
use self::{
    azure::Entra,
    google::{Google, GoogleOptions},
};
use crate::base::{Environment, Result};

/// The connections and tokens for all clouds. Sources and secret stores share one of these.
pub(crate) struct Clouds {
    pub(crate) http: Http,
    pub(crate) entra: Entra,
    pub(crate) google: Arc<Google>,
}

impl Clouds {
    /// Makes no request.
    pub(crate) fn new(google: GoogleOptions, environment: &Environment) -> Result<Arc<Self>> {
        let http = Http::new()?;
        Ok(Arc::new(Self {
            entra: Entra::new(http.clone(), environment),
            google: Arc::new(Google::new(google, http.clone(), environment.clone())),
            http,
        }))
    }
}
