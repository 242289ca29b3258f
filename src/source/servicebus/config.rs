//! Which entities a trigger counts, and how. What passes here is safe to put into a request.

mod pattern;
mod query;

pub(super) use self::query::PeekQuery;

use super::{
    Count, Name, Parent, keys,
    management::{Entities, Selector},
};
use crate::{
    base::{Error, ErrorKind, Quality, Result},
    trigger::{ErrorContext, Settings, Value, parse},
};

const OPERATIONS: [(&str, Operation); 3] =
    [("sum", Operation::Sum), ("max", Operation::Max), ("avg", Operation::Average)];

#[derive(Clone, Copy)]
enum Operation {
    Sum,
    Max,
    Average,
}

/// How the counts of the selected entities become one number.
#[derive(Clone)]
pub(super) struct Measure {
    use_regex: bool,
    pub(super) counts: Vec<Count>,
    operation: Operation,
    /// What is asked over AMQP, if the counts are not the value.
    pub(super) query: Option<PeekQuery>,
}

impl Measure {
    #[cfg(test)]
    pub(super) fn sum_of_active() -> Self {
        Self {
            use_regex: false,
            counts: vec![Count::Active],
            operation: Operation::Sum,
            query: None,
        }
    }

    pub(super) fn parse(settings: &Settings) -> Result<Self> {
        let [queue, topic, subscription] = keys::NAMES.map(|key| settings.get(key));
        if let (Some(queue), Some(other)) = (queue, subscription.or(topic)) {
            return Err(queue.invalid(format_args!("and {other} are both given; keep queueName alone, or topicName with subscriptionName")));
        }
        let use_regex = settings.get(keys::USE_REGEX).map_or(Ok(false), parse::boolean)?;
        let operation = settings
            .get(keys::OPERATION)
            .map_or(Ok(Operation::Sum), |value| parse::choice(value, value.text(), &OPERATIONS))?;
        let counts = settings.get(keys::COUNT).map_or(Ok(vec![Count::Active]), counts)?;
        let query = PeekQuery::parse(settings, use_regex, &counts)?;
        Ok(Self { use_regex, counts, operation, query })
    }

    /// Combines the entities' counts into one number. A regex that matches no entity gives 0.
    pub(super) fn of(&self, entities: &Entities) -> (f64, Quality) {
        let mut total = 0.0;
        let mut quality = entities.quality.clone();
        for (_, counts) in &entities.found {
            let (size, own_quality) = counts.measure(&self.counts);
            total = match self.operation {
                Operation::Max => size.max(total),
                Operation::Sum | Operation::Average => total + size,
            };
            quality = quality.and(own_quality);
        }
        if matches!(self.operation, Operation::Average) {
            total /= entities.found.len().max(1) as f64;
        }
        (total, quality)
    }
}

pub(super) struct Selection {
    pub(super) parent: Parent,
    pub(super) selector: Selector,
    pub(super) context: ErrorContext,
    /// Whether the connection string has an `EntityPath` that does not cover the entity.
    is_outside_entity_path: bool,
}

