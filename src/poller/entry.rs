//! One thing to read: its last reading, its last failure, and who wants it.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

use crate::base::{Error, Result, backoff_delay};

/// How often a stream polls while its trigger is active. KEDA's own polls do the rest.
const ACTIVE_INTERVAL: Duration = Duration::from_secs(30);

pub(crate) struct Reading<V> {
    pub(crate) value: Arc<V>,
    /// When the read began, which is the last moment that the value is sure to be newer than.
    pub(crate) started: Instant,
    /// The temporary failure that this reading answers in place of.
    pub(crate) stale_because: Option<Error>,
}

pub(crate) struct Entry<V> {
    pub(crate) refresh: Duration,
    state: Mutex<EntryState<V>>,
    changed: watch::Sender<()>,
}

struct EntryState<V> {
    good: Option<(Arc<V>, Instant)>,
    failure: Option<Failure>,
    /// Reads that failed in a row.
    failures: u32,
    /// The start of the newest read that was recorded. Replies can overtake each other.
    recorded: Option<Instant>,
    created: Instant,
    asked: Option<Instant>,
    waiting_since: Option<Instant>,
    idle_streams: u32,
    active_streams: u32,
    in_flight: bool,
}

struct Failure {
    error: Error,
    /// Until then a call is answered from this failure.
    retry_call: Instant,
    retry_poll: Instant,
}

/// Why an entry is to be read, and from when.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Due {
    Caller(Instant),
    Background(Instant),
}

impl Due {
    pub(crate) fn since(self) -> Instant {
        let (Self::Caller(since) | Self::Background(since)) = self;
        since
    }
}

/// What calls and streams do.
impl<V> Entry<V> {
    pub(super) fn new(refresh: Duration) -> Self {
        let state = EntryState {
            good: None,
            failure: None,
            failures: 0,
            recorded: None,
            created: Instant::now(),
            asked: None,
            waiting_since: None,
            idle_streams: 0,
            active_streams: 0,
            in_flight: false,
        };
        Self { refresh, state: Mutex::new(state), changed: watch::Sender::default() }
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// The answer to a call made at `asked`. Without one, the entry is marked as waited for.
    pub(super) fn ask(&self, asked: Instant, max_stale: Duration) -> Option<Result<Reading<V>>> {
        let mut state = self.state.lock();
        state.asked = state.asked.max(Some(asked));
        let answer = self.answer(&state, asked, max_stale);
        if answer.is_none() {
            state.waiting_since.get_or_insert_with(Instant::now);
        }
        answer
    }

    /// What a call would be told now without a read.
    pub(super) fn peek(&self, max_stale: Duration) -> Option<Result<Reading<V>>> {
        self.answer(&self.state.lock(), Instant::now(), max_stale)
    }

    /// The outcome of the newest read, however long ago a good one was.
    pub(super) fn latest(&self, max_stale: Duration) -> Option<Result<Reading<V>>> {
        let state = self.state.lock();
        match &state.failure {
            Some(failure) => Some(self.stale_rule(&state, failure.error.clone(), max_stale)),
            None => state.reading(None).map(Ok),
        }
    }

    pub(super) fn stale_or_error(&self, error: Error, max_stale: Duration) -> Result<Reading<V>> {
        self.stale_rule(&self.state.lock(), error, max_stale)
    }

    fn answer(
        &self,
        state: &EntryState<V>,
        asked: Instant,
        max_stale: Duration,
    ) -> Option<Result<Reading<V>>> {
        if let Some(fresh) =
            state.reading(None).filter(|reading| asked < reading.started + self.refresh)
        {
            return Some(Ok(fresh));
        }
        let failure = state.failure.as_ref().filter(|failure| asked < failure.retry_call)?;
        Some(self.stale_rule(state, failure.error.clone(), max_stale))
    }

    /// The stale rule: the last reading stands in for a temporary failure until it is older than its
    /// refresh plus `max_stale`. A permanent failure has already dropped that reading.
    fn stale_rule(
        &self,
        state: &EntryState<V>,
        error: Error,
        max_stale: Duration,
    ) -> Result<Reading<V>> {
        let reading = state.reading(Some(error.clone()));
        reading.filter(|reading| reading.started.elapsed() <= self.refresh + max_stale).ok_or(error)
    }

    /// Moves a stream between absent (`None`), idle and active.
    pub(super) fn move_stream(&self, from: Option<bool>, to: Option<bool>) {
        let mut state = self.state.lock();
        if let Some(active) = from {
            *state.streams(active) -= 1;
        }
        if let Some(active) = to {
            *state.streams(active) += 1;
        }
    }
}

/// What the scheduler and its planners do.
impl<V> Entry<V> {
    /// A background poll's time can lie ahead. There is no demand while a read runs.
    pub(crate) fn due(&self) -> Option<Due> {
        let state = self.state.lock();
        if state.in_flight {
            return None;
        }
        if let Some(since) = state.waiting_since {
            return Some(Due::Caller(since));
        }
        let interval = match (state.idle_streams, state.active_streams) {
            (0, 0) => return None,
            (0, _) => self.refresh.max(ACTIVE_INTERVAL),
            _ => self.refresh,
        };
        let due = state.good.as_ref().map(|(_, started)| *started + interval);
        let retry = state.failure.as_ref().map(|failure| failure.retry_poll);
        Some(Due::Background(due.max(retry).unwrap_or(state.created)))
    }

