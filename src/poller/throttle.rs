//! The pause of all requests to an endpoint that has asked for fewer.

use std::time::Duration;

use tokio::time::Instant;
use tracing::trace;

use crate::base::{Error, ErrorKind, Fingerprint, backoff_delay};

/// If two entities are "busy" within this time, the whole endpoint counts as busy.
const BUSY_WINDOW: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Throttle {
    /// The number of pauses since the last success.
    pauses: u32,
    calls_from: Option<Instant>,
    background_from: Option<Instant>,
    /// The entity that was last "busy", and when, unless a request has succeeded since.
    last_busy: Option<(Fingerprint, Instant)>,
}

impl Throttle {
    /// The end of the pause for calls, which wait only as long as the cloud asks.
    pub(super) fn calls_from(&self) -> Option<Instant> {
        self.calls_from
    }

    /// The end of the pause for background polls, which back off further each time.
    pub(super) fn background_from(&self) -> Option<Instant> {
        self.background_from
    }

    /// Pauses the endpoint after a throttle. A "busy" reply pauses it only when a second entity
    /// gives one too, since one unhealthy entity can stay busy indefinitely.
    pub(super) fn record_failure(
        &mut self,
        error: &Error,
        entity: Option<Fingerprint>,
        now: Instant,
    ) {
        let should_pause = match (error.kind(), entity) {
            (ErrorKind::Throttled, _) => true,
            (ErrorKind::Busy, Some(entity)) => {
                let earlier = self.last_busy.replace((entity, now));
                earlier.is_some_and(|(other, at)| other != entity && now < at + BUSY_WINDOW)
            }
            _ => false,
        };
        if should_pause {
            self.pause(error.retry_after(), now);
        }
    }

    /// Ends the back-off, since the endpoint takes requests again. Returns whether background polls
    /// may now resume sooner.
    pub(super) fn record_success(&mut self) -> bool {
        let was_backing_off = self.pauses > 0;
        self.pauses = 0;
        self.background_from = self.calls_from;
        self.last_busy = None;
        was_backing_off
    }

    fn pause(&mut self, retry_after: Option<Duration>, now: Instant) {
        // Lengthen the back-off only if the last pause is over. A reply during a pause belongs to
        // an earlier request or to a call.
        if self.background_from <= Some(now) {
            self.pauses = self.pauses.saturating_add(1);
            self.background_from =
                Some(now + backoff_delay(self.pauses, fastrand::f64(), retry_after));
        }
        self.calls_from = self.calls_from.max(Some(now + backoff_delay(1, 0.0, retry_after)));
        self.background_from = self.background_from.max(self.calls_from);
        trace!(pauses = self.pauses, ?retry_after, "pausing the endpoint");
    }
}
