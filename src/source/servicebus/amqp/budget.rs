//! How many messages may be peeked in a namespace. On the Standard tier each costs a credit of the
//! 1,000 a second that the workloads also live on.

use parking_lot::Mutex;
use tokio::time::Instant;

/// What a management read costs, so that peeks may take as many credits as `--servicebus-rate` does.
const MESSAGES_PER_REQUEST: f64 = 10.0;
/// How much of an idle time is saved up, and how long a debt can last, in seconds. At the default
/// rate a burst then takes half of a second's credits.
const MAX_SAVED: f64 = 5.0;
const MAX_OWED: f64 = 30.0;

/// A token bucket that one scan can overdraw, or a `peekLimit` above its size would never be read.
pub(super) struct PeekBudget {
    per_second: f64,
    /// The balance, as of that time.
    balance: Mutex<(f64, Instant)>,
}

impl PeekBudget {
    pub(super) fn new(requests_per_second: f64) -> Self {
        let per_second = requests_per_second * MESSAGES_PER_REQUEST;
        Self { per_second, balance: Mutex::new((per_second * MAX_SAVED, Instant::now())) }
    }

    /// Takes `messages`, unless nothing is left, and says how many are spare after that.
    pub(super) fn reserve(&self, messages: u32) -> Option<u32> {
        let left = self.update(|balance| (balance > 0.0).then(|| balance - f64::from(messages)))?;
        Some(left as u32)
    }

    /// Corrects a reservation to what was used.
    pub(super) fn settle(&self, reserved: u32, used: u32) {
        self.update(|balance| Some(balance + f64::from(reserved) - f64::from(used)));
    }

    fn update(&self, change: impl FnOnce(f64) -> Option<f64>) -> Option<f64> {
        let (balance, at) = &mut *self.balance.lock();
        let (now, most) = (Instant::now(), self.per_second * MAX_SAVED);
        let earned = (now - *at).as_secs_f64() * self.per_second;
        let changed = change((*balance + earned).min(most))?;
        (*balance, *at) = (changed.clamp(-self.per_second * MAX_OWED, most), now);
        Some(*balance)
    }
}