impl Selection {
    pub(super) fn parse(
        settings: &Settings,
        measure: &Measure,
        entity_path: Option<&str>,
    ) -> Result<Self> {
        let [queue, topic, subscription] = keys::NAMES.map(|key| settings.get(key));
        let string = settings.get(keys::CONNECTION);
        let entity_path =
            string.zip(entity_path).map(|(string, path)| EntityPath::parse(string, path));
        let named: Vec<&Value> = [queue, topic, subscription].into_iter().flatten().collect();

        let select =
            |value: &Value, name: fn(&str) -> Result<Name, &'static str>| match measure.use_regex {
                true => pattern::compile(value).map(Selector::Matching),
                false => value
                    .parse(name)
                    .map(Selector::Named)
                    .map_err(|error| with_regex_hint(value, error)),
            };
        let (parent, selector) = match (queue, topic, subscription, entity_path.clone()) {
            (Some(queue), ..) => (Parent::Namespace, select(queue, Name::path)?),
            (_, Some(topic), Some(subscription), _) => {
                (Parent::Topic(topic.parse(Name::path)?), select(subscription, Name::subscription)?)
            }
            (_, Some(_), None, _) => {
                return Err(settings.missing(&[keys::SUBSCRIPTION_NAME], "topicName needs it"));
            }
            (_, None, Some(_), None) => {
                return Err(settings.missing(&[keys::TOPIC_NAME], "subscriptionName needs it"));
            }
            (_, None, None, None) => {
                let message = "give it, or topicName and subscriptionName";
                return Err(settings.missing(&[keys::QUEUE_NAME, keys::TOPIC_NAME], message));
            }
            (_, None, subscription, Some(entity_path)) => {
                let EntityPath { top, subscription: own } = entity_path?;

                match (subscription, own) {
                    (Some(subscription), _) => {
                        (Parent::Topic(top), select(subscription, Name::subscription)?)
                    }
                    (None, Some(own)) => (Parent::Topic(top), Selector::Named(own)),
                    (None, None) => (Parent::Namespace, Selector::Named(top)),
                }
            }
        };

        let is_outside_entity_path =
            entity_path.is_some_and(|path| !path.is_ok_and(|path| path.covers(&parent, &selector)));
        let mut context = ErrorContext::new(
            &named,
            [keys::NAMESPACE, keys::ENDPOINT_SUFFIX].map(|key| settings.get(key)),
        );
        if let (None, Some(string)) = (queue.or(topic), string) {
            let path = format!("the EntityPath of {string}");
            context.subject = subscription.map_or(path.clone(), |named| format!("{named}, {path}"));
            context.literal = false;
        }
        Ok(Self { parent, selector, context, is_outside_entity_path })
    }

    pub(super) fn explain(&self, error: Error) -> Error {
        self.context.explain(match error.kind() {
            ErrorKind::Denied if self.is_outside_entity_path => {
                error.hint("The connection string's EntityPath names another entity")
            }
            _ => error,
        })
    }
}

/// A queue, a topic, or `TOPIC/Subscriptions/NAME`.
#[derive(Clone)]
struct EntityPath {
    top: Name,
    subscription: Option<Name>,
}

impl EntityPath {
    fn parse(string: &Value, path: &str) -> Result<Self> {
        let invalid = |problem| string.invalid(format_args!("has an EntityPath that {problem}"));
        let path = path.trim_matches('/');
        let (top, subscription) = match path.rsplitn(3, '/').collect::<Vec<_>>()[..] {
            [name, middle, topic] if middle.eq_ignore_ascii_case("subscriptions") => {
                (topic, Some(name))
            }
            _ => (path, None),
        };
        Ok(Self {
            top: Name::path(top).map_err(invalid)?,
            subscription: subscription.map(Name::subscription).transpose().map_err(invalid)?,
        })
    }

    fn covers(&self, parent: &Parent, selector: &Selector) -> bool {
        match (parent, selector) {
            (Parent::Topic(top), _) | (Parent::Namespace, Selector::Named(top)) => *top == self.top,
            (Parent::Namespace, Selector::Matching(_)) => false,
        }
    }
}

/// Adds a hint to the error about a name that looks like a pattern.
fn with_regex_hint(name: &Value, error: Error) -> Error {
    match name.is_literal() && name.text().contains(['*', '+', '?', '^', '[', '(', '|', '\\']) {
        true => error.hint("If it is a regular expression, add useRegex: \"true\""),
        false => error,
    }
}

fn counts(value: &Value) -> Result<Vec<Count>> {
    let items = value.text().trim_end_matches([',', ' ']).split(',');
    let mut counts = items
        .map(|item| parse::choice(value, item.trim(), &Count::NAMED))
        .collect::<Result<Vec<_>>>()?;
    counts.sort_unstable();
    counts.dedup();
    Ok(counts)
}
