//! One request to a store, and the failures that all stores have. A store's own text is never
//! passed on, since it may hold a secret.

use std::time::Duration;

use serde_json::Value;

use crate::{
    base::{Error, ErrorKind, Result, root_cause},
    cloud::{HttpRequest, read_body},
};

const MAX_SIZE: usize = 256 << 10;
/// The time-out is longer than a call waits, so that a slow read can finish and answer a later
/// call.
const TIMEOUT: Duration = Duration::from_secs(20);

/// A reply that is neither a redirect, a throttle nor an outage.
pub(super) struct StoreReply {
    store: &'static str,
    pub(super) status: u16,
    /// Null if it is not JSON.
    pub(super) body: Value,
}

impl StoreReply {
    pub(super) async fn of(store: &'static str, request: HttpRequest) -> Result<Self> {
        let broken = |error: reqwest::Error| match error.is_builder() {
            true => ErrorKind::Invalid
                .error("the token is not fit for a header; give it as it was issued"),
            false => unavailable(store, &root_cause(&error.without_url())),
        };
        let mut response = request.timeout(TIMEOUT).send().await.map_err(broken)?;
        let status = response.status().as_u16();
        match status {
            300..400 => Err(ErrorKind::Denied.error(format!(
                "{store} redirects (HTTP {status}), and redirects are never followed; name the server that answers"
            ))),
            429 => Err(ErrorKind::Throttled.error(format!("{store} throttles the scaler (HTTP 429); raise its quota if this lasts")).with_retry_after(response.headers())),
            408 | 500.. => Err(unavailable(store, &format!("HTTP {status}"))),
            _ => {
                let body = read_body(&mut response, MAX_SIZE).await.map_err(broken)?;
                let body = body.ok_or_else(|| ErrorKind::Limit.error(format!("{store}'s reply is over the limit of 256 KiB; name the right secret")))?;
                Ok(Self { store, status, body: serde_json::from_slice(&body).unwrap_or_default() })
            }
        }
    }

    /// The string at a JSON pointer, or an empty one.
    pub(super) fn text(&self, pointer: &str) -> &str {
        self.body.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    /// `advice` names the cause and the fix.
    pub(super) fn refusal(&self, advice: &str) -> Error {
        let kind = if matches!(self.status, 401 | 403) {
            ErrorKind::Denied
        } else {
            ErrorKind::Unresolved
        };
        kind.error(format!("{} answers HTTP {}: {advice}", self.store, self.status))
    }

    /// The error for a success with no secret in it, such as a proxy may give in the store's place.
    pub(super) fn malformed(&self) -> Error {
        unavailable(self.store, "its reply held no secret")
    }
}

pub(super) fn unavailable(store: &str, cause: &str) -> Error {
    ErrorKind::Unavailable.error(format!("{store} cannot be read ({cause}); check that it is up, and the scaler's egress and CA roots"))
}
