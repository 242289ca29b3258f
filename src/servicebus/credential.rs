//! The ways to prove a right to a namespace.

use secrecy::{ExposeSecret, SecretString};

use super::Identity;
use crate::base::fingerprint::Fingerprint;

#[derive(Clone)]
pub(crate) enum Credential {
    Key {
        rule: SecretString,
        key: SecretString,
    },
    /// A whole `Authorization` value that somebody else signed. It cannot be renewed.
    Signature(SecretString),
    Identity(Box<Identity>),
}

impl Credential {
    /// Equal for credentials that Service Bus cannot tell apart.
    pub(crate) fn fingerprint(&self) -> Fingerprint {
        match self {
            Self::Key { rule, key } => {
                Fingerprint::of(["key", rule.expose_secret(), key.expose_secret()])
            }
            Self::Signature(token) => Fingerprint::of(["signature", token.expose_secret()]),
            Self::Identity(identity) => identity.fingerprint(),
        }
    }
}
