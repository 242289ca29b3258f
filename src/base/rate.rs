//! How soon the next request may go: a steady rate, and a pause after failures.

use std::time::Duration;

use tokio::time::Instant;

/// How far requests that could not wait may push back those that can.
const MAX_DEBT: Duration = Duration::from_secs(10);
const MIN_PAUSE: Duration = Duration::from_secs(2);
const MAX_PAUSE: Duration = Duration::from_secs(30);

/// A token bucket that can be overdrawn.
#[derive(Clone, Copy)]
pub(crate) struct RateLimiter {
    interval: Duration,
    /// The time that a full bucket has saved up.
    credit: Duration,
    ready_at: Instant,
}

impl RateLimiter {
    /// One request each `interval`, and up to `burst` at once after an idle time.
    pub(crate) fn new(interval: Duration, burst: u32) -> Self {
        let credit = interval * burst.saturating_sub(1);
        let now = Instant::now();
        Self { interval, credit, ready_at: now.checked_sub(credit).unwrap_or(now) }
    }

    pub(crate) fn ready_at(&self) -> Instant {
        self.ready_at
    }

    /// Counts a request, whether or not it was its turn.
    pub(crate) fn force_acquire(&mut self, now: Instant) {
        let full = now.checked_sub(self.credit).unwrap_or(now);
        let next = self.ready_at.max(full) + self.interval;
        self.ready_at = next.min(now + MAX_DEBT.max(self.interval));
    }

    /// Counts a request only if it is its turn.
    pub(crate) fn try_acquire(&mut self, now: Instant) -> bool {
        let ready = self.ready_at <= now;
        if ready {
            self.force_acquire(now);
        }
        ready
    }
}

/// The pause after `failures` failures in a row. `jitter` is in `0.0..1.0`.
pub(crate) fn backoff_delay(failures: u32, jitter: f64, asked: Option<Duration>) -> Duration {
    let doubled = MIN_PAUSE.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1)));
    // Capped before the jitter, which would otherwise be lost at the cap.
    let jittered = doubled.min(MAX_PAUSE * 2 / 3).mul_f64(1.0 + jitter / 2.0);
    jittered.max(asked.unwrap_or_default()).min(MAX_PAUSE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_is_admitted_and_an_overdraft_is_repaid() {
        let now = Instant::now();
        let mut limiter = RateLimiter::new(Duration::from_secs(1), 3);
        assert_eq!((0..9).filter(|_| limiter.try_acquire(now)).count(), 3);
        limiter.force_acquire(now);
        assert_eq!(limiter.ready_at(), now + Duration::from_secs(2));
        (0..100).for_each(|_| limiter.force_acquire(now));
        assert_eq!(limiter.ready_at(), now + MAX_DEBT);
    }

    #[test]
    fn pauses_double_from_two_seconds_to_at_most_thirty() {
        let seconds = |n, jitter, asked: Option<u64>| {
            backoff_delay(n, jitter, asked.map(Duration::from_secs)).as_secs()
        };
        assert_eq!([1, 2, 3, 4, 99].map(|n| seconds(n, 0.0, None)), [2, 4, 8, 16, 20]);
        assert_eq!(seconds(99, 1.0, None), 30);
        assert_eq!([0, 9, 600].map(|s| seconds(1, 0.0, Some(s))), [2, 9, 30]);
    }
}
