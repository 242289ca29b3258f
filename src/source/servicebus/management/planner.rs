//! How a namespace's queues, or a topic's subscriptions, are read under one credential.
//!
//! A named entity is read alone, or from a list page that others want too (`pages.rs`). A regex
//! needs the whole list (`lister.rs`). The list of topics hints at what to read next (`topics.rs`).

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use regex::bytes::Regex;
use tokio::time::Instant;

use super::{
    Management,
    lister::{self, Lister},
    matches::LastMatches,
    pages::{self, Pages},
    topics::TopicHints,
};
use crate::{
    base::{Fingerprint, Pool, Quality, Result, SharedTask},
    poller::{Demand, Entry, Group, GroupKey, Planner, PollDelays, Poller},
    source::servicebus::{Counts, Name, Page, Parent},
};

/// The entities that an entry counts.
#[derive(Clone)]
pub(crate) enum Selector {
    Named(Name),
    Matching(Regex),
}

#[derive(PartialEq)]
pub(crate) struct Entities {
    pub(crate) found: Vec<(Name, Counts)>,
    /// How many entities a regex was tried on.
    pub(crate) listed: usize,
    /// The quality is a lower bound if some entities may be missing from `found`.
    pub(crate) quality: Quality,
}

impl Entities {
    pub(super) fn one(name: Name, counts: Counts) -> Self {
        Self { found: vec![(name, counts)], listed: 1, quality: Quality::Exact }
    }
}

/// The readings of all namespaces.
pub(crate) struct ManagementPoller {
    pub(crate) poller: Poller<ListPlanner>,
    hints: Pool<(Arc<str>, Fingerprint), TopicHints>,
    last_matches: Pool<(Arc<str>, Parent), LastMatches>,
}

impl ManagementPoller {
    pub(crate) fn new(refresh: Duration, rate: f64, delays: PollDelays) -> Self {
        let poller = Poller::new(refresh, Some(rate), delays);
        Self { poller, hints: Pool::default(), last_matches: Pool::default() }
    }

    pub(crate) fn group(
        &self,
        key: GroupKey<ListPlanner>,
        client: Arc<dyn Management>,
    ) -> Arc<ListGroup> {
        let endpoint = key.endpoint.clone();
        let credential = key.credential;
        let parent = key.scope.clone();
        self.poller.group(key, |queue| ListPlanner {
            hints: (parent != Parent::Namespace).then(|| {
                self.hints.share((endpoint.clone(), credential), || {
                    TopicHints::new(client.clone(), queue.clone())
                })
            }),
            last_matches: self.last_matches.share((endpoint, parent.clone()), LastMatches::default),
            pages: Mutex::default(),
            lister: Mutex::default(),
            client,
            parent,
        })
    }
}

pub(super) type ListGroup = Group<ListPlanner>;
pub(super) type ListEntry = Entry<ListPlanner>;

pub(crate) struct ListPlanner {
    client: Arc<dyn Management>,
    parent: Parent,
    pub(super) pages: Mutex<Pages>,
    pub(super) lister: Mutex<Lister>,
    pub(super) last_matches: Arc<LastMatches>,
    hints: Option<Arc<TopicHints>>,
}

impl ListGroup {
    pub(super) fn get(
        &self,
        name: Name,
        demand: Demand,
    ) -> impl Future<Output = Result<Counts>> + use<> {
        let client = self.planner.client.clone();
        let parent = self.planner.parent.clone();
        let entity = parent.fingerprint(&name);
        self.queue.send_for(
            Some(entity),
            demand,
            async move { client.entity(&parent, &name).await },
        )
    }

    pub(super) fn list(
        &self,
        skip: usize,
        demand: Demand,
    ) -> impl Future<Output = Result<Page<Result<Counts>>>> + use<> {
        let client = self.planner.client.clone();
        let parent = self.planner.parent.clone();
        self.queue.send(demand, async move { client.page(&parent, skip).await })
    }
}

impl Planner for ListPlanner {
    type Scope = Parent;
    type Name = Selector;
    type Value = Entities;

    const THROTTLED: &'static str = "Service Bus is throttling the namespace, so reads are paused; \
                                     lower the load on it, raise --refresh, or move to the Premium tier";
    const SHARE_TIMEOUT: Duration = Duration::from_secs(1);

    fn is_complete(entities: &Entities) -> bool {
        entities.quality.is_exact() && entities.found.iter().all(|(_, counts)| counts.is_complete())
    }

    fn read_alone(
        group: &Arc<ListGroup>,
        entry: &Arc<ListEntry>,
        demand: Demand,
    ) -> BoxFuture<'static, ()> {
        let Selector::Named(name) = entry.name.clone() else {
            return lister::finish(group.clone(), entry.clone()).boxed();
        };
        let entry = entry.clone();
        let started = Instant::now();
        let reply = group.get(name.clone(), demand);
        async move { entry.record(reply.await.map(|counts| Entities::one(name, counts)), started) }
            .boxed()
    }

    /// Regexes share one listing.
    fn needs_own_connection(selector: &Selector) -> bool {
        matches!(selector, Selector::Named(_))
    }

    fn share(
        group: &Arc<ListGroup>,
        entry: &Arc<ListEntry>,
        demand: Demand,
    ) -> Option<SharedTask<()>> {
        // Ask for hints only while background polls run late. Hints cost requests, and help only
        // when the rate is too low to read everything.
        if let (Some(hints), Demand::Background(delay)) = (&group.planner.hints, demand)
            && delay > group.refresh
        {
            hints.want(group.refresh);
        }
        match &entry.name {
            Selector::Named(name) => pages::share(group, entry, name, demand),
            Selector::Matching(_) => (demand != Demand::Call).then(|| lister::want(group)),
        }
    }

    fn added(group: &Arc<ListGroup>, entry: &Arc<ListEntry>) {
        let planner = &group.planner;
        if let (Some(hints), Parent::Topic(topic)) = (&planner.hints, &planner.parent) {
            hints.add(topic, group);
        }
        if let Selector::Matching(regex) = &entry.name {
            planner.lister.lock().inventory.add(regex, entry, &planner.last_matches);
        }
    }

    fn removed(&self, entry: &Arc<ListEntry>) {
        if let Selector::Matching(regex) = &entry.name {
            self.lister.lock().remove(regex, entry);
        }
    }
}

/// `Regex` has no equality of its own, so two are compared by their patterns.
impl PartialEq for Selector {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Named(a), Self::Named(b)) => a == b,
            (Self::Matching(a), Self::Matching(b)) => a.as_str() == b.as_str(),
            _ => false,
        }
    }
}

impl Eq for Selector {}

impl Hash for Selector {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Named(name) => name.hash(state),
            Self::Matching(regex) => regex.as_str().hash(state),
        }
    }
}
