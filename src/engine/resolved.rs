//! A trigger that is ready to answer calls and streams.

use std::sync::Arc;

use crate::{
    base::fingerprint::Fingerprint,
    source::Source,
    trigger::{Schema, Settings},
};

pub(super) struct ResolvedTrigger {
    pub(super) source: Arc<dyn Source>,
    pub(super) schema: &'static Schema,
    values: Fingerprint,
    /// Errors name where values came from, so the same values from elsewhere are another trigger.
    provenance: Fingerprint,
}

impl ResolvedTrigger {
    pub(super) fn new(source: Arc<dyn Source>, settings: &Settings) -> Self {
        let (values, provenance) = (settings.fingerprint(), settings.provenance());
        Self { source, schema: settings.schema, values, provenance }
    }

    pub(super) fn is_of(&self, settings: &Settings) -> bool {
        self.values == settings.fingerprint() && self.provenance == settings.provenance()
    }
}
