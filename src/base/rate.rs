//! How soon the next request may go: a steady rate, and a pause after failures.

use std::time::Duration;

use tokio::time::Instant;

/// The longest that forced requests, which overdraw the bucket, can delay a request that waits for
/// its turn.
const MAX_DEBT: Duration = Duration::from_secs(10);
const MIN_PAUSE: Duration = Duration::from_secs(2);
const MAX_PAUSE: Duration = Duration::from_secs(30);

/// A token bucket that can be overdrawn.
#[derive(Clone, Copy)]
pub(crate) struct RateLimiter {
    /// The time that it takes to earn one token. `max_saved` and `max_owed` are also given as the
    /// time that it takes to earn them.
    interval: Duration,
    max_saved: Duration,
    max_owed: Duration,
    /// When the balance was 0, or will be again.
    empty_at: Instant,
}

impl RateLimiter {
    /// One request each `interval`, and up to `burst` at once after an idle time.
    pub(crate) fn new(interval: Duration, burst: u32) -> Self {
        Self::with_limits(interval, interval * burst.max(1), MAX_DEBT.saturating_sub(interval))
    }

    /// The bucket starts out full.
    pub(crate) fn with_limits(interval: Duration, max_saved: Duration, max_owed: Duration) -> Self {
        let now = Instant::now();
        Self { interval, max_saved, max_owed, empty_at: now.checked_sub(max_saved).unwrap_or(now) }
    }

    /// The time from which a whole token is available.
    pub(crate) fn ready_at(&self) -> Instant {
        self.empty_at + self.interval
    }

    /// The number of tokens, which is negative while the bucket is overdrawn.
    pub(crate) fn balance(&self, now: Instant) -> f64 {
        let saved = now.saturating_duration_since(self.empty_at).min(self.max_saved);
        let owed = self.empty_at.saturating_duration_since(now);
        saved.div_duration_f64(self.interval) - owed.div_duration_f64(self.interval)
    }

    /// Takes tokens whether or not they are there. A negative number gives them back.
    pub(crate) fn spend(&mut self, tokens: f64, now: Instant) {
        let full = now.checked_sub(self.max_saved).unwrap_or(now);
        let from = self.empty_at.max(full);
        let cost = self.interval.mul_f64(tokens.abs());
        let empty_at =
            if tokens >= 0.0 { from + cost } else { from.checked_sub(cost).unwrap_or(full) };
        self.empty_at = empty_at.min(now + self.max_owed);
    }

    /// Takes a token for a request, and overdraws the bucket if there is none.
    pub(crate) fn force_acquire(&mut self, now: Instant) {
        self.spend(1.0, now);
    }

    /// Takes a token only if one is available.
    pub(crate) fn try_acquire(&mut self, now: Instant) -> bool {
        let ready = self.ready_at() <= now;
        if ready {
            self.force_acquire(now);
        }
        ready
    }
}

/// The pause after `failures` failures in a row. `jitter` is in `0.0..1.0`, and `retry_after` is
/// the delay that the server asked for.
pub(crate) fn backoff_delay(failures: u32, jitter: f64, retry_after: Option<Duration>) -> Duration {
    let doubled = MIN_PAUSE.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1)));
    // Cap the delay before adding jitter. Otherwise all long delays would be exactly `MAX_PAUSE`.
    let jittered = doubled.min(MAX_PAUSE * 2 / 3).mul_f64(1.0 + jitter / 2.0);
    jittered.max(retry_after.unwrap_or_default()).min(MAX_PAUSE)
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

    #[tokio::test(start_paused = true)]
    async fn the_balance_stays_within_its_limits_however_much_is_spent_or_given_back() {
        let (now, second) = (Instant::now(), Duration::from_secs(1));
        let mut limiter = RateLimiter::with_limits(second / 10, second * 5, second * 2);
        for (spent, expected) in
            [(0.0, 50.0), (60.0, -10.0), (999.0, -20.0), (-25.0, 5.0), (-999.0, 50.0)]
        {
            limiter.spend(spent, now);
            assert_eq!(limiter.balance(now), expected);
        }
    }

    #[test]
    fn pauses_double_from_two_seconds_to_at_most_thirty() {
        let seconds = |n, jitter, retry_after: Option<u64>| {
            backoff_delay(n, jitter, retry_after.map(Duration::from_secs)).as_secs()
        };
        assert_eq!([1, 2, 3, 4, 99].map(|n| seconds(n, 0.0, None)), [2, 4, 8, 16, 20]);
        assert_eq!(seconds(99, 1.0, None), 30);
        assert_eq!([0, 9, 600].map(|s| seconds(1, 0.0, Some(s))), [2, 9, 30]);
    }
}
