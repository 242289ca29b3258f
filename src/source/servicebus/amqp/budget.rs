//! Limits how many messages are peeked in a namespace. On the Standard tier each costs one credit,
//! and the workloads need the same 1,000 credits a second.
//!
//! A scan *counts* the messages that wait for a receiver, and *passes* the scheduled and deferred
//! ones in between. Counting has the first claim on the budget. Credits that it leaves unused
//! become a reserve for passing, so that passing thousands of messages delays no count.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::base::RateLimiter;

/// One management read costs as many credits as this many peeked messages. The budget is
/// `--servicebus-rate` times this, so peeks may cost as much as management reads do.
pub(super) const MESSAGES_PER_REQUEST: u32 = 10;
// The limits below are amounts of credits, each given as the time that it takes to earn them.
/// The most that counting saves up. At the default rate a burst then takes half of a second's credits.
const MAX_SAVED: Duration = Duration::from_secs(5);
const MAX_OWED: Duration = Duration::from_secs(30);
const MAX_RESERVE: Duration = Duration::from_secs(30);
/// The most that one read may take from the reserve.
const RESERVE_PER_READ: Duration = Duration::from_secs(10);
/// A read may pass this many messages even when the reserve is empty, so that it always gets further.
const MIN_PASSED: u32 = 100;

pub(super) struct PeekBudget {
    per_second: f64,
    buckets: Mutex<PeekBuckets>,
}

struct PeekBuckets {
    /// Pays for counting. One scan can overdraw it, since otherwise a `peekLimit` above what it
    /// saves up could never be read.
    counting: RateLimiter,
    /// Pays for every message. It saves up more than `counting` does, and the difference is the reserve.
    total: RateLimiter,
}

impl PeekBudget {
    pub(super) fn new(requests_per_second: f64) -> Self {
        let per_second = requests_per_second * f64::from(MESSAGES_PER_REQUEST);
        let interval = Duration::from_secs_f64(1.0 / per_second);
        let bucket = |max_saved| RateLimiter::with_limits(interval, max_saved, MAX_OWED);
        let buckets =
            PeekBuckets { counting: bucket(MAX_SAVED), total: bucket(MAX_SAVED + MAX_RESERVE) };
        Self { per_second, buckets: Mutex::new(buckets) }
    }

    /// Pays in advance for counting this many messages. Returns `false` if no credit is left.
    pub(super) fn try_prepay(&self, messages: u32) -> bool {
        let mut buckets = self.buckets.lock();
        let has_credit = buckets.counting.balance(Instant::now()) > 0.0;
        if has_credit {
            buckets.pay_for_counting(messages.into());
        }
        has_credit
    }

    /// Corrects what was paid ahead to what was used.
    pub(super) fn settle(&self, prepaid: u32, used: u32) {
        self.buckets.lock().pay_for_counting(f64::from(used) - f64::from(prepaid));
    }

    /// How many more messages a read may pass, given the number that it has `passed` already.
    pub(super) fn room_to_pass(&self, passed: u32) -> u32 {
        let left_to_read = self.per_second * RESERVE_PER_READ.as_secs_f64() - f64::from(passed);
        let room = self.buckets.lock().reserve().min(left_to_read) as u32;
        room.max(MIN_PASSED.saturating_sub(passed))
    }

    /// Pays from the reserve, and takes what that cannot cover from the credits for counting.
    pub(super) fn pay_for_passing(&self, messages: u32) {
        let mut buckets = self.buckets.lock();
        let covered = buckets.reserve().min(messages.into());
        buckets.total.spend(covered, Instant::now());
        buckets.pay_for_counting(f64::from(messages) - covered);
    }
}

impl PeekBuckets {
    fn reserve(&self) -> f64 {
        let now = Instant::now();
        (self.total.balance(now) - self.counting.balance(now)).round().max(0.0)
    }

    fn pay_for_counting(&mut self, messages: f64) {
        let now = Instant::now();
        self.counting.spend(messages, now);
        self.total.spend(messages, now);
    }
}
