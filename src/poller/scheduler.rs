//! The requests to one endpoint: their rate, a throttle's pause, and whose background poll is next.

use std::{
    collections::BTreeMap,
    panic::AssertUnwindSafe,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::FutureExt;
use parking_lot::Mutex;
use prometheus_client::metrics::{family::Family, histogram::Histogram};
use tokio::{
    sync::Notify,
    time::{Instant, timeout, timeout_at},
};
use tracing::trace;

use super::{
    concurrency::{Concurrency, ReadPermit},
    throttle::Throttle,
};
use crate::base::{ErrorKind, Fingerprint, Labels, Metrics, RateLimiter, Result, timeouts};

/// The fraction of the rate that background polls always get, however many requests calls make.
const RESERVED_SHARE: f64 = 0.2;
/// The cap on a request's weight when credentials compete for a turn. It is high enough that
/// hundreds of credentials with one queue each do not delay a list page. It is low enough that one
/// credential's many pages do not delay another's single queue.
const HEAVY_WEIGHT: u32 = 10 * Due::IDLE;
/// A request of at least [`HEAVY_WEIGHT`] may start this long before the rate allows. Otherwise
/// single reads could take every turn first.
const HEAVY_ADVANCE: Duration = Duration::from_secs(1);
const DELAY_BUCKETS: [f64; 9] = [0.1, 0.25, 0.5, 1.0, 2.0, 5.0, 15.0, 30.0, 60.0];

/// Why a request is made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Demand {
    /// A call is waiting for it, so it is sent regardless of the rate.
    Call,
    /// The scheduler has given it a turn, this long after it was due.
    Background(Duration),
}

/// Background work that waits for a turn.
pub(crate) trait BackgroundJob: Send + Sync {
    /// Runs the job, which has just been taken off the schedule. It may schedule itself as due at
    /// once only if it has made a request, or the scheduler would spin.
    fn start(self: Arc<Self>, demand: Demand);
}

/// When a job should run, and how urgent it is from then on.
#[derive(Clone, Copy)]
pub(crate) struct Due {
    pub(crate) at: Instant,
    /// The factor by which the job's waiting time is multiplied when jobs compete for a turn.
    pub(crate) weight: u32,
}

impl Due {
    /// The weight of one idle trigger. One that is active or failing has a weight of 1, since KEDA's
    /// own polls serve it about as well.
    pub(crate) const IDLE: u32 = 16;

    pub(crate) fn weight_of(idle_triggers: usize) -> u32 {
        u32::try_from(idle_triggers).unwrap_or(u32::MAX).saturating_mul(Self::IDLE).max(1)
    }

    /// The job's priority, which is the total time that its triggers have waited. The weight breaks
    /// ties between jobs that have only just come due.
    fn priority(self, now: Instant) -> (Duration, u32) {
        ((now - self.at).saturating_mul(self.weight), self.weight)
    }
}

/// Where a job is in the schedule, by weight and due time.
#[derive(Default)]
pub(crate) struct ScheduleSlot(Option<(u32, Position)>);

/// A due time, and a number that keeps equal ones in order of arrival.
type Position = (Instant, u64);

/// The histogram of how late background polls start, and the value of its `source` label.
#[derive(Clone)]
pub(crate) struct PollDelays {
    family: Family<Labels<1>, Histogram, fn() -> Histogram>,
    source: &'static str,
}

impl PollDelays {
    pub(crate) fn register(metrics: &mut Metrics) -> Self {
        let histogram: fn() -> Histogram = || Histogram::new(DELAY_BUCKETS);
        let family = Family::new_with_constructor(histogram);
        let help = "How long after its due time each background poll began";
        metrics.register("background_poll_delay_seconds", help, family.clone());
        Self { family, source: "" }
    }

    pub(crate) fn of(&self, source: &'static str) -> Self {
        Self { family: self.family.clone(), source }
    }
}

pub(super) struct Scheduler {
    state: Mutex<Schedule>,
    changed: Notify,
    concurrency: Concurrency,
    delays: Histogram,
}

#[derive(Default)]
struct Schedule {
    credentials: BTreeMap<Fingerprint, CredentialJobs>,
    /// Numbers the jobs as they are scheduled.
    arrivals: u64,
    limiters: Option<Limiters>,
    throttle: Throttle,
    /// Whether the scheduler's task exists.
    running: bool,
    /// When the task next looks at the schedule, while it waits.
    wake_at: Option<Instant>,
}

pub(super) struct Limiters {
    /// The endpoint's rate, which all protocols share.
    endpoint: Arc<Mutex<RateLimiter>>,
    /// The part of that rate that this scheduler's background polls always get.
    reserved: RateLimiter,
}

