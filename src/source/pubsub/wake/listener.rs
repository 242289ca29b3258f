//! The listener of a wake subscription. All triggers that use the subscription share it, as its
//! *members*.

use std::{
    sync::{Arc, Weak, atomic::AtomicBool},
    time::Duration,
};

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, info_span};

use super::{
    WakeShared,
    counter::{BurstCounter, IDS_KEPT_AT_MOST},
    safety::SafetyCheck,
    task::ListenTask,
};
use crate::base::Result;

pub(super) struct Listener {
    pub(super) shared: Arc<WakeShared>,
    label: String,
    members: Mutex<Members>,
    pub(super) members_changed: Notify,
    /// The end of the latest hold, which streams watch. They are also notified after each safety
    /// check, since its verdict decides whether the hold applies to their trigger.
    hold_ends: watch::Sender<Option<Instant>>,
    /// The counter outlasts the task, so that a stream that KEDA reopens still knows the earlier flow.
    pub(super) counter: Mutex<Option<BurstCounter>>,
    /// True from a failure of the task until a pull works again.
    pub(super) is_failing: AtomicBool,
}

/// How a listener pulls.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ListenMode {
    /// It takes one message, renews the hold, and pauses.
    Waking,
    /// It takes every message. The limit is the largest `wakeCount` of its members.
    Counting { limit: u64 },
}

/// What one trigger asks of a listener.
#[derive(Clone)]
pub(super) struct Member {
    pub(super) safety: Arc<SafetyCheck>,
    /// The trigger's `wakeCount`.
    pub(super) limit: Option<u64>,
}

#[derive(Default)]
struct Members {
    /// One for each open stream.
    streams: Vec<Member>,
    /// The task that listens while there is a stream, or that frees memory after the last one.
    task: Option<AbortOnDropHandle<()>>,
}

impl Listener {
    pub(super) fn new(shared: Arc<WakeShared>, label: &str) -> Self {
        Self {
            shared,
            label: label.into(),
            members: Mutex::default(),
            members_changed: Notify::new(),
            hold_ends: watch::Sender::new(None),
            counter: Mutex::default(),
            is_failing: AtomicBool::new(false),
        }
    }

    /// The pause after a message. A steady flow renews the hold well before it ends, at the cost
    /// of about four messages a hold.
    pub(super) fn pull_interval(&self) -> Duration {
        self.shared.hold / 4
    }

    pub(super) fn held_until(&self) -> Option<Instant> {
        self.hold_ends.borrow().filter(|end| Instant::now() < *end)
    }

    /// Starts or extends the hold. Streams are told only of a start, since they look again by
    /// themselves when the hold that they know of ends.
    pub(super) fn renew_hold(&self) {
        let now = Instant::now();
        self.hold_ends.send_if_modified(|end| {
            let was_held = end.is_some_and(|end| now < end);
            *end = Some(now + self.shared.hold);
            !was_held
        });
    }

    pub(super) fn mode(&self) -> ListenMode {
        match (self.largest_limit(), self.counting_resumes_at()) {
            (Some(limit), None) => ListenMode::Counting { limit },
            _ => ListenMode::Waking,
        }
    }

    /// When counting resumes, if it has stopped because its budget was spent. It resumes only once
    /// a hold has run out, so that the scaler does not pull all the messages of a busy topic. A
    /// member with a larger `wakeCount` ends the wait at once.
    pub(super) fn counting_resumes_at(&self) -> Option<Instant> {
        let limit = self.largest_limit()?;
        let counter = self.counter.lock();
        let stopped_at = counter.as_ref().filter(|counter| limit <= counter.limit)?.stopped_at()?;
        let earliest = stopped_at + self.shared.hold;
        let resumes_at = self.held_until().map_or(earliest, |end| end.max(earliest));
        (Instant::now() < resumes_at).then_some(resumes_at)
    }

    /// The largest `wakeCount` of the members that may count.
    fn largest_limit(&self) -> Option<u64> {
        let may_count = |member: &&Member| member.safety.may_count();
        self.members.lock().streams.iter().filter(may_count).filter_map(|it| it.limit).max()
    }

    pub(super) fn join(self: &Arc<Self>, member: Member) -> watch::Receiver<Option<Instant>> {
        let changed = self.hold_ends.subscribe();
        let mut members = self.members.lock();
        if members.streams.is_empty() {
            let task = ListenTask::new(self.clone());
            let span = info_span!(parent: None, "wake", subscription = self.label);
            members.task = Some(AbortOnDropHandle::new(tokio::spawn(task.run().instrument(span))));
        }
        members.streams.push(member);
        self.members_changed.notify_one();
        changed
    }

    pub(super) fn leave(self: &Arc<Self>, member: &Member) {
        let has_counter = self.counter.lock().is_some();
        let mut members = self.members.lock();
        let is_same =
            |it: &Member| Arc::ptr_eq(&it.safety, &member.safety) && it.limit == member.limit;
        if let Some(index) = members.streams.iter().position(is_same) {
            members.streams.remove(index);
        }
        if members.streams.is_empty() {
            let spawn = || AbortOnDropHandle::new(tokio::spawn(free_ids(Arc::downgrade(self))));
            members.task = has_counter.then(spawn);
        }
        self.members_changed.notify_one();
    }

    /// Waits between two waking pulls. A member that joins meanwhile gets its safety check, so that
    /// it shares the hold at once. If that member has `wakeCount`, the pause ends early.
    pub(super) async fn pause(&self) {
        let until_counting = async {
            while self.mode() == ListenMode::Waking {
                self.members_changed.notified().await;
                self.check(self.pull_interval()).await;
            }
        };
        timeout(self.pull_interval(), until_counting).await.ok();
    }

    /// Runs the safety check of every member, each with its own credential.
    pub(super) async fn check(&self, max_age: Duration) -> Vec<(Arc<SafetyCheck>, Result<()>)> {
        let mut checks: Vec<_> =
            self.members.lock().streams.iter().map(|it| it.safety.clone()).collect();
        checks.sort_by_key(Arc::as_ptr);
        checks.dedup_by_key(|safety| Arc::as_ptr(safety));
        let verdicts = join_all(checks.iter().map(|safety| safety.check(max_age))).await;
        self.hold_ends.send_modify(|_| ());
        checks.into_iter().zip(verdicts).collect()
    }
}

/// Frees the counter's message IDs after the last stream has closed. They are kept for their usual
/// time, because KEDA may reopen the stream and the same messages may be delivered again.
async fn free_ids(listener: Weak<Listener>) {
    sleep(IDS_KEPT_AT_MOST).await;
    if let Some(listener) = listener.upgrade()
        && let Some(counter) = &mut *listener.counter.lock()
    {
        counter.free_old_ids();
    }
}
