//! A trigger's settings as far as its manifests tell, with no reference read.

use std::collections::BTreeSet;

use super::{IdentityChoice, Key, ResolvedText, Settings, Value, keys};

pub(crate) struct Preview {
    /// Only the values that are written out.
    pub(crate) settings: Settings,
    /// The keys that a reference will give.
    pub(crate) referenced: BTreeSet<Key>,
}

impl Preview {
    pub(crate) fn get(&self, key: Key) -> Option<&Value> {
        self.settings.get(key)
    }

    pub(crate) fn gives(&self, key: Key) -> bool {
        self.get(key).is_some() || self.referenced.contains(&key)
    }

    pub(crate) fn identity(&self) -> IdentityChoice {
        IdentityChoice::of(self.get(keys::POD_IDENTITY), self.get(keys::IDENTITY_OWNER))
    }

    /// The settings, with a valid name for each of `keys` whose value is not written out.
    pub(crate) fn assuming(&self, keys: impl IntoIterator<Item = Key>) -> Settings {
        let mut settings = self.settings.clone();
        for key in keys {
            let any_name = || Value::new(key, ResolvedText::public("referenced"), None);
            settings.values.entry(key).or_insert_with(any_name);
        }
        settings
    }
}
