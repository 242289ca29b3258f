//! The ways to prove a right to a project.

use super::ServiceAccountKey;
use crate::{base::fingerprint::Fingerprint, trigger::Owner};

#[derive(Clone)]
pub(crate) enum GoogleCredential {
    Key(ServiceAccountKey),
    Identity(Owner),
}

impl GoogleCredential {
    /// Equal for credentials that Google cannot tell apart.
    pub(crate) fn fingerprint(&self) -> Fingerprint {
        match self {
            Self::Key(key) => key.fingerprint(),
            Self::Identity(owner) => {
                let impersonated = self.impersonated().unwrap_or_default();
                Fingerprint::of(owner.cache_key().into_iter().chain([impersonated]))
            }
        }
    }

    /// The Google service account that a workload's ServiceAccount acts as.
    pub(super) fn impersonated(&self) -> Option<&str> {
        match self {
            Self::Identity(Owner::Workload(account)) => account.google_email.as_deref(),
            _ => None,
        }
    }

    /// Whom a role must be given to.
    pub(crate) fn grantee(&self) -> String {
        match (self, self.impersonated()) {
            (Self::Key(_), _) => "the key's service account".into(),
            (Self::Identity(owner), None) => format!("the identity of {}", owner.principal()),
            (Self::Identity(owner), Some(_)) => {
                format!("the Google service account of {}", owner.principal())
            }
        }
    }
}
