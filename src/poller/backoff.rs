//! The pause of a credential queue or a scheduler.

use std::time::Duration;

use tokio::time::Instant;

use crate::base::{Error, backoff_delay};

/// A pause that grows with each round of failures.
#[derive(Default)]
pub(super) struct Backoff {
    failures: u32,
    struck: Option<Instant>,
    pause: Option<(Instant, Error)>,
}

impl Backoff {
    /// The end of the pause that holds at `now`, and its cause.
    pub(super) fn at(&self, now: Instant) -> Option<(Instant, &Error)> {
        self.pause.as_ref().filter(|(until, _)| now < *until).map(|(until, error)| (*until, error))
    }

    /// Makes the next pause the shortest again.
    pub(super) fn reset(&mut self) {
        self.failures = 0;
    }

    pub(super) fn record_failure(
        &mut self,
        error: Error,
        asked: Option<Duration>,
        started: Instant,
        jitter: f64,
    ) {
        let now = Instant::now();
        // Requests that were in flight together fail together, and count once.
        if self.struck < Some(started) {
            self.failures = self.failures.saturating_add(1);
            self.struck = Some(now);
        }
        let until = now + backoff_delay(self.failures, jitter, asked);
        if self.at(until).is_none() {
            self.pause = Some((until, error));
        }
    }
}
