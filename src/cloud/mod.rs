//! Signing in to the clouds, and what all requests to them share.

pub(crate) mod azure;
pub(crate) mod google;
pub(crate) mod token;

use crate::base::{ErrorKind, Result, root_cause};

pub(crate) const MAX_REPLY: usize = 16 << 20;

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

/// `None` if the body is over the limit of 16 MiB.
pub(crate) async fn read_body(
    response: &mut reqwest::Response,
) -> reqwest::Result<Option<Vec<u8>>> {
    let announced = response.content_length().unwrap_or(0) as usize;
    let mut body = Vec::with_capacity(announced.min(MAX_REPLY));
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > MAX_REPLY {
            return Ok(None);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Some(body))
}
