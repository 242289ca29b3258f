//! A namespace's or a project's scheduler: which entry is read next, and when.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashMap},
    panic::AssertUnwindSafe,
    sync::Arc,
    time::Duration,
};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout, timeout_at},
};

use super::{Decision, Due, Entries, Entry, EntryKey, Fetch, Planner, backoff::Backoff};
use crate::base::{ErrorKind, Fingerprint, RateLimiter, Result};

/// A backstop behind the clients' own time-outs, so that no entry stays in flight for ever.
const REQUEST_LIMIT: Duration = Duration::from_secs(30);

pub(super) struct Scheduler<P: Planner> {
    state: Mutex<SchedulerState<P>>,
    notified: Notify,
}

struct SchedulerState<P: Planner> {
    queues: HashMap<Fingerprint, CredentialQueue<P>>,
    limiter: Option<RateLimiter>,
    throttled: Backoff,
    running: bool,
}

struct CredentialQueue<P: Planner> {
    groups: HashMap<P::Scope, BatchGroup<P>>,
    backoff: Backoff,
    /// Whether the pause began with entries that had been failing before. It then holds back only
    /// failing entries, or one broken entity would keep its credential paused for ever.
    old_fault: bool,
    last_poll: Option<Instant>,
}

struct BatchGroup<P: Planner> {
    planner: P,
    entries: Entries<P>,
    /// How many handles each entry has.
    handles: HashMap<P::Name, usize>,
    fetch: Fetch<P>,
}

/// An entry that is due.
struct DueEntry<P: Planner> {
    queue: Fingerprint,
    scope: P::Scope,
    name: P::Name,
    entry: Arc<Entry<P::Value>>,
    since: Instant,
}

/// A request that is under way.
struct PendingRequest<P: Planner> {
    queue: Fingerprint,
    scope: P::Scope,
    /// The group's own, which tells it from a later group in the same place.
    fetch: Fetch<P>,
    request: P::Request,
    serves: Vec<Arc<Entry<P::Value>>>,
    started: Instant,
}

impl<P: Planner> Scheduler<P> {
    pub(super) fn new(rate: Option<f64>) -> Self {
        let limiter =
            rate.map(|rate| RateLimiter::new(Duration::from_secs_f64(1.0 / rate), rate as u32));
        let state = SchedulerState {
            queues: HashMap::new(),
            limiter,
            throttled: Backoff::default(),
            running: false,
        };
        Self { state: Mutex::new(state), notified: Notify::new() }
    }

    pub(super) fn join(
        &self,
        key: &EntryKey<P>,
        fetch: Fetch<P>,
        refresh: Duration,
    ) -> Arc<Entry<P::Value>> {
        let mut state = self.state.lock();
        let queue = state.queues.entry(key.credential).or_insert_with(|| CredentialQueue {
            groups: HashMap::new(),
            backoff: Backoff::default(),
            old_fault: false,
            last_poll: None,
        });
        let group = queue.groups.entry(key.scope.clone()).or_insert_with(|| BatchGroup {
            planner: P::default(),
            entries: HashMap::new(),
            handles: HashMap::new(),
            fetch,
        });
        *group.handles.entry(key.name.clone()).or_default() += 1;
        group
            .entries
            .entry(key.name.clone())
            .or_insert_with(|| Arc::new(Entry::new(refresh)))
            .clone()
    }

    pub(super) fn leave(&self, key: &EntryKey<P>) {
        let mut state = self.state.lock();
        let Some(queue) = state.queues.get_mut(&key.credential) else {
            return;
        };
        let Some(group) = queue.groups.get_mut(&key.scope) else {
            return;
        };
        let Some(handles) = group.handles.get_mut(&key.name) else {
            return;
        };
        *handles -= 1;
        if *handles == 0 {
            group.handles.remove(&key.name);
            group.entries.remove(&key.name);
        }
        if group.entries.is_empty() {
            queue.groups.remove(&key.scope);
        }
        if queue.groups.is_empty() {
            state.queues.remove(&key.credential);
        }
    }

