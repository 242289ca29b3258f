//! Signing in to the clouds, and what all requests to them share.

pub(crate) mod azure;
pub(crate) mod google;
pub(crate) mod token;

use std::sync::Arc;

use self::{
    azure::Entra,
    google::{Google, GoogleOptions},
};
use crate::base::{Environment, ErrorKind, Result, root_cause};

pub(crate) const MAX_REPLY: usize = 16 << 20;

/// Sources and secret stores sign in through the same one.
pub(crate) struct Clouds {
    pub(crate) http: reqwest::Client,
    pub(crate) entra: Entra,
    pub(crate) google: Arc<Google>,
}

impl Clouds {
    /// Makes no request.
    pub(crate) fn new(google: GoogleOptions, environment: &Environment) -> Result<Arc<Self>> {
        let http = http_client()?;
        Ok(Arc::new(Self {
            entra: Entra::new(http.clone(), environment),
            google: Arc::new(Google::new(google, http.clone(), environment.clone())),
            http,
        }))
    }
}

/// It follows no redirect, so a credential goes only to the host that policy has allowed.
pub(crate) fn http_client() -> Result<reqwest::Client> {
    let builder = reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .user_agent(concat!("queue-scaler/", env!("CARGO_PKG_VERSION")));
    builder.build().map_err(|error| {
        ErrorKind::Unresolved.error(format!(
            "HTTPS cannot be set up ({}); install CA certificates or set SSL_CERT_FILE",
            root_cause(&error)
        ))
    })
}

/// `None` if the body has more than `limit` bytes.
pub(crate) async fn read_body(
    response: &mut reqwest::Response,
    limit: usize,
) -> reqwest::Result<Option<Vec<u8>>> {
    let announced = response.content_length().unwrap_or(0) as usize;
    let mut body = Vec::with_capacity(announced.min(limit));
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > limit {
            return Ok(None);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Some(body))
}
