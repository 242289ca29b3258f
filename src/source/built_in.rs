//! What `migrate` needs to know about the trigger of KEDA's that a source replaces.

use std::time::Duration;

use super::Thresholds;
use crate::{
    base::error::Result,
    trigger::{Key, Preview},
};

pub(crate) struct BuiltIn {
    /// The metadata keys that it reads, spelt as it requires.
    pub(crate) keys: &'static [&'static str],
    /// Keys in which it takes a percent sign as it is.
    pub(crate) plain_percent: &'static [Key],
    /// A key that an identity cannot do without, and what that gives.
    pub(crate) identity_key: Option<(Key, &'static str)>,
    /// What the scaler does differently, each with whether it applies.
    pub(crate) differences: fn(&Preview) -> Vec<(bool, &'static str)>,
    /// Whether the trigger's other keys leave this one nothing to say.
    pub(crate) is_overridden: fn(&Preview, Key) -> bool,
    /// What must be set up for an identity that runs as the given ServiceAccount.
    pub(crate) identity_needs: fn(&Preview, &str) -> Vec<String>,
    pub(super) validate: fn(&Preview, Thresholds) -> Result<()>,
}

impl BuiltIn {
    /// Puts the values that are written out through the server's own checks.
    pub(crate) fn validate(&self, preview: &Preview) -> Result<()> {
        (self.validate)(preview, Thresholds::parse(&preview.settings, Duration::ZERO)?)
    }
}
