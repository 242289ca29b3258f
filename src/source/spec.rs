//! The metric's name and target. They depend on the request alone and there is always an answer:
//! KEDA shows no cause and applies no `fallback` when GetMetricSpec fails.

use std::collections::BTreeMap;

use super::{SourceType, schemas};
use crate::trigger::{Form, Metadata, parse::target_in};

pub(crate) struct MetricSpec {
    pub(crate) name: String,
    pub(crate) target: f64,
}

impl MetricSpec {
    pub(crate) fn of(raw: &BTreeMap<String, String>) -> Self {
        let Ok(metadata) = Metadata::parse(raw, schemas()) else {
            return Self { name: "queue-scaler".into(), target: schemas()[0].default_target };
        };
        let schema = metadata.schema;
        let given = schema
            .targets
            .iter()
            .find_map(|key| metadata.get(*key, Form::Literal).or(metadata.get(*key, Form::Env)));
        let (prefix, entity) = SourceType::named(schema.name)
            .map(|source| (source.metric_name)(&metadata))
            .unwrap_or_default();
        let name = entity.map_or(prefix.into(), |entity| format!("{prefix}-{entity}"));
        Self {
            name: name.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-"),
            target: given.and_then(target_in).unwrap_or(schema.default_target),
        }
    }
}
