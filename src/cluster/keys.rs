//! What is kept of a Secret or a ConfigMap: the keys that triggers have asked for.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

/// The Secrets Store CSI driver marks the Secrets that it syncs with this label.
/// <https://secrets-store-csi-driver.sigs.k8s.io/topics/sync-as-kubernetes-secret>
const CSI_LABEL: &str = "secrets-store.csi.k8s.io/managed";

#[derive(Deserialize)]
pub(super) struct SecretOrConfigMap {
    #[serde(default)]
    metadata: Labelled,
    #[serde(default)]
    data: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
struct Labelled {
    /// The values are not typed as strings, since a manifest may have an unquoted number as a
    /// label.
    #[serde(default)]
    labels: serde_json::Map<String, serde_json::Value>,
}

#[derive(Clone)]
pub(super) struct KeptKeys {
    /// Each key that was wanted when the object was read, and its value if it had one.
    values: Box<[(String, Option<String>)]>,
    /// Whether the CSI driver made the Secret, which then goes away with the last pod that mounts it.
    pub(super) is_synced: bool,
    /// Whether such a Secret has gone away, so that these are its last values.
    pub(super) is_removed: bool,
}

impl SecretOrConfigMap {
    pub(super) fn keep(mut self, wanted: &BTreeSet<String>) -> KeptKeys {
        KeptKeys {
            values: wanted.iter().map(|key| (key.clone(), self.data.remove(key))).collect(),
            is_synced: self.metadata.labels.get(CSI_LABEL).is_some_and(|value| value == "true"),
            is_removed: false,
        }
    }
}

impl KeptKeys {
    pub(super) fn removed(self) -> Self {
        Self { is_removed: true, ..self }
    }

    /// Whether `key` was looked for when the object was read.
    pub(super) fn covers(&self, key: &str) -> bool {
        self.position(key).is_some()
    }

    pub(super) fn value(&self, key: &str) -> Option<&str> {
        self.values[self.position(key)?].1.as_deref()
    }

    fn position(&self, key: &str) -> Option<usize> {
        self.values.binary_search_by(|(kept, _)| kept.as_str().cmp(key)).ok()
    }
}
