//! Turns a failed request into a kind and a fix.

use http::{HeaderMap, StatusCode};

use super::atom;
use crate::{
    base::{Error, ErrorKind, root_cause},
    source::servicebus::{
        Credential, Parent,
        refusal::{FAILED_OVER, Rights, cloud_text, denial, is_failover, is_throttle},
    },
};

const COUNTING: Rights = Rights {
    claim: "Manage",
    missing: "reading counts needs the Manage right; use a shared access policy that has it, \
              or add peekLimit: \"100\" to count with a Listen key",
    role: "a custom role with Microsoft.ServiceBus/namespaces/*/read, or Azure Service Bus Data Owner",
};

/// The error for a request that got no reply, or whose reply broke off.
pub(super) fn transport(error: reqwest::Error, host: &str) -> Error {
    let cause = match error.is_timeout() {
        true => "it did not answer in time".into(),
        false => root_cause(&error.without_url()).replace(host, "…"),
    };
    ErrorKind::Unavailable.error(format!(
        "Service Bus cannot be reached ({cause}); check the namespace's name and the scaler's egress"
    ))
}

pub(super) struct Refusal<'a> {
    pub(super) status: StatusCode,
    pub(super) headers: &'a HeaderMap,
    pub(super) body: &'a str,
    pub(super) host: &'a str,
    pub(super) parent: &'a Parent,
    pub(super) credential: &'a Credential,
}

impl Refusal<'_> {
    pub(super) fn explain(&self) -> Error {
        let detail = atom::error_detail(self.body).unwrap_or_default();
        let status = format!("HTTP {}", self.status.as_u16());
        let (kind, message) = match self.status.as_u16() {
            401 | 403 if is_failover(&detail) => (ErrorKind::Unavailable, FAILED_OVER.into()),
            401 | 403 => (
                ErrorKind::Denied,
                format!(
                    "Service Bus refused the credential ({status}): {}",
                    denial(self.credential, &detail, &COUNTING)
                ),
            ),
            // Leave out Service Bus's own text here. It adds only the namespace's name, which may
            // be from a Secret.
            404 | 410 => return self.not_found(),
            code if is_throttle(Some(code), &detail) => (
                ErrorKind::Throttled,
                format!(
                    "Service Bus is busy or throttling ({status}); lower the load on the namespace, \
                     raise --refresh, or move to the Premium tier"
                ),
            ),
            503 => (
                ErrorKind::Busy,
                format!(
                    "Service Bus is busy ({status}); if it lasts, see the namespace's Resource health, \
                     lower the load on it, or move to the Premium tier"
                ),
            ),
            300..=399 => (
                ErrorKind::Denied,
                format!(
                    "the host redirects ({status}), and redirects are never followed; name the namespace itself"
                ),
            ),
            408 | 409 | 500.. => (
                ErrorKind::Unavailable,
                format!(
                    "Service Bus failed ({status}); if it lasts, see the namespace's Resource health"
                ),
            ),
            _ => (
                ErrorKind::Invalid,
                format!("Service Bus rejected the request ({status}); check the entity's name"),
            ),
        };
        kind.error(message)
            .with_cloud_text(&cloud_text(&detail, self.host))
            .with_retry_after(self.headers)
    }

    fn not_found(&self) -> Error {
        ErrorKind::NotFound.error(format!(
            "{} (HTTP {})",
            self.parent.missing(),
            self.status.as_u16()
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The words are those in Azure/azure-sdk-for-python#19376.
    #[test]
    fn throttling_is_known_by_its_words_which_do_not_show_the_namespace() {
        let refusal = Refusal {
            status: StatusCode::INTERNAL_SERVER_ERROR,
            headers: &HeaderMap::new(),
            body: "<Error><Detail>The request was terminated because the namespace Hidden-Bus is being \
                   throttled. Error code : 50009. See sb://HIDDEN-BUS.servicebus.windows.net/q</Detail></Error>",
            host: "hidden-bus.servicebus.windows.net",
            parent: &Parent::Namespace,
            credential: &Credential::Signature("token".into()),
        };
        let error = refusal.explain().with_cloud_text_shown();
        let ending = "the namespace … is being throttled. Error code : 50009. See …";
        assert!(error.to_string().ends_with(ending), "{error}");
        assert_eq!(error.kind(), ErrorKind::Throttled);
    }
}