    /// Has the scheduler consider its entries again.
    pub(super) fn notify(self: &Arc<Self>) {
        if std::mem::replace(&mut self.state.lock().running, true) {
            self.notified.notify_one();
        } else {
            tokio::spawn(self.clone().run());
        }
    }

    /// Ends when nothing is due at any later time. A request that ends starts it again.
    async fn run(self: Arc<Self>) {
        while let Some(wake) = self.step() {
            timeout_at(wake, self.notified.notified()).await.ok();
        }
    }

    fn step(self: &Arc<Self>) -> Option<Instant> {
        let mut state = self.state.lock();
        let mut round =
            Pass { scheduler: self, state: &mut state, now: Instant::now(), wake: None };
        round.run();
        let wake = round.wake;
        state.running = wake.is_some();
        wake
    }

    async fn send(self: Arc<Self>, pending: PendingRequest<P>) {
        let request = (pending.fetch)(pending.request.clone());
        let reply = AssertUnwindSafe(timeout(REQUEST_LIMIT, request)).catch_unwind().await;
        let lost = || {
            Err(ErrorKind::Unavailable
                .error("the read did not end; if this lasts, check the scaler's log and egress"))
        };
        let reply = reply.ok().and_then(Result::ok).unwrap_or_else(lost);
        self.state.lock().complete(pending, reply);
        self.notify();
    }
}

/// One pass over a scheduler: starts what may start now, and finds when to come back.
struct Pass<'a, P: Planner> {
    scheduler: &'a Arc<Scheduler<P>>,
    state: &'a mut SchedulerState<P>,
    now: Instant,
    wake: Option<Instant>,
}

impl<P: Planner> Pass<'_, P> {
    fn run(&mut self) {
        let (calls, mut polls) = self.gather();
        for due in &calls {
            while due.entry.due().is_some_and(|due| matches!(due, Due::Caller(_)))
                && self.advance(due)
            {}
        }

        // Oldest reading first, but a credential queue that has just had a background poll goes behind the others.
        let mut turns = BinaryHeap::new();
        for (index, (last_poll, queue)) in polls.iter_mut().enumerate() {
            queue.sort_unstable_by_key(|due| Reverse(due.since));
            turns.extend(
                queue.last().map(|oldest| Reverse(((*last_poll).max(Some(oldest.since)), index))),
            );
        }
        while let Some(Reverse((turn, index))) = turns.pop() {
            let queue = &mut polls[index].1;
            let Some(due) = queue.last() else { continue };
            if let Some(later) = self.paced() {
                return self.wake_at(later);
            }
            if due.entry.due().is_some() && self.advance(due) {
                if let Some(queue) = self.state.queues.get_mut(&due.queue) {
                    queue.last_poll = Some(self.now);
                }
                turns.push(Reverse((Some(self.now), index)));
            } else {
                queue.pop();
                turns.push(Reverse((turn, index)));
            }
        }
    }

    /// The entries that calls wait for, and by credential queue those that streams are due to poll.
    fn gather(&mut self) -> (Vec<DueEntry<P>>, Vec<DuePolls<P>>) {
        let (mut calls, mut polls) = (Vec::new(), Vec::new());
        let (now, next_poll) = (self.now, self.paced().unwrap_or(self.now));
        let throttled = self.state.throttled.at(now);
        for (key, queue) in &self.state.queues {
            let mut ready = Vec::new();
            for (scope, group) in &queue.groups {
                for (name, entry) in &group.entries {
                    let Some(due) = entry.due() else {
                        continue;
                    };
                    let own =
                        queue.backoff.at(now).filter(|_| !queue.old_fault || entry.is_failing());
                    let due_entry = || DueEntry {
                        queue: *key,
                        scope: scope.clone(),
                        name: name.clone(),
                        entry: entry.clone(),
                        since: due.since(),
                    };
                    match (due, own.or(throttled)) {
                        (Due::Caller(_), None) => calls.push(due_entry()),
                        (Due::Caller(_), Some((until, error))) => {
                            entry.reject_while_paused(error, until);
                            self.wake = earlier(self.wake, until);
                        }
                        (Due::Background(since), paused) => {
                            match since.max(next_poll).max(paused.map_or(now, |(until, _)| until)) {
                                later if later > now => self.wake = earlier(self.wake, later),
                                _ => ready.push(due_entry()),
                            }
                        }
                    }
                }
            }
            if !ready.is_empty() {
                polls.push((queue.last_poll, ready));
            }
        }
        (calls, polls)
    }

    /// Starts the planner's next request for an entry, unless the planner would rather wait.
    fn advance(&mut self, due: &DueEntry<P>) -> bool {
        let Some(group) = self.state.group(due.queue, &due.scope) else {
            return false;
        };
        match group.planner.next_request(&due.name, &due.entry, &group.entries, self.now) {
            Decision::Wait(until) => {
                self.wake_at(until);
                false
            }
            Decision::Send(request, serves) => {
                for entry in &serves {
                    entry.set_in_flight(true);
                }
                let pending = PendingRequest {
                    queue: due.queue,
                    scope: due.scope.clone(),
                    fetch: group.fetch.clone(),
                    request,
                    serves,
                    started: self.now,
                };
                tokio::spawn(self.scheduler.clone().send(pending));
                if let Some(limiter) = &mut self.state.limiter {
                    limiter.force_acquire(self.now);
                }
                true
            }
        }
    }

    /// When the rate limit next allows a background poll, if not now.
    fn paced(&self) -> Option<Instant> {
        self.state.limiter.map(|limiter| limiter.ready_at()).filter(|ready| *ready > self.now)
    }

    fn wake_at(&mut self, time: Instant) {
        self.wake = earlier(self.wake, time);
    }
}

