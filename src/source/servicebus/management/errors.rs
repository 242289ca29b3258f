//! Turns a failed request into a kind and a fix.

use http::{HeaderMap, StatusCode};

use super::atom;
use crate::{
    base::{Error, ErrorKind, root_cause},
    source::servicebus::{Credential, Parent},
};

/// No reply came, or it broke off.
pub(super) fn transport(error: reqwest::Error, host: &str) -> Error {
    let cause = match error.is_timeout() {
        true => "it did not answer in time".into(),
        false => root_cause(&error.without_url()).replace(host, "…"),
    };
    ErrorKind::Unavailable.error(format!(
        "Service Bus cannot be reached ({cause}); check the namespace's name and the scaler's egress"
    ))
}

/// The host may be from a Secret, and Service Bus also names a namespace by its first label alone.
fn without_namespace(text: &str, host: &str) -> String {
    let namespace = host.split('.').next().unwrap_or(host);
    let words = text
        .split_whitespace()
        .map(|word| if word.to_ascii_lowercase().contains(namespace) { "…" } else { word });
    words.collect::<Vec<_>>().join(" ")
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
            401 | 403 => (
                ErrorKind::Denied,
                format!("Service Bus refused the credential ({status}): {}", self.denial(&detail)),
            ),
            // The text of these adds only the namespace's name, which may be from a Secret.
            404 | 410 => return self.not_found(),
            // 503 is "server busy". The words are those of every code for spent credits.
            code if code == 429 || code == 503 || detail.contains("is being throttled") => (
                ErrorKind::Throttled,
                format!(
                    "Service Bus is busy or throttling ({status}); lower the load on the namespace, \
                     raise --refresh, or move to the Premium tier"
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
        // What follows the tracking ID is the host and a time.
        let text = detail.split(", SystemTracker").next().unwrap_or_default();
        kind.error(message)
            .with_cloud_text(&without_namespace(text, self.host))
            .with_retry_after(self.headers)
    }

    fn not_found(&self) -> Error {
        let problem = match self.parent {
            Parent::Namespace => "there is no such queue; create it or correct queueName",
            Parent::Topic(_) => {
                "there is no such subscription; create it or correct topicName and subscriptionName"
            }
        };
        ErrorKind::NotFound.error(format!("{problem} (HTTP {})", self.status.as_u16()))
    }

    /// Service Bus answers 401 for a missing right as for a bad key, and sometimes with no body.
    fn denial(&self, detail: &str) -> String {
        let says = |words: &str| detail.to_ascii_lowercase().contains(words);
        let fix = match self.credential {
            _ if says("ip has been prevented") => {
                "the namespace's firewall blocks the scaler; allow its address"
            }
            Credential::Identity(tokens) => {
                return format!(
                    "give the identity of {} a custom role with Microsoft.ServiceBus/namespaces/*/read, \
                     or Azure Service Bus Data Owner, on the namespace and in its own tenant",
                    tokens.identity.owner.principal()
                );
            }
            _ if says("claims required") => {
                "reading counts needs the Manage right; use a shared access policy that has it"
            }
            _ if says("localauthdisabled") => {
                "the namespace has keys turned off; use podIdentity: azure-workload"
            }
            Credential::Signature(_) if says("expiredtoken") => {
                "the SharedAccessSignature has expired; issue a new one, or use a key"
            }
            Credential::Key { .. } if says("expiredtoken") => {
                "the signature counts as expired; correct the clock of the scaler's node"
            }
            _ if says("invalidaudience") => {
                "it was issued for another entity or namespace; use one that covers this entity"
            }
            _ if says("invalidsignature") => {
                "the key is wrong, or its policy is on another entity; copy the current connection string"
            }
            _ => {
                "check that the key is current, that its policy has the Manage right, and that the namespace's firewall admits the scaler"
            }
        };
        fix.into()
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
