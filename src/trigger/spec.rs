//! The metric's name and target. They depend on the request alone and there is always an answer:
//! KEDA shows no cause and applies no `fallback` when GetMetricSpec fails.

use std::collections::BTreeMap;

use super::{Source, parse::target_in};
use crate::{
    base::text,
    pubsub::{Kind, Resource},
    resolve::{Form, Metadata, Piece, keys, pieces},
    servicebus::Name,
};

pub(crate) struct Spec {
    pub(crate) name: String,
    pub(crate) target: f64,
}

impl Spec {
    pub(crate) fn of(raw: &BTreeMap<String, String>) -> Self {
        let Ok(metadata) = Metadata::parse(raw) else {
            return Self { name: "queue-scaler".into(), target: Source::ServiceBus.target().1 };
        };
        let (keys, default) = metadata.source.target();
        let given = keys
            .iter()
            .find_map(|key| metadata.get(*key, Form::Literal).or(metadata.get(*key, Form::Env)));
        let (prefix, entity) = match metadata.source {
            Source::ServiceBus => ("azure-servicebus", servicebus_entity(&metadata)),
            Source::PubSub => ("gcp-ps", pubsub_entity(&metadata)),
        };
        let name = entity.map_or(prefix.into(), |entity| format!("{prefix}-{entity}"));
        Self {
            name: name.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-"),
            target: given.and_then(target_in).unwrap_or(default),
        }
    }
}

/// A key's literal text, unless it holds a variable.
fn literal(metadata: &Metadata<'_>, key: keys::Key) -> Option<String> {
    let text = pieces(metadata.get(key, Form::Literal)?).into_iter().map(|piece| match piece {
        Piece::Text(text) => Some(text),
        Piece::Variable(_) => None,
    });
    text.collect()
}

/// The built-in names a subscription's metric after its topic.
fn servicebus_entity(metadata: &Metadata<'_>) -> Option<String> {
    let (noun, name) = match literal(metadata, keys::QUEUE_NAME) {
        Some(queue) => ("queue", queue),
        None => ("topic", literal(metadata, keys::TOPIC_NAME)?),
    };
    if metadata.get(keys::USE_REGEX, Form::Literal).and_then(text::boolean) == Some(true) {
        return Some(format!("{noun}-regex"));
    }
    Name::path(&name).is_ok().then_some(name)
}

fn pubsub_entity(metadata: &Metadata<'_>) -> Option<String> {
    let named = [(keys::SUBSCRIPTION_NAME, Kind::Subscription), (keys::TOPIC_NAME, Kind::Topic)];
    named.into_iter().find_map(|(key, kind)| {
        literal(metadata, key).filter(|name| Resource::split(kind, name).is_ok())
    })
}
