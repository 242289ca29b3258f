//! Signing in to the clouds, and what all requests to them share.

pub(crate) mod azure;
pub(crate) mod google;
pub(crate) mod token;

use crate::base::{ErrorKind, Result, root_cause};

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
