//! The one reader of a wake subscription.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout},
};
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, info_span};

use super::{WakeShared, counter::BurstCounter, safety::SafetyCheck, task::ListenTask};
use crate::base::Result;

pub(super) struct Listener {
    pub(super) shared: Arc<WakeShared>,
    label: String,
    members: Mutex<Members>,
    pub(super) members_changed: Notify,
    /// The end of the latest hold. Also sent after checks, which can admit a member or shut it out.
    hold_ends: watch::Sender<Option<Instant>>,
    /// It outlasts the task, so that a stream that KEDA reopens still knows the earlier flow.
    pub(super) counter: Mutex<Option<BurstCounter>>,
}

/// What one trigger asks of a listener.
#[derive(Clone)]
pub(super) struct Member {
    pub(super) safety: Arc<SafetyCheck>,
    /// Its `wakeCount`.
    pub(super) limit: Option<u64>,
}

#[derive(Default)]
struct Members {
    /// One for each open stream.
    streams: Vec<Member>,
    /// Runs while there is a stream.
    task: Option<AbortOnDropHandle<()>>,
}

impl Listener {
    pub(super) fn new(shared: Arc<WakeShared>, label: &str) -> Self {
        let (members, members_changed, hold_ends, counter) = Default::default();
        Self { shared, label: label.into(), members, members_changed, hold_ends, counter }
    }

    /// The pause after a message. A steady flow renews the hold well before it ends, at the cost
    /// of about four messages a hold.
    pub(super) fn pull_interval(&self) -> Duration {
        self.shared.hold / 4
    }

    pub(super) fn held_until(&self) -> Option<Instant> {
        self.hold_ends.borrow().filter(|end| Instant::now() < *end)
    }

    /// Tells the streams only if there was no hold. They look again when the one that they know ends.
    pub(super) fn renew_hold(&self) {
        let now = Instant::now();
        let is_new = |end: Option<Instant>| end.is_none_or(|end| end <= now);
        self.hold_ends.send_if_modified(|end| is_new(end.replace(now + self.shared.hold)));
    }

    /// From when to count, and up to the largest `wakeCount` of the members that may count. After a
    /// spent budget that waits for a hold to run out, so that a busy topic is not drained, or for a
    /// larger `wakeCount`.
    pub(super) fn counts_from(&self) -> Option<(Instant, u64)> {
        let may_count = |member: &&Member| {
            member.safety.is_admitted() == Ok(true) && member.safety.can_count().is_ok()
        };
        let limit =
            self.members.lock().streams.iter().filter(may_count).map(|it| it.limit).max()??;
        let stopped_at = self
            .counter
            .lock()
            .as_ref()
            .filter(|it| limit <= it.limit)
            .and_then(BurstCounter::stopped_at);
        let from = stopped_at.and_then(|at| self.held_until().max(Some(at + self.shared.hold)));
        Some((from.unwrap_or_else(Instant::now), limit))
    }

    /// `None` if the listener only wakes for now.
    pub(super) fn count_limit(&self) -> Option<u64> {
        self.counts_from().filter(|(from, _)| *from <= Instant::now()).map(|(_, limit)| limit)
    }

    pub(super) fn join(self: &Arc<Self>, member: Member) -> watch::Receiver<Option<Instant>> {
        let changed = self.hold_ends.subscribe();
        let mut members = self.members.lock();
        members.streams.push(member);
        self.members_changed.notify_one();
        members.task.get_or_insert_with(|| {
            let task = ListenTask::new(self.clone());
            let span = info_span!(parent: None, "wake", subscription = self.label);
            AbortOnDropHandle::new(tokio::spawn(task.run().instrument(span)))
        });
        changed
    }

    pub(super) fn leave(&self, member: &Member) {
        let mut members = self.members.lock();
        let is_same =
            |it: &Member| Arc::ptr_eq(&it.safety, &member.safety) && it.limit == member.limit;
        if let Some(index) = members.streams.iter().position(is_same) {
            members.streams.remove(index);
        }
        if members.streams.is_empty() {
            members.task = None;
        }
        self.members_changed.notify_one();
    }

    /// Pulls nothing, but checks a member that joins, so that it shares the hold at once. One that
    /// counts ends the pause.
    pub(super) async fn pause(&self) {
        let admit = async {
            while self.count_limit().is_none() {
                self.members_changed.notified().await;
                self.check(self.pull_interval()).await;
            }
        };
        timeout(self.pull_interval(), admit).await.ok();
    }

    /// Checks every member, each with its own credential.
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
