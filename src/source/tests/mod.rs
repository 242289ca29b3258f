//! The scheduler and both planners on a paused clock, against clouds that are only closures.

mod batches;
mod faults;
mod lists;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::FutureExt;
use parking_lot::Mutex;
use regex::bytes::Regex;
use tokio::time::{Instant, sleep};

use super::{
    pubsub::{
        Metric, ResourceKind,
        monitoring::{BatchPlanner, Query, Series, measure},
    },
    servicebus::{
        Counts, Name, Page, Parent,
        management::{Entities, ListPlanner, ManagementReply, ManagementRequest, Selector},
    },
};
use crate::{
    base::{Error, ErrorKind, Fingerprint, Result},
    poller::{EntryKey, Handle, Planner, Poller, Reading},
};

const REFRESH: Duration = seconds(2);
const MONITORING_REFRESH: Duration = seconds(30);
const MAX_STALE: Duration = seconds(60);
const CALL_TIMEOUT: Duration = seconds(7);
const RATE: f64 = 10.0;
const LATENCY: Duration = Duration::from_millis(20);

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// What a fake cloud puts where the counts would be, so that a test can tell whose reading it has.
#[derive(Debug, PartialEq)]
struct Stamp {
    entity: u64,
    credential: u64,
    /// Since the cloud's start.
    served: Duration,
}

/// A request, as the cloud saw it.
#[derive(Clone)]
struct Seen {
    at: Instant,
    /// A page's number, or else the entities asked for.
    page: Option<usize>,
    entities: Vec<u64>,
}

enum Behaviour {
    Answer,
    Fail(Duration, Error),
    /// Answers with this entity's part unusable.
    Spoil(u64),
    /// Answers with this entity left out of a list.
    Omit(u64),
}

impl Behaviour {
    fn fail(kind: ErrorKind) -> Self {
        Self::Fail(LATENCY, kind.error("fault"))
    }
}

type Script = Box<dyn FnMut(&Seen) -> Behaviour + Send>;

/// Entities are numbers, named `q00042` so that they sort as numbers do.
struct FakeCloud {
    start: Instant,
    entities: Mutex<BTreeSet<u64>>,
    behaviour: Mutex<Script>,
    seen: Mutex<Vec<Seen>>,
    throttled_at: Mutex<Vec<Instant>>,
    queues: Poller<ListPlanner>,
    subscriptions: Poller<BatchPlanner>,
}

fn name(entity: u64) -> String {
    format!("q{entity:05}")
}

fn number(name: &str) -> u64 {
    name[1..6].parse().unwrap()
}

impl FakeCloud {
    fn with(entities: impl IntoIterator<Item = u64>) -> Arc<Self> {
        Arc::new(Self {
            start: Instant::now(),
            entities: Mutex::new(entities.into_iter().collect()),
            behaviour: Mutex::new(Box::new(|_| Behaviour::Answer)),
            seen: Mutex::default(),
            throttled_at: Mutex::default(),
            queues: Poller::new(REFRESH, Some(RATE)),
            subscriptions: Poller::new(MONITORING_REFRESH, None),
        })
    }

    fn behave(&self, behaviour: impl FnMut(&Seen) -> Behaviour + Send + 'static) {
        *self.behaviour.lock() = Box::new(behaviour);
    }

    /// The requests since this was last called.
    fn take_seen(&self) -> Vec<Seen> {
        std::mem::take(&mut self.seen.lock())
    }

    /// The requests that are made in the next `period`.
    async fn seen_in(&self, period: Duration) -> Vec<Seen> {
        self.take_seen();
        sleep(period).await;
        self.take_seen()
    }

    async fn receive(&self, page: Option<usize>, entities: Vec<u64>) -> Result<Behaviour> {
        let seen = Seen { at: Instant::now(), page, entities };
        let behaviour = (self.behaviour.lock())(&seen);
        self.seen.lock().push(seen);
        if let Behaviour::Fail(after, error) = behaviour {
            sleep(after).await;
            if error.kind() == ErrorKind::Throttled {
                self.throttled_at.lock().push(Instant::now());
            }
            return Err(error);
        }
        sleep(LATENCY).await;
        Ok(behaviour)
    }

    fn stamp(&self, entity: u64, credential: u64, behaviour: &Behaviour) -> Result<[u64; 3]> {
        match behaviour {
            Behaviour::Spoil(spoilt) if *spoilt == entity => {
                Err(ErrorKind::Unavailable.error("countless"))
            }
            _ => Ok([entity, credential, self.start.elapsed().as_millis() as u64]),
        }
    }

