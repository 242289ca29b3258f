//! Whether a counter knows the flow from before its start. Until it does, a steady flow would pass
//! for a burst.
//!
//! The counter seeks back by one hold, and Pub/Sub then delivers those messages again: the *replay*.
//! It does not say when a replay begins or ends, and a seek can take a minute to apply.
//!
//! <https://cloud.google.com/pubsub/docs/replay-overview#eventual_consistency>

use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use super::{
    ReceivedMessage,
    surge::{Buckets, WINDOW},
};
use crate::source::pubsub::time::second;

const SEEK_DELAY: Duration = Duration::from_mins(1);
/// A pause of this length between messages counts as the end of a replay, or of a flow.
const PAUSE: Duration = Duration::from_secs(3);

pub(super) struct Replay {
    /// When counting began.
    started: SystemTime,
    /// A message from before this time proves that the replay has begun. A later one may just have
    /// been left unacknowledged while the scaler restarted.
    oldest_part_ends: SystemTime,
    /// When the seek must have applied. `None` once the replay has begun, or if none will come.
    expected_by: Option<Instant>,
    /// When a message from before the start last came.
    last_old_at: Option<Instant>,
    /// When any message last came.
    last_at: Option<Instant>,
}

impl Replay {
    /// A replay `is_expected` only from a subscription that retains acknowledged messages.
    pub(super) fn new(started: SystemTime, hold: Duration, is_expected: bool) -> Self {
        Self {
            started,
            oldest_part_ends: started - hold + Duration::from_secs(WINDOW).min(hold / 2),
            expected_by: is_expected.then(|| Instant::now() + SEEK_DELAY),
            last_old_at: None,
            last_at: None,
        }
    }

    pub(super) fn record(&mut self, batch: &[ReceivedMessage]) {
        let now = Instant::now();
        for message in batch {
            self.last_at = Some(now);
            if message.is_older_than(self.started) {
                self.last_old_at = Some(now);
            }
            if message.is_older_than(self.oldest_part_ends) {
                self.expected_by = None;
            }
        }
    }

    /// Whether, as of `time`, earlier messages were still arriving or were likely yet to come.
    pub(super) fn is_unfinished(&self, buckets: &Buckets, time: Instant) -> bool {
        let is_recent = |at: Option<Instant>| at.is_some_and(|at| time < at + PAUSE);
        // Wait for a replay only if messages have come without a pause since the start, since such
        // a flow probably ran before it too. An idle topic has nothing to replay, and its bursts
        // must not be delayed.
        let is_awaited = self.expected_by.is_some_and(|by| time < by)
            && is_recent(self.last_at)
            && !self.has_paused(buckets);
        is_awaited || is_recent(self.last_old_at)
    }

    /// Whether the flow has paused since counting began. This goes by publish times, so that a pull
    /// that is slow to open does not look like a pause.
    fn has_paused(&self, buckets: &Buckets) -> bool {
        let start = second(self.started);
        let seconds = buckets.range(start..).map(|(second, _)| *second);
        let previous = std::iter::once(start).chain(seconds.clone());
        seconds.zip(previous).any(|(second, previous)| second - previous >= PAUSE.as_secs())
    }
}
