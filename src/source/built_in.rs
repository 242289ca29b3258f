//! What there is to know about the trigger of KEDA's that a source replaces, and its metric.

use std::collections::BTreeMap;

use super::{SCHEMAS, SourceType};
use crate::{
    base::Result,
    trigger::{Key, Metadata, Preview, Unit},
};

/// KEDA's own trigger for a source. `migrate` and `check` ask it about a trigger as it is written.
pub(crate) trait BuiltIn: Sync {
    /// The metadata keys that the built-in reads, spelt as it requires.
    fn keys(&self) -> &'static [&'static str];

    /// The one parameter of an authentication that the built-in reads, spelt as it requires.
    fn parameter(&self) -> &'static str;

    /// Keys that KEDA has stopped taking, each with a sentence that says so.
    fn removed_keys(&self) -> &'static [(Key, &'static str)] {
        &[]
    }

    /// Keys in which a percent sign is plain text to the built-in, and must be doubled for the scaler.
    fn plain_percent_keys(&self) -> &'static [Key] {
        &[]
    }

    /// A key that is required with a pod identity, and the words for what its value is.
    fn identity_key(&self) -> Option<(Key, &'static str)> {
        None
    }

    /// Whether `key` is ignored, because another of the trigger's keys gives the same thing.
    fn is_overridden(&self, _trigger: &Preview, _key: Key) -> bool {
        false
    }

    /// Whether the built-in could find anything called `name`, in a trigger with this metadata.
    fn can_use_name(&self, metadata: &BTreeMap<String, String>, key: Key, name: &str) -> bool;

    /// The first thing that the trigger asks for in the built-in's keys, and that only the scaler can do.
    fn lacks(&self, trigger: &Preview) -> Option<&'static str>;

    /// What the scaler does differently for this trigger.
    fn differences(&self, trigger: &Preview) -> Vec<&'static str>;

    /// What the user must set up for an identity that runs as the ServiceAccount `account`.
    fn identity_needs(&self, trigger: &Preview, account: &str) -> Vec<String>;

    /// The prefix of the metric's name, and the entity's name after it if the metadata has that.
    fn metric_name(&self, metadata: &Metadata<'_>) -> (&'static str, Option<String>);

    /// Puts the trigger's literal values through the server's own checks.
    fn validate(&self, trigger: &Preview) -> Result<()>;

    /// Does the same for its credential or identity, and for what a credential could supply.
    fn validate_access(&self, trigger: &Preview) -> Result<()>;
}

/// GetMetricSpec's answer. Every request gets one, even a faulty request: when GetMetricSpec fails,
/// KEDA shows no cause and applies no `fallback`. Only `Source::job_target` can change it later.
/// <https://github.com/kedacore/keda/issues/8056>
pub(crate) struct MetricSpec {
    pub(crate) name: String,
    pub(crate) target: f64,
    pub(crate) unit: Option<Unit>,
}

impl MetricSpec {
    pub(crate) fn of(raw: &BTreeMap<String, String>) -> Self {
        let Ok(metadata) = Metadata::parse(raw, SCHEMAS) else {
            return Self {
                name: "queue-scaler".into(),
                target: SCHEMAS[0].default_target,
                unit: None,
            };
        };
        let schema = metadata.schema;
        let (keys, given) = metadata.target();
        let target = given.and_then(|text| keys.number_in(text)).filter(|target| *target > 0.0);
        let (prefix, entity) = SourceType::named(schema.name)
            .map(|source| source.built_in.metric_name(&metadata))
            .unwrap_or_default();
        let suffix = keys.unit.map(|unit| match unit {
            Unit::Sessions => "sessions",
            Unit::Seconds => "age",
            Unit::MessagesPerSecond => "rate",
        });
        let parts: Vec<_> =
            [Some(prefix), entity.as_deref(), suffix].into_iter().flatten().collect();
        let name = parts.join("-");
        Self {
            name: name.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-"),
            target: target.unwrap_or(schema.default_target),
            unit: keys.unit,
        }
    }
}