    /// Whether a stream is open, or a call came within `period`.
    pub(crate) fn is_wanted(&self, period: Duration, now: Instant) -> bool {
        let state = self.state.lock();
        state.idle_streams + state.active_streams > 0
            || state.waiting_since.is_some()
            || state.asked.is_some_and(|asked| now <= asked + period)
    }

    pub(crate) fn last_good(&self) -> Option<Reading<V>> {
        self.state.lock().reading(None)
    }

    pub(super) fn is_failing(&self) -> bool {
        self.state.lock().failures > 0
    }

    pub(crate) fn is_in_flight(&self) -> bool {
        self.state.lock().in_flight
    }

    pub(super) fn set_in_flight(&self, in_flight: bool) {
        self.state.lock().in_flight = in_flight;
    }

    /// `jitter` spreads retries. Entries that failed together are given the same, and so stay together.
    pub(crate) fn record(&self, outcome: Result<V>, started: Instant, jitter: f64) {
        let mut state = self.state.lock();
        if state.recorded > Some(started) {
            return;
        }
        state.recorded = Some(started);
        match outcome {
            Ok(value) => {
                (state.good, state.failure, state.failures) =
                    (Some((Arc::new(value), started)), None, 0);
            }
            Err(error) => {
                state.failures = state.failures.saturating_add(1);
                let now = Instant::now();
                let paused = now + backoff_delay(state.failures, jitter, error.retry_after());
                let (retry_call, retry_poll) = if error.is_transient() {
                    (paused, paused)
                } else {
                    state.good = None;
                    (now + self.refresh, paused.max(now + self.refresh))
                };
                state.failure = Some(Failure { error, retry_call, retry_poll });
            }
        }
        state.waiting_since = None;
        self.changed.send_replace(());
    }

    /// Answers calls with `error`, and no read, while the credential queue or scheduler is paused.
    pub(super) fn reject_while_paused(&self, error: &Error, until: Instant) {
        let mut state = self.state.lock();
        state.failure =
            Some(Failure { error: error.clone(), retry_call: until, retry_poll: until });
        state.waiting_since = None;
        self.changed.send_replace(());
    }
}

impl<V> EntryState<V> {
    fn reading(&self, stale_because: Option<Error>) -> Option<Reading<V>> {
        let (value, started) = self.good.clone()?;
        Some(Reading { value, started, stale_because })
    }

    fn streams(&mut self, active: bool) -> &mut u32 {
        if active { &mut self.active_streams } else { &mut self.idle_streams }
    }
}
