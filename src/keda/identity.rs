//! The `podIdentity` of an authentication, or of one of its secret stores.

use std::{collections::HashMap, fmt::Display};

use serde::Deserialize;

use crate::base::{ErrorKind, Result, quote, text};

#[derive(Default, Deserialize)]
pub(crate) struct PodIdentity(HashMap<String, serde_json::Value>);

impl PodIdentity {
    /// What it gives for a trigger key. KEDA once wrote empty strings here, which are unset.
    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        let field = if key == "podIdentity" { "provider" } else { key };
        self.0.get(field)?.as_str().map(text::trim).filter(|text| !text.is_empty())
    }

    /// Whether an Azure `identityId` is given but empty, for which KEDA refuses the trigger.
    pub(crate) fn has_empty_id(&self) -> bool {
        self.get("podIdentity") == Some("azure-workload")
            && self.0.get("identityId").is_some_and(|id| id == "")
    }

    /// Ignoring a field could mean reading as someone else than the user meant.
    pub(super) fn require_known(&self, holder: impl Display) -> Result<()> {
        // KEDA uses the last two only for AWS.
        const KNOWN: [&str; 7] = [
            "provider",
            "identityId",
            "identityTenantId",
            "identityAuthorityHost",
            "identityOwner",
            "roleArn",
            "externalID",
        ];
        let given = self.0.iter().filter(|(_, value)| !value.is_null() && *value != "");
        let unknown = given.map(|(field, _)| &**field).filter(|field| !KNOWN.contains(field)).min();
        match unknown.filter(|_| self.get("podIdentity") != Some("none")) {
            Some(field) => Err(ErrorKind::Unresolved.error(format!(
                "{holder} has the field {} in podIdentity, which is not supported; remove it, or use identityOwner: workload",
                quote(field)
            ))),
            None => Ok(()),
        }
    }
}