impl Limiters {
    pub(super) fn new(
        rate: f64,
        share: impl FnOnce(RateLimiter) -> Arc<Mutex<RateLimiter>>,
    ) -> Self {
        let limiter =
            |rate: f64| RateLimiter::new(Duration::from_secs_f64(1.0 / rate), rate as u32);
        Self { endpoint: share(limiter(rate)), reserved: limiter(rate * RESERVED_SHARE) }
    }
}

/// One credential's jobs, grouped by weight. Each group is in order of due time.
#[derive(Default)]
struct CredentialJobs {
    by_weight: BTreeMap<u32, BTreeMap<Position, Weak<dyn BackgroundJob>>>,
    last_turn: Option<Instant>,
}

enum Next {
    Start(Weak<dyn BackgroundJob>, Duration),
    Wait(Instant),
}

impl Scheduler {
    pub(super) fn new(limiters: Option<Limiters>, delays: &PollDelays) -> Self {
        let delays = delays.family.get_or_create_owned(&[("source", delays.source)]);
        Self {
            state: Mutex::new(Schedule { limiters, ..Schedule::default() }),
            changed: Notify::new(),
            concurrency: Concurrency::new(),
            delays,
        }
    }

    /// Starts each job when it has its turn, and ends when no job is left.
    async fn run(self: Arc<Self>) {
        loop {
            let next = self.state.lock().next(Instant::now());
            match next {
                Some(Next::Start(job, delay)) => {
                    trace!(?delay, "a background poll has its turn");
                    self.delays.observe(delay.as_secs_f64());
                    if let Some(job) = job.upgrade() {
                        job.start(Demand::Background(delay));
                    }
                    tokio::task::coop::consume_budget().await;
                }
                Some(Next::Wait(until)) => {
                    timeout_at(until, self.changed.notified()).await.ok();
                }
                None => return,
            }
        }
    }
}

impl Schedule {
    /// Credentials take turns, and each sends the request whose triggers have waited longest in total.
    fn next(&mut self, now: Instant) -> Option<Next> {
        self.wake_at = None;
        let claims = self.credentials.iter().filter_map(|(credential, queued)| {
            let due = queued
                .oldest_by_weight()
                .filter(|due| self.ready_at(*due) <= now)
                .max_by_key(|due| due.priority(now))?;
            let at = queued.last_turn.map_or(due.at, |turn| turn.max(due.at));
            Some((Due { at, weight: due.weight.min(HEAVY_WEIGHT) }.priority(now), *credential, due))
        });
        let Some((_, credential, due)) = claims.max_by_key(|(claim, ..)| *claim) else {
            let oldest_by_weight =
                self.credentials.values().flat_map(CredentialJobs::oldest_by_weight);
            self.wake_at = oldest_by_weight.map(|due| self.ready_at(due)).min();
            self.running = self.wake_at.is_some();
            return self.wake_at.map(Next::Wait);
        };
        let position = *self.credentials[&credential].by_weight[&due.weight].first_key_value()?.0;
        Some(Next::Start(self.remove(credential, due.weight, position)?, now - due.at))
    }

    /// When a job may start, by its due time, the rate and any throttle.
    fn ready_at(&self, due: Due) -> Instant {
        let by_rate = self.limiters.as_ref().map(|Limiters { endpoint, reserved }| {
            let advance = if due.weight >= HEAVY_WEIGHT { HEAVY_ADVANCE } else { Duration::ZERO };
            endpoint
                .lock()
                .ready_at()
                .checked_sub(advance)
                .unwrap_or(due.at)
                .min(reserved.ready_at())
        });
        by_rate.max(self.throttle.background_from()).map_or(due.at, |allowed| allowed.max(due.at))
    }

    fn remove(
        &mut self,
        credential: Fingerprint,
        weight: u32,
        position: Position,
    ) -> Option<Weak<dyn BackgroundJob>> {
        let queued = self.credentials.get_mut(&credential)?;
        let jobs = queued.by_weight.get_mut(&weight)?;
        let job = jobs.remove(&position);
        if jobs.is_empty() {
            queued.by_weight.remove(&weight);
        }
        if queued.by_weight.is_empty() {
            self.credentials.remove(&credential);
        }
        job
    }
}

impl CredentialJobs {
    /// For each weight, the job that has waited longest.
    fn oldest_by_weight(&self) -> impl Iterator<Item = Due> {
        let first = |(&weight, jobs): (&u32, &BTreeMap<Position, _>)| {
            let (&(at, _), _) = jobs.first_key_value()?;
            Some(Due { at, weight })
        };
        self.by_weight.iter().filter_map(first)
    }
}

