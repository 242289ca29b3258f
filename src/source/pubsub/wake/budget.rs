//! The limits on counting: messages and bytes for each listener, and memory for all together. The
//! scaler enforces these itself, because Pub/Sub's flow control limits only what is unacknowledged.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::Instant,
};

pub(super) const PERIOD: Duration = Duration::from_mins(10);
pub(super) const MAX_BYTES: u64 = 100 << 20;
/// The memory that all listeners together may use for counting.
pub(super) const MAX_MEMORY: usize = 64 << 20;

/// The messages and bytes that a listener has received in the last [`PERIOD`], whether or not they
/// were counted.
#[derive(Default)]
pub(super) struct PullBudget {
    /// Oldest first, and at most one a second.
    spent: VecDeque<Spent>,
}

struct Spent {
    at: Instant,
    messages: u64,
    bytes: u64,
}

impl PullBudget {
    pub(super) fn spend(&mut self, messages: u64, bytes: u64) {
        let second = Duration::from_secs(1);
        while self.spent.pop_front_if(|first| first.at.elapsed() >= PERIOD + second).is_some() {}
        match self.spent.back_mut().filter(|last| last.at.elapsed() < second) {
            Some(last) => {
                last.messages += messages;
                last.bytes += bytes;
            }
            None => self.spent.push_back(Spent { at: Instant::now(), messages, bytes }),
        }
    }

    /// The limit on messages is twice `wake_count`, which leaves room for the earlier flow beside a whole surge.
    pub(super) fn is_spent(&self, wake_count: u64) -> bool {
        let total = |part: fn(&Spent) -> u64| self.spent.iter().map(part).sum::<u64>();
        total(|it| it.messages) >= wake_count.saturating_mul(2) || total(|it| it.bytes) >= MAX_BYTES
    }
}

/// A listener's share of [`MAX_MEMORY`], held as one permit for each byte. An idle listener holds
/// none.
pub(super) struct MemoryShare {
    limit: Arc<Semaphore>,
    held: Option<OwnedSemaphorePermit>,
}

impl MemoryShare {
    pub(super) fn of(limit: Arc<Semaphore>) -> Self {
        Self { limit, held: None }
    }

    /// Makes the share this large, without waiting. If too little is free, it returns `false` and
    /// gives back the whole share.
    pub(super) fn resize(&mut self, bytes: usize) -> bool {
        let held = self.held.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        let more = u32::try_from(bytes.saturating_sub(held)).ok();
        let more = more.and_then(|more| self.limit.clone().try_acquire_many_owned(more).ok());
        let earlier = self.held.take();
        self.held = more.and_then(|mut all| {
            if let Some(earlier) = earlier {
                all.merge(earlier);
            }
            all.split(bytes)
        });
        self.held.is_some()
    }
}