    async fn servicebus(
        self: Arc<Self>,
        credential: u64,
        request: ManagementRequest,
    ) -> Result<ManagementReply> {
        let counts = |entity, behaviour: &Behaviour| {
            self.stamp(entity, credential, behaviour).map(|[a, b, c]| Counts([a, b, c, 0, 0]))
        };
        match request {
            ManagementRequest::Entity(name) => {
                let entity = number(name.as_str());
                let behaviour = self.receive(None, vec![entity]).await?;
                if !self.entities.lock().contains(&entity) {
                    return Err(ErrorKind::NotFound.error("no such queue"));
                }
                counts(entity, &behaviour).map(ManagementReply::Entity)
            }
            ManagementRequest::Page(page) => {
                let behaviour = self.receive(Some(page), Vec::new()).await?;
                let entities = self.entities.lock();
                let on_page = entities.iter().skip(page * Page::SIZE).take(Page::SIZE);
                let listed = on_page.filter(
                    |entity| !matches!(behaviour, Behaviour::Omit(omitted) if omitted == **entity),
                );
                let entries = listed
                    .map(|entity| (Name::listed(&name(*entity)), counts(*entity, &behaviour)))
                    .collect();
                Ok(ManagementReply::Page(Page {
                    entries,
                    more: entities.len() >= (page + 1) * Page::SIZE,
                }))
            }
        }
    }

    fn select(self: &Arc<Self>, credential: u64, selector: Selector) -> Arc<Handle<ListPlanner>> {
        let cloud = self.clone();
        let key = key(credential, Parent::Namespace, selector);
        self.queues.open(
            key,
            Arc::new(move |step| cloud.clone().servicebus(credential, step.request).boxed()),
        )
    }

    fn queue(self: &Arc<Self>, credential: u64, entity: u64) -> Arc<Handle<ListPlanner>> {
        self.select(credential, Selector::Named(Name::listed(&name(entity))))
    }

    fn regex(self: &Arc<Self>, credential: u64, pattern: &str) -> Arc<Handle<ListPlanner>> {
        self.select(credential, Selector::Matching(Regex::new(pattern).unwrap()))
    }

    fn subscription(self: &Arc<Self>, credential: u64, entity: u64) -> Arc<Handle<BatchPlanner>> {
        self.subscription_named(credential, &name(entity))
    }

    fn subscription_named(
        self: &Arc<Self>,
        credential: u64,
        name: &str,
    ) -> Arc<Handle<BatchPlanner>> {
        let query = Query {
            project: "p".into(),
            kind: ResourceKind::Subscription,
            metric: Metric::backlog(),
            horizon: seconds(600),
        };
        let cloud = self.clone();
        let fetch = move |names: Vec<Arc<str>>| {
            let (cloud, entities) =
                (cloud.clone(), names.iter().map(|name| number(name)).collect::<Vec<_>>());
            async move {
                let behaviour = cloud.receive(None, entities.clone()).await?;
                let series = |stamp: [u64; 3]| stamp.map(|part| Series::of(part as f64)).into();
                Ok(entities
                    .into_iter()
                    .map(|entity| cloud.stamp(entity, credential, &behaviour).map(series))
                    .collect())
            }
            .boxed()
        };
        self.subscriptions.open(key(credential, query, name.into()), Arc::new(fetch))
    }
}

fn key<P: Planner>(credential: u64, scope: P::Scope, name: P::Name) -> EntryKey<P> {
    EntryKey {
        endpoint: "namespace".into(),
        credential: Fingerprint::of([credential.to_string().as_str()]),
        scope,
        name,
    }
}

trait Stamped {
    fn stamps(&self) -> Vec<Stamp>;
}

fn stamp(parts: &[u64]) -> Stamp {
    Stamp { entity: parts[0], credential: parts[1], served: Duration::from_millis(parts[2]) }
}

impl Stamped for Entities {
    fn stamps(&self) -> Vec<Stamp> {
        let mut stamps: Vec<_> = self.iter().map(|(_, counts)| stamp(&counts.0)).collect();
        stamps.sort_by_key(|stamp| stamp.entity);
        stamps
    }
}

impl Stamped for Vec<Series> {
    fn stamps(&self) -> Vec<Stamp> {
        let parts = self
            .chunks(1)
            .map(|one| measure(one, &Metric::backlog(), None).unwrap().unwrap() as u64);
        vec![stamp(&parts.collect::<Vec<_>>())]
    }
}

async fn call<P: Planner>(handle: &Handle<P>) -> Result<Reading<P::Value>> {
    handle.read(MAX_STALE, Instant::now() + CALL_TIMEOUT).await
}

async fn failure<P: Planner>(handle: &Handle<P>) -> ErrorKind {
    call(handle).await.err().expect("the call should fail").kind()
}

/// The error of a trigger whose own names are all literal.
async fn told<P: Planner>(handle: &Handle<P>) -> String {
    let error = call(handle).await.err().expect("the call should fail");
    error.with_cloud_text_shown().to_string()
}

/// Calls each handle once every `period`, spread evenly over it, until the set is dropped.
fn poll<P: Planner>(handles: &[Arc<Handle<P>>], period: Duration) -> tokio::task::JoinSet<()> {
    let polls = handles.iter().cloned().enumerate().map(|(index, handle)| {
        // A stride that is prime to the count scatters neighbours.
        let offset = period.mul_f64((index * 7919 % handles.len()) as f64 / handles.len() as f64);
        async move {
            let mut ticks = tokio::time::interval_at(Instant::now() + offset, period);
            loop {
                ticks.tick().await;
                call(&handle).await.ok();
            }
        }
    });
    polls.collect()
}
