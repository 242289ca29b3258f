//! The one HTTP client, and the count of requests to the clouds.

use prometheus_client::metrics::{counter::Counter, family::Family};

use crate::base::{
    error::{ErrorKind, Result, root_cause},
    metrics::{Labels, Metrics, outcome_label, register},
};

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

#[derive(Clone)]
pub(crate) struct RequestCounter(Family<Labels<2>, Counter>);

impl RequestCounter {
    pub(crate) fn register(metrics: &mut Metrics) -> Self {
        Self(register(metrics, "cloud_requests", "Requests to a cloud, by API and outcome"))
    }

    pub(crate) fn count<T>(&self, api: &'static str, result: &Result<T>) {
        self.0.get_or_create(&[("api", api), outcome_label(result)]).inc();
    }
}
