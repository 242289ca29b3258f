//! The text of every key that a trigger gives.

use std::collections::BTreeMap;

use super::{Key, Metadata, Owner, Schema, Value, metadata::near_miss, parse};
use crate::base::{
    error::{Error, ErrorKind, Result},
    fingerprint::Fingerprint,
    text::quote,
};

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) schema: &'static Schema,
    pub(crate) values: BTreeMap<Key, Value>,
    /// Whose identity was asked for. Policy has already allowed it.
    pub(crate) identity: Option<Owner>,
    pub(crate) of_scaled_job: bool,
    pub(crate) unknown: Vec<String>,
    /// Forms that were given and yielded nothing, each as a sentence.
    pub(crate) skipped: Vec<(Key, String)>,
    /// Why a key that the user did give may be missing all the same.
    pub(crate) missing_key_hint: Option<Error>,
}

impl Settings {
    /// With no value yet.
    pub(crate) fn new(metadata: &Metadata<'_>) -> Self {
        Self {
            schema: metadata.schema,
            values: BTreeMap::new(),
            identity: None,
            of_scaled_job: false,
            unknown: metadata.unknown.iter().map(|key| (*key).to_owned()).collect(),
            skipped: Vec::new(),
            missing_key_hint: None,
        }
    }

    pub(crate) fn target(&self) -> Result<f64> {
        let given = self.schema.targets.iter().find_map(|key| self.get(*key));
        given.map_or(Ok(self.schema.default_target), parse::target)
    }

    pub(crate) fn get(&self, key: Key) -> Option<&Value> {
        self.values.get(&key)
    }

    /// The error for a trigger that needs one of `keys`, with every clue to where it went.
    pub(crate) fn missing(&self, keys: &[Key], message: &str) -> Error {
        let skipped =
            self.skipped.iter().filter(|(key, _)| keys.contains(key)).map(|(_, note)| note.clone());
        let near_miss =
            keys.iter().find_map(|key| near_miss(*key, self.unknown.iter().map(String::as_str)));
        let missing_key_hint = self.missing_key_hint.as_ref();
        let class = missing_key_hint.map_or(ErrorKind::Invalid, Error::kind);
        let clues = skipped.chain(missing_key_hint.map(Error::to_string)).chain(near_miss);
        clues.fold(class.error(message), Error::hint)
    }

    /// What is amiss but does not stop the trigger.
    pub(crate) fn warnings(&self) -> impl Iterator<Item = String> {
        let unknown = self
            .unknown
            .iter()
            .map(|key| format!("The key {} is unknown and is ignored", quote(key)));
        let streamed =
            self.schema.stream_key.filter(|_| self.of_scaled_job).and_then(|key| self.get(key));
        let ignored = streamed.map(|value| {
            format!("The {value} is ignored, because a ScaledJob would start empty Jobs")
        });
        unknown.chain(self.skipped.iter().map(|(_, note)| note.clone())).chain(ignored)
    }

    /// Equal for settings that read the same thing in the same way.
    pub(crate) fn fingerprint(&self) -> Fingerprint {
        let values = self.values.values().flat_map(|value| [value.key.name, value.text()]);
        let annotations = match &self.identity {
            Some(Owner::Workload(account)) => {
                [&account.azure_client_id, &account.azure_tenant_id, &account.google_email]
            }
            _ => [&None; 3],
        };
        let annotations = annotations.map(|annotation| annotation.as_deref().unwrap_or_default());
        Fingerprint::of(
            values.chain(self.identity.iter().flat_map(Owner::cache_key)).chain(annotations),
        )
    }

    /// Equal for settings whose values came from the same places.
    pub(crate) fn provenance(&self) -> Fingerprint {
        Fingerprint::of(
            self.values.values().map(|value| value.reference.as_deref().unwrap_or_default()),
        )
    }
}
