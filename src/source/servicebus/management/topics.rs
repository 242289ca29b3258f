//! No list spans the subscriptions of several topics. But the list of topics has each one's size, and a
//! change there hints at which subscriptions to read next. A hint only orders reads: it never gives a value.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Management, planner::ListGroup};
use crate::{
    base::{Result, backoff_delay},
    poller::{BackgroundJob, CredentialQueue, Demand, Due, ScheduleSlot},
    source::servicebus::{Name, PAGE_LIMIT, PAGE_SIZE, Page, TopicSize},
};

/// The list of topics keeps being read for this long after a subscription's background poll was
/// last late.
const WANTED_FOR: Duration = Duration::from_mins(1);
/// How long the list is not read if the credential may not list, or if the list is too long to be
/// worth reading.
const USELESS_TTL: Duration = Duration::from_mins(5);

/// The topics of one namespace, under one credential.
pub(super) struct TopicHints {
    client: Arc<dyn Management>,
    queue: CredentialQueue,
    state: Mutex<TopicList>,
}

#[derive(Default)]
struct TopicList {
    topics: HashMap<Name, (Weak<ListGroup>, Option<TopicSize>)>,
    wanted_until: Option<Instant>,
    refresh: Duration,
    /// Whether a page is scheduled or being read.
    running: bool,
    /// The next page to read.
    page: usize,
    /// When this pass over the list began.
    began: Option<Instant>,
    /// How many of `topics` this pass has seen in the list.
    seen: usize,
    failures: u32,
    slot: ScheduleSlot,
}

impl TopicHints {
    pub(super) fn new(client: Arc<dyn Management>, queue: CredentialQueue) -> Self {
        Self { client, queue, state: Mutex::default() }
    }

    pub(super) fn add(&self, topic: &Name, group: &Arc<ListGroup>) {
        let topics = &mut self.state.lock().topics;
        if topics.len() == topics.capacity() {
            topics.retain(|_, (group, _)| group.strong_count() > 0);
        }
        topics.entry(topic.clone()).or_default().0 = Arc::downgrade(group);
    }

    pub(super) fn want(self: &Arc<Self>, refresh: Duration) {
        let now = Instant::now();
        let state = &mut *self.state.lock();
        state.wanted_until = Some(now + WANTED_FOR);
        state.refresh = refresh;
        if !state.running && state.topics.len() > 2 {
            self.schedule(state, now);
        }
    }

    fn schedule(self: &Arc<Self>, state: &mut TopicList, at: Instant) {
        state.running = true;
        let weight = Due::weight_of(state.topics.len().min(PAGE_SIZE));
        self.queue.schedule(self, &mut state.slot, Some(Due { at, weight }));
    }
}

impl BackgroundJob for TopicHints {
    fn start(self: Arc<Self>, demand: Demand) {
        let started = Instant::now();
        let mut state = self.state.lock();
        if state.wanted_until < Some(started) {
            state.running = false;
            state.end_pass();
            return;
        }
        state.began.get_or_insert(started);
        let client = self.client.clone();
        let skip = state.page * PAGE_SIZE;
        drop(state);
        let reply = self.queue.send(demand, async move { client.topics(skip).await });
        tokio::spawn(async move {
            let reply = reply.await;
            let state = &mut *self.state.lock();
            let next = state.apply(reply, started);
            self.schedule(state, next);
        });
    }
}

impl TopicList {
    /// Records a page, hints the subscriptions of each topic whose size has changed, and returns
    /// when the next page is due.
    fn apply(&mut self, reply: Result<Page<TopicSize>>, started: Instant) -> Instant {
        let now = Instant::now();
        let page = match reply {
            Ok(page) => page,
            Err(error) if error.is_transient() => {
                self.failures = self.failures.saturating_add(1);
                return now + backoff_delay(self.failures, fastrand::f64(), None);
            }
            Err(_) => return now + USELESS_TTL,
        };
        for (name, size) in page.entries {
            let Some((group, last)) = self.topics.get_mut(&name) else { continue };
            self.seen += 1;
            let has_changed = last.is_some_and(|last| last != size);
            *last = Some(size);
            if has_changed && let Some(group) = group.upgrade() {
                for entry in group.entries() {
                    entry.hint(started);
                }
            }
        }
        self.page += 1;
        self.failures = 0;
        let is_too_long = self.page * 2 >= self.topics.len() || self.page == PAGE_LIMIT;
        let goes_on = page.more && self.seen < self.topics.len();
        if goes_on && !is_too_long {
            return now;
        }
        let began = self.began.unwrap_or(started);
        self.end_pass();
        self.topics.retain(|_, (group, _)| group.strong_count() > 0);
        began + if goes_on { USELESS_TTL } else { self.refresh }
    }

    fn end_pass(&mut self) {
        self.page = 0;
        self.seen = 0;
        self.began = None;
    }
}
