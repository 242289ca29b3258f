//! The process's variables, as they were at its start.

use std::{collections::HashMap, sync::Arc};

#[derive(Clone, Default)]
pub(crate) struct Environment(Arc<HashMap<String, String>>);

impl Environment {
    pub(crate) fn read() -> Self {
        let variables =
            std::env::vars_os().map(|(name, value)| (name.into_string(), value.into_string()));
        Self::new(variables.filter_map(|(name, value)| name.ok().zip(value.ok())))
    }

    pub(crate) fn new(variables: impl IntoIterator<Item = (String, String)>) -> Self {
        Self(Arc::new(variables.into_iter().collect()))
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// The variable's trimmed value. An empty variable counts as unset.
    pub(crate) fn setting(&self, name: &str) -> Option<&str> {
        self.get(name).map(str::trim).filter(|value| !value.is_empty())
    }
}
