//! A trigger of either cloud that is ready to answer calls and streams.

use std::sync::Arc;

use tokio::time::Instant;

use super::feeds::{Answer, PubSubFeed, ServiceBusFeed};
use crate::{
    error::Result,
    fingerprint::Fingerprint,
    readings::{Batches, Lists, Look},
    resolve::Settings,
    trigger::Source,
    wake::{Listening, Wake},
};

pub(super) struct Bound {
    feed: Feed,
    values: Fingerprint,
    /// Errors name where values came from, so the same values from elsewhere are another trigger.
    provenance: Fingerprint,
}

pub(super) enum Feed {
    ServiceBus(Arc<ServiceBusFeed>),
    PubSub(Arc<PubSubFeed>),
}

impl Bound {
    pub(super) fn new(feed: Feed, settings: &Settings) -> Self {
        Self { feed, values: settings.fingerprint(), provenance: settings.provenance() }
    }

    pub(super) fn is_of(&self, settings: &Settings) -> bool {
        self.values == settings.fingerprint() && self.provenance == settings.provenance()
    }

    pub(super) fn source(&self) -> Source {
        match self.feed {
            Feed::ServiceBus(_) => Source::ServiceBus,
            Feed::PubSub(_) => Source::PubSub,
        }
    }

    pub(super) async fn read(&self, deadline: Instant) -> Result<Answer> {
        match &self.feed {
            Feed::ServiceBus(feed) => feed.read(deadline).await,
            Feed::PubSub(feed) => Box::pin(feed.read(deadline)).await,
        }
    }

    pub(super) async fn doubts(&self) -> Vec<String> {
        match &self.feed {
            Feed::ServiceBus(_) => Vec::new(),
            Feed::PubSub(feed) => feed.doubts().await,
        }
    }

    pub(super) fn watch(&self) -> Watch {
        match &self.feed {
            Feed::ServiceBus(feed) => Watch::ServiceBus(feed.clone(), feed.handle.look()),
            Feed::PubSub(feed) => Watch::PubSub(
                feed.clone(),
                feed.handle.look(),
                feed.wake.as_ref().map(Wake::listen),
            ),
        }
    }
}

/// A stream's standing demand on a trigger's readings and wake subscription.
pub(super) enum Watch {
    ServiceBus(Arc<ServiceBusFeed>, Look<Lists>),
    PubSub(Arc<PubSubFeed>, Look<Batches>, Option<Listening>),
}

impl Watch {
    /// Whether the trigger is active, and what a call would be told if that is known.
    pub(super) fn observe(&mut self) -> (bool, Option<Result<Answer>>) {
        let (held, outcome) = match self {
            Self::ServiceBus(feed, look) => {
                (false, look.latest(feed.rule.max_stale).map(|reading| feed.answer(reading)))
            }
            Self::PubSub(feed, look, _) => {
                let outcome = look
                    .latest(feed.rule.max_stale)
                    .and_then(|reading| feed.answer(reading).transpose());
                (feed.is_held().unwrap_or(false), outcome)
            }
        };
        let active = held || matches!(&outcome, Some(Ok(answer)) if answer.active);
        match self {
            Self::ServiceBus(_, look) => look.set_active(active),
            Self::PubSub(_, look, _) => look.set_active(active),
        }
        (active, outcome)
    }

    pub(super) async fn changed(&mut self) {
        match self {
            Self::ServiceBus(_, look) => look.changed().await,
            Self::PubSub(_, look, None) => look.changed().await,
            Self::PubSub(_, look, Some(listening)) => tokio::select! {
                () = look.changed() => {}
                () = listening.changed() => {}
            },
        }
    }
}
