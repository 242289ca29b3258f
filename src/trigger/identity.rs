//! Whose identity a trigger reads with.

use std::sync::Arc;

use futures::future::BoxFuture;
use secrecy::SecretString;

use super::{Key, Role, Value};
use crate::base::Result;

/// Issues a Kubernetes token for an audience.
pub(crate) type Mint =
    Arc<dyn Fn(String) -> BoxFuture<'static, Result<SecretString>> + Send + Sync>;

/// A ServiceAccount in a scaled workload's namespace.
#[derive(Clone)]
pub(crate) struct Account {
    /// `system:serviceaccount:NAMESPACE:NAME`, which is what a cloud is told to trust.
    pub(crate) subject: String,
    /// Tells an account from a deleted one of the same name.
    pub(crate) uid: String,
    pub(crate) azure_client_id: Option<String>,
    pub(crate) azure_tenant_id: Option<String>,
    pub(crate) google_email: Option<String>,
    pub(crate) mint: Mint,
}

impl std::fmt::Debug for Account {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.subject)
    }
}

/// Whose identity a trigger reads with.
#[derive(Clone, Debug)]
pub(crate) enum Owner {
    Scaler,
    Workload(Account),
}

impl Owner {
    /// The principal that an operator must federate or grant a role to, in words for an error.
    pub(crate) fn principal(&self) -> &str {
        match self {
            Self::Scaler => "the scaler's ServiceAccount",
            Self::Workload(account) => &account.subject,
        }
    }

    /// The cloud identities that its ServiceAccount's annotations name.
    pub(crate) fn annotations(&self) -> [&str; 3] {
        let Self::Workload(account) = self else { return [""; 3] };
        [&account.azure_client_id, &account.azure_tenant_id, &account.google_email]
            .map(|annotation| annotation.as_deref().unwrap_or_default())
    }

    /// The part of a cache key that keeps one owner's tokens and readings apart from another's.
    pub(crate) fn cache_key(&self) -> [&str; 2] {
        match self {
            Self::Scaler => ["scaler", ""],
            Self::Workload(account) => [&account.subject, &account.uid],
        }
    }
}

/// Which identity a trigger asks for, if any.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum IdentityChoice {
    None,
    Scaler,
    Workload,
}

impl IdentityChoice {
    /// Decides from the values of `podIdentity` and `identityOwner`.
    pub(crate) fn of(provider: Option<&Value>, owner: Option<&Value>) -> Self {
        match provider {
            Some(provider) if provider.is("none") => Self::None,
            _ if owner.is_some_and(|owner| owner.is("workload")) => Self::Workload,
            Some(_) => Self::Scaler,
            None => Self::None,
        }
    }

    /// Whether `key` is read under this choice. With an identity the credential is not, as in KEDA.
    pub(crate) fn reads(self, key: Key) -> bool {
        match self {
            Self::None => key.role != Role::Identity,
            Self::Scaler | Self::Workload => key.role != Role::Credential,
        }
    }
}