/// When a credential queue last had a background poll, and its entries that are due one.
type DuePolls<P> = (Option<Instant>, Vec<DueEntry<P>>);

#[expect(clippy::unnecessary_wraps, reason = "it is the next value of an `Option`")]
fn earlier(wake: Option<Instant>, time: Instant) -> Option<Instant> {
    Some(wake.map_or(time, |wake| wake.min(time)))
}

impl<P: Planner> SchedulerState<P> {
    fn group(&mut self, queue: Fingerprint, scope: &P::Scope) -> Option<&mut BatchGroup<P>> {
        self.queues.get_mut(&queue)?.groups.get_mut(scope)
    }

    fn complete(&mut self, pending: PendingRequest<P>, reply: Result<P::Reply>) {
        let PendingRequest { queue, scope, fetch, request, serves, started } = pending;
        for entry in &serves {
            entry.set_in_flight(false);
        }
        let old_fault = serves.iter().all(|entry| entry.is_failing());
        let jitter = fastrand::f64();
        let failure = reply.as_ref().err().filter(|error| error.is_transient()).cloned();

        // A later group's planner would take the reply for that to a request of its own.
        if let Some(group) = self.group(queue, &scope)
            && Arc::ptr_eq(&group.fetch, &fetch)
            && let Err(error) = group.planner.apply_reply(request, reply, &group.entries, started)
        {
            for entry in &serves {
                entry.record(Err(error.clone()), started, jitter);
            }
        }

        let Some(queue) = self.queues.get_mut(&queue) else {
            return;
        };
        match failure {
            None => {
                self.throttled.reset();
                queue.backoff.reset();
            }
            Some(error) => {
                if error.kind() == ErrorKind::Throttled {
                    let told = ErrorKind::Throttled.error(P::THROTTLED);
                    self.throttled.record_failure(told, error.retry_after(), started, jitter);
                }
                if !serves.is_empty() {
                    queue.old_fault = old_fault
                        && (queue.old_fault || queue.backoff.at(Instant::now()).is_none());
                    let asked = error.retry_after();
                    queue.backoff.record_failure(
                        error.without_cloud_text(),
                        asked,
                        started,
                        jitter,
                    );
                }
            }
        }
    }
}
