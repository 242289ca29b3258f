//! What Service Bus says when it refuses, which is alike over HTTP and AMQP.

use super::Credential;

/// The rights that an operation needs, for the advice in an error.
pub(super) struct Rights {
    /// The right that a shared access policy needs.
    pub(super) claim: &'static str,
    /// The advice for a user whose policy lacks that right.
    pub(super) missing: &'static str,
    /// The role that an identity needs.
    pub(super) role: &'static str,
}

pub(super) const FAILED_OVER: &str = "the namespace has failed over, and the old one refuses the connection; the scaler reconnects, and if this lasts, name the Geo-DR alias and not a namespace behind it";

/// Whether a refusal comes from the old primary namespace after a failover, and so says nothing
/// about the credential.
pub(super) fn is_failover(detail: &str) -> bool {
    detail.to_ascii_lowercase().contains("geodr failover")
}

/// Whether a reply says that the namespace's credits are spent. Service Bus has several error codes
/// for that, but their texts all have these words.
pub(super) fn is_throttle(status: Option<impl Into<i64>>, detail: &str) -> bool {
    status.map(Into::into) == Some(429) || detail.contains("is being throttled")
}

/// The advice for a refused credential. It is chosen by the reply's text, because Service Bus
/// answers 401 both for a missing right and for a bad key. Sometimes there is no text.
pub(super) fn denial(credential: &Credential, detail: &str, rights: &Rights) -> String {
    let says = |words: &str| detail.to_ascii_lowercase().contains(words);
    let fix = match credential {
        _ if says("ip has been prevented") => {
            "the namespace's firewall blocks the scaler; allow its address"
        }
        Credential::Identity(tokens) => {
            let owner = tokens.identity.proof.principal();
            let role = rights.role;
            return format!(
                "give the identity of {owner} {role}, on the namespace and in its own tenant"
            );
        }
        _ if says("claims required") || says("claim(s) are required") => rights.missing,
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
            return format!(
                "check that the key is current, that its policy has the {} right, and that the namespace's firewall admits the scaler",
                rights.claim
            );
        }
    };
    fix.into()
}

/// Service Bus's error text, without the words that name the namespace, since the host may be from
/// a Secret. It looks for the host's first label, which Service Bus also uses alone.
pub(super) fn cloud_text(detail: &str, host: &str) -> String {
    // What follows the tracking ID is the host and a time.
    let text = detail.split(", SystemTracker").next().unwrap_or_default();
    let namespace = host.split('.').next().unwrap_or(host);
    let words = text
        .split_whitespace()
        .map(|word| if word.to_ascii_lowercase().contains(namespace) { "…" } else { word });
    words.collect::<Vec<_>>().join(" ")
}
