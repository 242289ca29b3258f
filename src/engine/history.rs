//! A trigger's last changes, and how far the log and the Events have followed them.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::change::{Change, ChangeKind};
use crate::base::RateLimiter;

const MAX_CHANGES: usize = 20;
/// The memory that one trigger's distinct reasons may take. Past it, the oldest changes lose their
/// reasons.
const MAX_REASON_BYTES: usize = 1300;
/// The memory that a reason takes beside its text.
const REASON_OVERHEAD: usize = 128;
const LOG_BURST: u32 = 10;
const LOG_INTERVAL: Duration = Duration::from_mins(1);

pub(super) struct History {
    /// Oldest first.
    changes: VecDeque<Change>,
    /// How many changes there have ever been, which is also the next one's number.
    count: u64,
    /// Changes of activity have a rate limit of their own in the log. A quiet queue has one with
    /// every message, and those must not use up the lines for faults.
    activity_log: LogLimit,
    other_log: LogLimit,
    pub(super) events: EventCursor,
}

/// Where the writing of a trigger's Events has got to.
pub(super) struct EventCursor {
    /// The number of the first change that may still need an Event.
    pub(super) next: u64,
    /// When the newest change that has an Event came.
    pub(super) changed_at: Instant,
    /// When the present adjustment began, or was last repeated in an Event.
    pub(super) adjusted_at: Instant,
}

struct LogLimit {
    rate: RateLimiter,
    /// The newest change that is not logged yet, and how many unlogged ones came before it.
    waiting: Option<(ChangeKind, u32)>,
}

impl Default for History {
    fn default() -> Self {
        let limit = || LogLimit { rate: RateLimiter::new(LOG_INTERVAL, LOG_BURST), waiting: None };
        let now = Instant::now();
        Self {
            changes: VecDeque::new(),
            count: 0,
            activity_log: limit(),
            other_log: limit(),
            events: EventCursor { next: 0, changed_at: now, adjusted_at: now },
        }
    }
}

impl History {
    /// Oldest first, each with its number.
    pub(super) fn changes(&self) -> impl DoubleEndedIterator<Item = (u64, &Change)> {
        let first = self.count - self.changes.len() as u64;
        self.changes.iter().enumerate().map(move |(nth, change)| (first + nth as u64, change))
    }

    /// The number that the next change will have.
    pub(super) fn count(&self) -> u64 {
        self.count
    }

    pub(super) fn push(&mut self, mut change: Change) {
        let limit = match change.kind {
            ChangeKind::Activity => &mut self.activity_log,
            _ => &mut self.other_log,
        };
        let skipped = limit.waiting.map_or(0, |(_, skipped)| skipped.saturating_add(1));
        limit.waiting = Some((change.kind, skipped));

        // Equal reasons share one allocation.
        if let Some(same) = self.changes.iter().find(|earlier| earlier.reason == change.reason) {
            change.reason.clone_from(&same.reason);
        }
        if self.changes.len() == MAX_CHANGES {
            self.changes.pop_front();
        } else if self.changes.len() == self.changes.capacity() {
            // Grow in small steps. Doubling would end with room for 32 changes, where 20 are kept.
            self.changes.reserve_exact(if self.changes.is_empty() { 2 } else { 6 });
        }
        self.changes.push_back(change);
        self.count += 1;
        self.drop_old_reasons();
    }

    /// Calls `log` with each waiting change that the rate limit now allows, and with the number of
    /// changes that were skipped before it. The newest change is never skipped, only delayed, so
    /// that the log ends at the trigger's true state.
    pub(super) fn log_waiting(&mut self, mut log: impl FnMut(ChangeKind, u32)) {
        for LogLimit { rate, waiting } in [&mut self.other_log, &mut self.activity_log] {
            if let Some((kind, skipped)) = waiting.take_if(|_| rate.try_acquire(Instant::now())) {
                log(kind, skipped);
            }
        }
    }

    fn drop_old_reasons(&mut self) {
        let mut kept = Vec::new();
        let mut bytes = 0;
        for change in self.changes.iter_mut().rev() {
            let Some(reason) = &change.reason else { continue };
            if kept.contains(&Arc::as_ptr(reason)) {
                continue;
            }
            bytes += reason.text().len() + REASON_OVERHEAD;
            if bytes <= MAX_REASON_BYTES || kept.is_empty() {
                kept.push(Arc::as_ptr(reason));
            } else {
                change.reason = None;
            }
        }
    }
}

#[cfg(test)]
pub(super) mod tests;
