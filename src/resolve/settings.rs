//! The text of every key that a trigger gives.

use std::collections::BTreeMap;

use super::{
    Value,
    keys::{self, Key},
    metadata::near_miss,
};
use crate::{
    base::{
        error::{Error, ErrorKind},
        fingerprint::Fingerprint,
        text::quote,
    },
    identity::Owner,
    trigger::Source,
};

pub(crate) struct Settings {
    pub(crate) source: Source,
    pub(super) values: BTreeMap<Key, Value>,
    /// Whose identity was asked for. Policy has already allowed it.
    pub(crate) identity: Option<Owner>,
    pub(crate) of_scaled_job: bool,
    pub(super) unknown: Vec<String>,
    /// Forms that were given and yielded nothing, each as a sentence.
    pub(super) skipped: Vec<(Key, String)>,
    /// Why a key that the user did give may be missing all the same.
    pub(super) missing_key_hint: Option<Error>,
}

impl Settings {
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
        let wake = self.get(keys::WAKE_SUBSCRIPTION).filter(|_| self.of_scaled_job);
        let wake = wake.map(|wake| {
            format!("The {wake} is ignored, because a ScaledJob would start empty Jobs")
        });
        unknown.chain(self.skipped.iter().map(|(_, note)| note.clone())).chain(wake)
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
