//! The text of every key that a trigger gives.

use std::{collections::BTreeMap, time::Duration};

use super::{
    IdentityChoice, Key, Metadata, Owner, ResolvedText, Role, Schema, Target, Value, keys,
    metadata::{most_like, near_miss},
};
use crate::base::{Error, ErrorKind, Fingerprint, Result, quote};

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) schema: &'static Schema,
    pub(crate) values: BTreeMap<Key, Value>,
    /// Whose identity was asked for. Policy has already allowed it.
    pub(crate) identity: Option<Owner>,
    /// `None` for a ScaledObject's trigger, and for one whose object is not known.
    pub(crate) scaled_job: Option<JobScaling>,
    pub(crate) unknown: Vec<String>,
    /// The authentication's name, and those of its parameters that are no key.
    pub(crate) unknown_parameters: Option<(String, Vec<String>)>,
    /// Forms that were given and yielded nothing, each as a sentence.
    pub(crate) skipped: Vec<(Key, String)>,
    /// Why a key that the user did give may be missing all the same.
    pub(crate) missing_key_hint: Option<Error>,
    /// Why the request matches no trigger, which is then the likely cause of any missing key.
    pub(crate) unmatched: Option<Error>,
    /// Says that the identity is used in place of a credential that the trigger also gives.
    pub(crate) displaced: Option<String>,
}

/// How KEDA turns the value of a ScaledJob's trigger into Jobs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct JobScaling {
    pub(crate) polling_interval: Duration,
    /// Whether the ScaledJob has other triggers. A Job may then have been started for any of them.
    pub(crate) has_other_triggers: bool,
    /// Whether the strategy is `accurate`, under which KEDA assumes that the value leaves out the
    /// messages that Jobs are working on.
    pub(crate) is_accurate: bool,
}

impl Settings {
    /// Settings with no values yet.
    pub(crate) fn new(metadata: &Metadata<'_>) -> Self {
        Self {
            schema: metadata.schema,
            values: BTreeMap::new(),
            identity: None,
            scaled_job: None,
            unknown: metadata.unknown.iter().map(|key| (*key).to_owned()).collect(),
            unknown_parameters: None,
            skipped: Vec::new(),
            missing_key_hint: None,
            unmatched: None,
            displaced: None,
        }
    }

