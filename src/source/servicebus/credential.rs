//! The ways to prove a right to a namespace.

use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};

use crate::{base::fingerprint::Fingerprint, cloud::azure::EntraTokens};

#[derive(Clone)]
pub(crate) enum Credential {
    Key {
        rule: SecretString,
        key: SecretString,
    },
    /// A whole `Authorization` value that somebody else signed. It cannot be renewed.
    Signature(SecretString),
    Identity(Arc<EntraTokens>),
}

impl Credential {
    /// Equal for credentials that Service Bus cannot tell apart.
    pub(crate) fn fingerprint(&self) -> Fingerprint {
        match self {
            Self::Key { rule, key } => {
                Fingerprint::of(["key", rule.expose_secret(), key.expose_secret()])
            }
            Self::Signature(token) => Fingerprint::of(["signature", token.expose_secret()]),
            Self::Identity(tokens) => tokens.identity.fingerprint(),
        }
    }
}