/// A scheduler, as one credential uses it.
#[derive(Clone)]
pub(crate) struct CredentialQueue {
    scheduler: Arc<Scheduler>,
    credential: Fingerprint,
}

impl CredentialQueue {
    pub(super) fn new(scheduler: Arc<Scheduler>, credential: Fingerprint) -> Self {
        Self { scheduler, credential }
    }

    /// Replaces the job's place in the schedule. `None` takes it out.
    pub(crate) fn schedule(
        &self,
        job: &Arc<impl BackgroundJob + 'static>,
        slot: &mut ScheduleSlot,
        due: Option<Due>,
    ) {
        if slot.0.is_none() && due.is_none() {
            return;
        }
        let state = &mut *self.scheduler.state.lock();
        state.arrivals += 1;
        let earlier = slot.0.take();
        slot.0 = due.map(|due| (due.weight, (due.at, state.arrivals)));
        if let Some((weight, position)) = slot.0 {
            let queued = state.credentials.entry(self.credential).or_default();
            queued.by_weight.entry(weight).or_default().insert(position, Arc::downgrade(job) as _);
        }
        if let Some((weight, position)) = earlier {
            state.remove(self.credential, weight, position);
        }
        let is_sooner =
            due.zip(state.wake_at).is_some_and(|(due, wake_at)| state.ready_at(due) < wake_at);
        if due.is_some() && !state.running {
            state.running = true;
            tokio::spawn(self.scheduler.clone().run());
        } else if is_sooner || state.credentials.is_empty() {
            self.scheduler.changed.notify_one();
        }
    }

    /// If the endpoint is throttled now, the time at which calls may send requests again.
    pub(super) fn paused_until(&self, now: Instant) -> Option<Instant> {
        self.scheduler.state.lock().throttle.calls_from().filter(|end| *end > now)
    }

    /// Waits until a call may start a read of its own.
    pub(super) async fn permit(&self) -> ReadPermit {
        self.scheduler.concurrency.acquire(self.credential).await
    }

    /// Whether a call would have to wait for a [permit](Self::permit).
    pub(crate) fn is_saturated(&self) -> bool {
        self.scheduler.concurrency.is_exhausted(self.credential)
    }

    pub(super) fn try_repeat(&self, sent: Instant) -> bool {
        self.scheduler.concurrency.try_repeat(sent)
    }

    /// Counts a request against the rate.
    pub(crate) fn count(&self, demand: Demand) {
        let state = &mut *self.scheduler.state.lock();
        let now = Instant::now();
        if let Some(Limiters { endpoint, reserved }) = &mut state.limiters {
            endpoint.lock().force_acquire(now);
            if demand != Demand::Call {
                reserved.try_acquire(now);
            }
        }
        if demand != Demand::Call
            && let Some(queued) = state.credentials.get_mut(&self.credential)
        {
            queued.last_turn = Some(now);
        }
    }

    /// Counts a request against the rate at once. The returned future runs it under a time-out, and
    /// records whether it was throttled.
    pub(crate) fn send<T, F: Future<Output = Result<T>>>(
        &self,
        demand: Demand,
        request: F,
    ) -> impl Future<Output = Result<T>> + use<T, F> {
        self.send_for(None, demand, request)
    }

    /// Like [`Self::send`], for a request about one `entity`. A "busy" reply is then put down to
    /// that entity, and not to the endpoint.
    pub(crate) fn send_for<T, F: Future<Output = Result<T>>>(
        &self,
        entity: Option<Fingerprint>,
        demand: Demand,
        request: F,
    ) -> impl Future<Output = Result<T>> + use<T, F> {
        self.count(demand);
        let scheduler = self.scheduler.clone();
        async move {
            let reply = AssertUnwindSafe(timeout(timeouts::REQUEST, request)).catch_unwind().await;
            let lost = "the read did not end; if this lasts, check the scaler's log and egress";
            let reply = match reply {
                Ok(Ok(reply)) => reply,
                // The request timed out or panicked.
                Ok(Err(_)) | Err(_) => Err(ErrorKind::Unavailable.error(lost)),
            };
            if !reply.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unavailable) {
                scheduler.concurrency.record_reply();
            }
            let throttle = &mut scheduler.state.lock().throttle;
            match &reply {
                Err(error) => throttle.record_failure(error, entity, Instant::now()),
                Ok(_) => {
                    if throttle.record_success() {
                        scheduler.changed.notify_one();
                    }
                }
            }
            reply
        }
    }
}