    pub(crate) fn target_keys(&self) -> &'static Target {
        self.schema.target(|key| self.get(key).is_some())
    }

    pub(crate) fn target(&self) -> Result<f64> {
        let keys = self.target_keys();
        self.get(keys.key).map_or(Ok(self.schema.default_target), |value| keys.parse(value))
    }

    pub(crate) fn activation(&self) -> Result<f64> {
        let keys = self.target_keys();
        self.get(keys.activation).map_or(Ok(0.0), |value| keys.parse_activation(value))
    }

    pub(crate) fn get(&self, key: Key) -> Option<&Value> {
        self.values.get(&key)
    }

    pub(crate) fn require(&self, key: Key, advice: &str) -> Result<&Value> {
        self.get(key).ok_or_else(|| self.missing(&[key], advice))
    }

    /// The error for a trigger that needs one of `keys`, with every clue to where it went.
    pub(crate) fn missing(&self, keys: &[Key], advice: &str) -> Error {
        let skipped =
            self.skipped.iter().filter(|(key, _)| keys.contains(key)).map(|(_, note)| note.clone());
        let near_miss =
            keys.iter().find_map(|key| near_miss(*key, self.unknown.iter().map(String::as_str)));
        let missing_key_hint = self.missing_key_hint.as_ref();
        let kind = missing_key_hint.map_or(ErrorKind::Invalid, Error::kind);
        let clues = skipped.chain(missing_key_hint.map(Error::to_string)).chain(near_miss);
        let clues = clues.chain(keys.iter().find_map(|key| self.parameter_near_miss(*key)));
        let missing = format!("{} is missing; {advice}", keys[0]);
        let error = match &self.unmatched {
            Some(why) => {
                kind.error(format!("{why}. So no authenticationRef was read, and {missing}"))
            }
            None => kind.error(missing),
        };
        clues.fold(error, Error::hint)
    }

    /// A sentence about the authentication's parameter that was most likely meant as `key`.
    pub(crate) fn parameter_near_miss(&self, key: Key) -> Option<String> {
        let (authentication, names) = self.unknown_parameters.as_ref()?;
        let typed = quote(most_like(key, names.iter().map(String::as_str))?);
        Some(format!("{authentication} has the parameter {typed}: was {key} meant?"))
    }

    /// The end of the warning about an unknown key, if that key seems to be a misspelling of one
    /// that the trigger lacks.
    fn consequence(&self, typed: &str) -> Option<String> {
        // What other scalers call their targets.
        const TARGETS: [&str; 6] = ["length", "count", "size", "target", "threshold", "value"];
        let schema = self.schema;
        let lower = typed.to_ascii_lowercase();
        let mut absent = schema.keys.iter().filter(|key| self.get(**key).is_none());
        let like = absent.find(|key| most_like(**key, [typed].into_iter()).is_some());
        let is_target = like.map_or_else(
            || TARGETS.iter().any(|word| lower.contains(word)) && !lower.contains("activation"),
            |key| key.role == Role::Target,
        );
        if is_target && self.get(self.target_keys().key).is_none() {
            let default = schema.default_target;
            let key = like.unwrap_or(&schema.targets[0].key);
            return Some(format!(", so the target is {default}, the default: was {key} meant?"));
        }
        like.map(|key| format!(": was {key} meant?"))
    }

    /// Problems that do not stop the trigger.
    pub(crate) fn warnings(&self) -> impl Iterator<Item = String> {
        let unknown = self.unknown.iter().map(|key| {
            let consequence = self.consequence(key).unwrap_or_default();
            format!("The key {} is unknown and is ignored{consequence}", quote(key))
        });
        let own = self.target_keys();
        let others = self.schema.targets.iter().filter(|other| other.activation != own.activation);
        let misplaced = others.filter_map(|other| {
            let value = self.get(other.activation)?;
            let key = other.key;
            Some(format!("The {value} is ignored without {key}: was {} meant?", own.activation))
        });
        let skipped = self.skipped.iter().map(|(_, note)| note.clone());
        unknown.chain(skipped).chain(misplaced)
    }

    /// Equal for settings that read the same thing in the same way.
    pub(crate) fn fingerprint(&self) -> Fingerprint {
        let values = self.values.values().flat_map(|value| [value.key.name, value.text()]);
        let owner = self.identity.iter();
        Fingerprint::of(
            values
                .chain(owner.clone().flat_map(Owner::cache_key))
                .chain(owner.flat_map(Owner::annotations)),
        )
    }

    /// Like [`Self::fingerprint`], but it also covers where each value came from, which errors
    /// name, and how KEDA scales a ScaledJob. A trigger's source is opened again when this changes.
    pub(crate) fn version(&self) -> [Fingerprint; 2] {
        let references = self.values.values().map(|value| value.reference.as_deref());
        let scaling = self.scaled_job.map(|scaling| format!("{scaling:?}"));
        let places = references.chain([scaling.as_deref()]).map(Option::unwrap_or_default);
        [self.fingerprint(), Fingerprint::of(places)]
    }
}

/// What can be known of a trigger's settings without reading its references.
pub(crate) struct Preview {
    /// Only the values that are written out.
    pub(crate) settings: Settings,
    /// The keys that a reference will give, with what messages call it.
    pub(crate) referenced: BTreeMap<Key, String>,
}

impl Preview {
    /// A placeholder that is valid as the name of anything.
    pub(crate) const ANY_NAME: &str = "referenced";

    pub(crate) fn get(&self, key: Key) -> Option<&Value> {
        self.settings.get(key)
    }

    pub(crate) fn gives(&self, key: Key) -> bool {
        self.get(key).is_some() || self.referenced.contains_key(&key)
    }

    pub(crate) fn identity(&self) -> IdentityChoice {
        IdentityChoice::of(self.get(keys::POD_IDENTITY), self.get(keys::IDENTITY_OWNER))
    }

    /// The settings, with a good value for each name and target that a reference gives, and with
    /// `others` for keys whose value is not written out. Any other referenced key has its default.
    pub(crate) fn assuming<'a>(
        &self,
        others: impl IntoIterator<Item = (Key, &'a str)>,
    ) -> Settings {
        let usual = self.referenced.keys().filter_map(|key| match key.role {
            Role::Target => Some((*key, "1")),
            _ => key.is_name.then_some((*key, Self::ANY_NAME)),
        });
        let mut settings = self.settings.clone();
        for (key, text) in usual.chain(others) {
            // Give the placeholder a reference, so that messages show that and not the made-up
            // text.
            let reference = self.referenced.get(&key).map_or("the credential", String::as_str);
            let placeholder =
                || Value::new(key, ResolvedText::public(text), Some(reference.into()));
            settings.values.entry(key).or_insert_with(placeholder);
        }
        settings
    }
}
