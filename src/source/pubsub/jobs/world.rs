//! A ScaledJob on a paused clock: the real source, between a late Monitoring and KEDA's arithmetic.

use std::{
    collections::VecDeque,
    ops::Range,
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::{
    base::{ErrorKind, Result},
    keda::JobTimes,
    source::{
        JobHistory, Method, Source,
        pubsub::{
            PubSubSource,
            monitoring::{BatchReply, Monitoring, Query, Series, SeriesSet},
            wake::tests::Topic,
        },
    },
    trigger::JobScaling,
};

/// A subscription is this old when its first message may come.
const WARM_UP: u64 = 600;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Strategy {
    Default,
    /// With half of the running Jobs subtracted.
    Custom,
    Accurate,
    Eager,
}

/// Times are seconds from the start.
#[derive(Clone, Debug)]
pub(super) struct Scenario {
    /// When each message is published.
    pub(super) arrivals: Vec<u64>,
    pub(super) keys: Vec<(&'static str, &'static str)>,
    pub(super) strategy: Strategy,
    pub(super) polling_interval: u64,
    pub(super) max_jobs: u64,
    pub(super) pending: u64,
    pub(super) work: u64,
    /// Whether a Job acknowledges its message before it works, and not after.
    pub(super) acks_first: bool,
    /// The share of Jobs that fail, whose messages are delivered again.
    pub(super) failing: f64,
    pub(super) monitoring_delay: u64,
    /// From then Monitoring shows no newer point.
    pub(super) frozen_at: Option<u64>,
    /// The scaler then forgets everything, and KEDA has deleted the finished Jobs.
    pub(super) restarts: Vec<u64>,
    pub(super) watch_down: Range<u64>,
    /// Whether Monitoring says that a region is missing from its replies.
    pub(super) is_partial: bool,
}

impl Default for Scenario {
    fn default() -> Self {
        Self {
            arrivals: Vec::new(),
            keys: vec![("value", "1")],
            strategy: Strategy::Default,
            polling_interval: 30,
            max_jobs: 100,
            pending: 1,
            work: 29,
            acks_first: false,
            failing: 0.0,
            monitoring_delay: 120,
            frozen_at: None,
            restarts: Vec::new(),
            watch_down: 0..0,
            is_partial: false,
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct JobTally {
    pub(super) jobs: usize,
    pub(super) needless: usize,
    /// For each message that a Job has finished, the time until that Job was created. Sorted.
    pub(super) waits: Vec<u64>,
    pub(super) last_done_at: u64,
    /// The most by which a value was above Monitoring's.
    pub(super) excess: f64,
    /// How many polls were told 0.
    pub(super) zeros: usize,
}

struct PlayedJob {
    created: u64,
    /// Its message's publish time, once it runs and if it has found one.
    message: Option<u64>,
    fails: bool,
    ended: Option<u64>,
}

#[derive(Default)]
struct WorldState {
    time: u64,
    waiting: VecDeque<u64>,
    /// Those that are unfinished.
    jobs: Vec<PlayedJob>,
    ended: Vec<PlayedJob>,
    points: Vec<(u64, f64)>,
    tally: JobTally,
}

pub(super) struct JobWorld {
    scenario: Scenario,
    pub(super) topic: Arc<Topic>,
    start: SystemTime,
    state: Mutex<WorldState>,
}

impl Scenario {
    pub(super) fn with(mut self, key: &'static str, value: &'static str) -> Self {
        self.keys.retain(|(other, _)| *other != key);
        self.keys.push((key, value));
        self
    }

    /// Runs until ten minutes after the last message is done, or for six hours.
    pub(super) async fn run(&self) -> JobTally {
        fastrand::seed(1);
        let world = JobWorld::new(self.clone());
        let (start, mut source) = (Instant::now(), world.source());
        for time in 0..6 * 3600 {
            sleep_until(start + Duration::from_secs(time)).await;
            world.step(time);
            if self.restarts.contains(&time) {
                drop(source);
                world.state.lock().ended.clear();
                tokio::time::sleep(Duration::from_millis(10)).await;
                source = world.source();
            }
            if time % self.polling_interval == 0 {
                world.poll(&source).await;
            }
            let tally = &world.state.lock().tally;
            if tally.waits.len() == self.arrivals.len() && time > tally.last_done_at + 600 {
                break;
            }
        }
        let mut tally = world.state.lock().tally.clone();
        tally.waits.sort_unstable();
        tally
    }

    /// The Jobs that KEDA creates for a value, beside so many unfinished and pending ones.
    fn to_create(&self, value: f64, target: Option<f64>, unfinished: i64, pending: i64) -> i64 {
        let own = self.keys.iter().find(|(key, _)| *key == "value");
        let target = target.unwrap_or(own.unwrap().1.parse().unwrap());
        let most = self.max_jobs.cast_signed();
        let wanted = ((value / target).ceil() as i64).min(most);
        let allowed = match self.strategy {
            Strategy::Default => wanted - unfinished,
            Strategy::Custom => (wanted - unfinished / 2).min(most),
            Strategy::Accurate if wanted + unfinished - pending > most => most - unfinished,
            Strategy::Accurate => wanted - pending,
            Strategy::Eager => return wanted.min(most - unfinished - pending),
        };
        allowed.min(value.ceil() as i64)
    }
}

impl JobWorld {
    pub(super) fn new(mut scenario: Scenario) -> Arc<Self> {
        scenario.arrivals.sort_unstable();
        let topic = Topic::retaining();
        Arc::new(Self { scenario, start: topic.now(), topic, state: Mutex::default() })
    }

    pub(super) fn source(self: &Arc<Self>) -> Arc<PubSubSource> {
        let scaling = JobScaling {
            polling_interval: Duration::from_secs(self.scenario.polling_interval),
            has_other_triggers: false,
            is_accurate: self.scenario.strategy == Strategy::Accurate,
        };
        self.topic.source(&self.scenario.keys, self.clone(), Some((scaling, self.clone()))).unwrap()
    }

    fn step(&self, time: u64) {
        let (scenario, state) = (&self.scenario, &mut *self.state.lock());
        state.time = time;
        if time.is_multiple_of(60) && scenario.frozen_at.is_none_or(|at| time <= at) {
            let in_hand =
                state.jobs.iter().filter(|job| job.message.is_some() && !scenario.acks_first);
            let in_hand = in_hand.count();
            state.points.push((time, (state.waiting.len() + in_hand) as f64));
        }
        let until = |end| scenario.arrivals.partition_point(|at| *at < end);
        let published = until(time + 1) - until(time);
        state.waiting.extend(std::iter::repeat_n(time, published));
        if published > 0 {
            self.topic.publish_many(published, 1);
        }

        for job in &mut state.jobs {
            let begins = job.created + scenario.pending;
            if time == begins {
                job.message = state.waiting.pop_front();
                job.ended = job.message.is_none().then_some(time);
                state.tally.needless += usize::from(job.message.is_none());
            } else if let Some(message) = job.message.filter(|_| time == begins + scenario.work) {
                job.ended = Some(time);
                if job.fails && !scenario.acks_first {
                    state.waiting.push_front(message);
                } else {
                    state.tally.waits.push(job.created.saturating_sub(message));
                    state.tally.last_done_at = time;
                }
            }
        }
        state.ended.extend(state.jobs.extract_if(.., |job| job.ended.is_some()));
    }

    async fn poll(&self, source: &PubSubSource) {
        let target = source.job_target(Instant::now() + Duration::from_secs(1)).await;
        let read = |method| source.read(method, Instant::now() + Duration::from_secs(7));
        let (Ok(metric), Ok(activity)) =
            (read(Method::GetMetrics).await, read(Method::IsActive).await)
        else {
            return;
        };
        let (scenario, state) = (&self.scenario, &mut *self.state.lock());
        let (time, value) = (state.time, metric.reading.value);
        let excess = value - metric.parts.get("monitoring").unwrap_or(value);
        state.tally.zeros += usize::from(value == 0.0);
        state.tally.excess = state.tally.excess.max(excess);

        let pending = state.jobs.iter().filter(|job| job.message.is_none());
        let [unfinished, pending] =
            [state.jobs.len(), pending.count()].map(|it| it.try_into().unwrap());
        let count = if activity.active {
            scenario.to_create(value, target, unfinished, pending)
        } else {
            0
        };
        for _ in 0..count {
            state.tally.jobs += 1;
            let fails = fastrand::f64() < scenario.failing;
            state.jobs.push(PlayedJob { created: time, message: None, fails, ended: None });
        }
    }
}

#[async_trait::async_trait]
impl Monitoring for JobWorld {
    async fn list_series(&self, query: &Query, _: &[Arc<str>]) -> Result<BatchReply> {
        let state = self.state.lock();
        let start = self.start.duration_since(UNIX_EPOCH).unwrap().as_secs();
        let idle = (1..=WARM_UP / 60).map(|minutes| (start - 60 * minutes, 0.0));
        let points =
            idle.chain(state.points.iter().map(|(time, backlog)| (start + time, *backlog)));
        let now = start + state.time;
        let shown = now - query.horizon.as_secs()..=now - self.scenario.monitoring_delay;
        let points = points.filter(|(time, _)| shown.contains(time));
        let series = Series::of_points(true, points.map(|(time, backlog)| (time as f64, backlog)));
        Ok(vec![Ok(SeriesSet {
            series: series.into_iter().collect(),
            is_partial: self.scenario.is_partial,
            ..SeriesSet::default()
        })])
    }
}

#[async_trait::async_trait]
impl JobHistory for JobWorld {
    async fn follow(&self) {}

    fn is_available(&self) -> bool {
        !self.scenario.watch_down.contains(&self.state.lock().time)
    }

    fn runs(&self) -> Result<Vec<JobTimes>> {
        if !self.is_available() {
            return Err(ErrorKind::Unavailable.error("the watch is down"));
        }
        let state = self.state.lock();
        let at = |time| self.start + Duration::from_secs(time);
        let recent =
            state.ended.iter().rev().take_while(|job| job.ended >= state.time.checked_sub(900));
        let runs = state.jobs.iter().chain(recent.filter(|job| !job.fails)).map(|job| {
            let begins = job.created + self.scenario.pending;
            JobTimes {
                began: (begins <= state.time).then(|| at(begins)),
                succeeded: job.ended.map(at),
            }
        });
        Ok(runs.collect())
    }
}
