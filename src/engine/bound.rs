//! A trigger of either cloud that is ready to answer calls and streams.

use std::sync::Arc;

use tokio::time::Instant;

use super::feeds::{Answer, PubSubFeed, ServiceBusFeed};
use crate::{
    base::{error::Result, fingerprint::Fingerprint},
    poller::{BatchPlanner, EntryWatch, ListPlanner},
    resolve::Settings,
    trigger::Source,
    wake::{Wake, WakeWatch},
};

pub(super) struct ResolvedTrigger {
    feed: Feed,
    values: Fingerprint,
    /// Errors name where values came from, so the same values from elsewhere are another trigger.
    provenance: Fingerprint,
}

pub(super) enum Feed {
    ServiceBus(Arc<ServiceBusFeed>),
    PubSub(Arc<PubSubFeed>),
}

impl ResolvedTrigger {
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

    pub(super) async fn warnings(&self) -> Vec<String> {
        match &self.feed {
            Feed::ServiceBus(_) => Vec::new(),
            Feed::PubSub(feed) => feed.warnings().await,
        }
    }

    pub(super) fn watch(&self) -> Watch {
        match &self.feed {
            Feed::ServiceBus(feed) => Watch::ServiceBus(feed.clone(), feed.handle.watch()),
            Feed::PubSub(feed) => Watch::PubSub(
                feed.clone(),
                feed.handle.watch(),
                feed.wake.as_ref().map(Wake::listen),
            ),
        }
    }
}

/// A stream's standing demand on a trigger's readings and wake subscription.
pub(super) enum Watch {
    ServiceBus(Arc<ServiceBusFeed>, EntryWatch<ListPlanner>),
    PubSub(Arc<PubSubFeed>, EntryWatch<BatchPlanner>, Option<WakeWatch>),
}

impl Watch {
    /// Whether the trigger is active, and what a call would be told if that is known.
    pub(super) fn observe(&mut self) -> (bool, Option<Result<Answer>>) {
        let (held, outcome) = match self {
            Self::ServiceBus(feed, watch) => {
                (false, watch.latest(feed.rule.max_stale).map(|reading| feed.answer(reading)))
            }
            Self::PubSub(feed, watch, _) => {
                let outcome = watch
                    .latest(feed.rule.max_stale)
                    .and_then(|reading| feed.answer(reading).transpose());
                (feed.is_held().unwrap_or(false), outcome)
            }
        };
        let active = held || matches!(&outcome, Some(Ok(answer)) if answer.active);
        match self {
            Self::ServiceBus(_, watch) => watch.set_active(active),
            Self::PubSub(_, watch, _) => watch.set_active(active),
        }
        (active, outcome)
    }

    pub(super) async fn changed(&mut self) {
        match self {
            Self::ServiceBus(_, watch) => watch.changed().await,
            Self::PubSub(_, watch, None) => watch.changed().await,
            Self::PubSub(_, watch, Some(listening)) => tokio::select! {
                () = watch.changed() => {}
                () = listening.changed() => {}
            },
        }
    }
}
