//! From text to checked types. Whatever passes here is safe to put into a request, and its hosts
//! have passed the operator's policy.

mod azure_access;
mod parse;
mod pubsub;
mod servicebus;
mod spec;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub(crate) use self::{pubsub::PubSubTrigger, servicebus::ServiceBusTrigger, spec::Spec};
use crate::{
    base::error::{Error, Result},
    policy::Policy,
    resolve::{
        Settings, Value,
        keys::{self, Key},
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    ServiceBus,
    PubSub,
}

impl Source {
    pub(crate) const ALL: [Self; 2] = [Self::ServiceBus, Self::PubSub];

    /// Also the type of KEDA's built-in trigger.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::ServiceBus => "azure-servicebus",
            Self::PubSub => "gcp-pubsub",
        }
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|source| source.name().eq_ignore_ascii_case(name))
    }

    pub(crate) fn identity_provider(self) -> &'static str {
        match self {
            Self::ServiceBus => "azure-workload",
            Self::PubSub => "gcp",
        }
    }

    /// The keys that can give the target, first to last, and its default.
    fn target(self) -> (&'static [Key], f64) {
        match self {
            Self::ServiceBus => (&[keys::MESSAGE_COUNT], 5.0),
            Self::PubSub => (&[keys::VALUE, keys::SUBSCRIPTION_SIZE], 10.0),
        }
    }

    fn activation(self) -> Key {
        match self {
            Self::ServiceBus => keys::ACTIVATION_MESSAGE_COUNT,
            Self::PubSub => keys::ACTIVATION_VALUE,
        }
    }
}

pub(crate) struct Trigger {
    pub(crate) activation: f64,
    pub(crate) max_stale: Option<Duration>,
    pub(crate) backlog: Backlog,
}

pub(crate) enum Backlog {
    ServiceBus(ServiceBusTrigger),
    PubSub(PubSubTrigger),
}

impl Trigger {
    pub(crate) fn parse(settings: &Settings, policy: &Policy) -> Result<Self> {
        let source = settings.source;
        // GetMetricSpec has answered with the default, so this is where a bad target is reported.
        target(settings)?;
        let activation = settings.get(source.activation()).map_or(Ok(0.0), parse::number)?;
        Ok(Self {
            activation,
            max_stale: settings.get(keys::MAX_STALE).map(parse::duration).transpose()?,
            backlog: match source {
                Source::ServiceBus => {
                    Backlog::ServiceBus(ServiceBusTrigger::parse(settings, policy)?)
                }
                Source::PubSub => Backlog::PubSub(PubSubTrigger::parse(settings, activation)?),
            },
        })
    }
}

pub(crate) fn target(settings: &Settings) -> Result<f64> {
    let (keys, default) = settings.source.target();
    keys.iter().find_map(|key| settings.get(*key)).map_or(Ok(default), parse::target)
}

/// How errors from a cloud speak of a trigger's entity.
pub(crate) struct ErrorContext {
    subject: String,
    /// Whether every name in the request is literal metadata, so that the cloud's text can repeat
    /// nothing from a Secret.
    literal: bool,
}

impl ErrorContext {
    /// `subject` is what the error is about; `others` also go into the request.
    fn new<'a>(subject: &[&Value], others: impl IntoIterator<Item = Option<&'a Value>>) -> Self {
        Self {
            subject: subject.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "),
            literal: subject.iter().all(|value| value.is_literal())
                && others.into_iter().flatten().all(Value::is_literal),
        }
    }

    pub(crate) fn explain(&self, error: Error) -> Error {
        let error = error.context(&self.subject);
        if self.literal { error.with_cloud_text_shown() } else { error }
    }
}
