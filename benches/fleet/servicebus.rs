//! Fleets of Service Bus triggers: requests, time to wake, memory and CPU.
//!
//! In `broken-neighbours` the healthy queues are not polled after the warm-up, so only their streams can
//! wake them. In `flaky` a second reader polls a namespace with the same seeded faults. When KEDA's
//! programs are named, the small fleets take the real built-in as their baseline, and the output says so.

use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::{
    direct::DirectReader,
    fleets::{Deployed, Each, Fleet, Member},
    keda::{Load, POLLING_INTERVAL, State, WARM_UP},
    measure::{Baseline, Figure, cpu_time, peak_memory, spread},
    support::{Clouds, KedaCluster, sim::ServiceBus},
    under_keda,
};

const WINDOW: Duration = Duration::from_mins(1);
/// At most this many idle triggers get a message, each at a random time in the window.
const WAKES: usize = 200;
/// A wake that has not come by then counts as this long, which is past every target.
const NEVER: Duration = Duration::from_secs(45);
/// Real KEDA, the HPA and the API server keep up with this many objects on two cores.
const MOST_FOR_KEDA: usize = 500;
const REFRESH_SECONDS: f64 = 2.0;

#[derive(Clone, Copy)]
pub(crate) struct Scenario {
    pub(crate) fleet: Fleet,
    most_requests: Option<f64>,
    /// `None` is the time to the next poll.
    most_median: Option<f64>,
    /// The same plus one refresh, since a poll may be answered by a reading from just before the message.
    most_worst: Option<f64>,
    most_memory: Option<f64>,
    most_cpu: Option<f64>,
}

/// What the scaler and its baselines are compared on.
#[derive(Clone, Copy)]
pub(crate) struct Outcome {
    pub(crate) requests_a_second: f64,
    /// The median and the worst, in seconds.
    pub(crate) wake: (f64, f64),
}

impl Scenario {
    pub(crate) const HALF_BUSY: Self = Self {
        most_requests: Some(1.1),
        most_median: Some(1.2),
        most_worst: Some(2.5),
        ..Self::of(Fleet { half_busy: true, ..Fleet::of(200, Each::Queue) })
    };
    pub(crate) const THOUSAND: Self = Self {
        most_requests: Some(6.0),
        most_median: Some(1.5),
        most_memory: Some(48.0),
        most_cpu: Some(5.0),
        ..Self::of(Fleet::of(1000, Each::Queue))
    };
    pub(crate) const TEN_THOUSAND: Self = Self {
        most_median: Some(1.5),
        most_memory: Some(100.0),
        most_cpu: Some(20.0),
        ..Self::of(Fleet { namespaces: 10, ..Fleet::of(10_000, Each::Queue) })
    };
    pub(crate) const OWN_KEYS: Self =
        Self { most_requests: Some(10.5), ..Self::of(Fleet::of(200, Each::Key)) };
    pub(crate) const TOPICS: Self = Self {
        most_requests: Some(10.5),
        most_median: Some(2.5),
        ..Self::of(Fleet::of(200, Each::Topic))
    };
    pub(crate) const BROKEN_NEIGHBOURS: Self = Self {
        most_median: Some(3.0),
        ..Self::of(Fleet { broken: 400, ..Fleet::of(20, Each::Queue) })
    };
    pub(crate) const FLAKY: Self = Self {
        most_median: Some(3.0),
        ..Self::of(Fleet { flaky: true, ..Fleet::of(1000, Each::Queue) })
    };

    const fn of(fleet: Fleet) -> Self {
        Self {
            fleet,
            most_requests: None,
            most_median: None,
            most_worst: None,
            most_memory: None,
            most_cpu: None,
        }
    }

    pub(crate) async fn run(self) -> Vec<Figure> {
        let clouds = Clouds::start().await;
        let deployed = self.fleet.deploy(&clouds, ServiceBus::connection_of).await;
        let scaler = clouds.launch().serve().await;
        let mut load = Load::start(&scaler, deployed.triggers()).await;
        let direct = match self.fleet.flaky {
            true => Some(DirectReader::start(
                self.fleet.deploy(&clouds, ServiceBus::connection_of).await,
            )),
            false => None,
        };
        sleep(WARM_UP).await;
        // A poll of one healthy queue can fetch a page with the others, and so hide that broken
        // neighbours have left the streams no requests.
        let unpolled = if self.fleet.broken > 0 { self.fleet.size } else { 0 };
        (0..unpolled).for_each(|trigger| load.stop_polling(trigger));

        let mut streams: Vec<_> = load.streams.drain(..).map(Some).collect();
        let messages = messages(&deployed, WINDOW);
        let next_polls = messages.iter().map(|(member, at)| load.until_next_poll(*member, *at));
        let next_polls = spread(next_polls.collect());
        let mut woken: Vec<_> =
            messages.iter().map(|(member, _)| streams[*member].take().unwrap()).collect();
        let wakes = messages.iter().zip(&mut woken).map(|((member, at), stream)| {
            let pushed = async { assert_eq!(stream.next().await, Some(true)) };
            time_to_wake(&deployed, &deployed.members[*member], *at, pushed)
        });
        let before = (deployed.requests(), load.polls().all, cpu_time(&scaler));
        let (wakes, after) = tokio::join!(join_all(wakes), async {
            sleep(WINDOW).await;
            (deployed.requests(), load.polls().all, cpu_time(&scaler))
        });

        let per_second = |count: usize| count as f64 / WINDOW.as_secs_f64();
        let own =
            Outcome { requests_a_second: per_second(after.0 - before.0), wake: spread(wakes) };
        let left_out = unpolled as f64 / POLLING_INTERVAL.as_secs_f64();
        let polling = Outcome {
            requests_a_second: per_second(after.1 - before.1) + left_out,
            wake: next_polls,
        };
        let failed = Figure::new("failed polls", load.polls().failed as f64);
        let rest = [
            match direct.map(|direct| direct.failed_polls() as f64) {
                Some(direct) => failed.at_most(direct).baseline(Baseline::DirectReader, direct),
                None => failed.at_most(0.0),
            },
            Figure::new("peak memory (MiB)", peak_memory(&scaler)).at_most(self.most_memory),
            Figure::new("CPU (% of a core)", 100.0 * (after.2 - before.2) / WINDOW.as_secs_f64())
                .at_most(self.most_cpu),
        ];
        // KEDA is to have the machine to itself.
        drop((load, scaler));
        self.compare(own, polling).await.into_iter().chain(rest).collect()
    }

    async fn compare(self, own: Outcome, polling: Outcome) -> [Figure; 3] {
        let fits = self.fleet.size + self.fleet.broken <= MOST_FOR_KEDA;
        let (kind, baseline) = match fits && KedaCluster::is_configured() {
            true => (Baseline::BuiltIn, under_keda::run(self.fleet, false).await),
            false => (Baseline::WorkedOut, polling),
        };
        [
            Figure::new("requests a second", own.requests_a_second)
                .at_most(self.most_requests)
                .baseline(kind, baseline.requests_a_second),
            Figure::new("message to push, median (s)", own.wake.0)
                .at_most(self.most_median.unwrap_or(polling.wake.0))
                .baseline(kind, baseline.wake.0),
            Figure::new("message to push, worst (s)", own.wake.1)
                .at_most(self.most_worst.unwrap_or(polling.wake.1 + REFRESH_SECONDS))
                .baseline(kind, baseline.wake.1),
        ]
    }
}

/// Which idle members get a message, and when, in a window that starts now.
pub(crate) fn messages(deployed: &Deployed, window: Duration) -> Vec<(usize, Instant)> {
    let (mut rng, start) = (fastrand::Rng::with_seed(2), Instant::now());
    let mut members: Vec<_> = (0..deployed.members.len()).collect();
    rng.shuffle(&mut members);
    let idle = members.into_iter().filter(|member| deployed.members[*member].state == State::Idle);
    idle.take(WAKES).map(|member| (member, start + window.mul_f64(rng.f64()))).collect()
}

/// Sends a message `at` that time, and takes it away once its workload is `woken`.
pub(crate) async fn time_to_wake(
    deployed: &Deployed,
    member: &Member,
    at: Instant,
    woken: impl Future<Output = ()>,
) -> Duration {
    sleep_until(at).await;
    deployed.bus(member).set(&member.path, 1);
    let sent = Instant::now();
    let time = timeout(NEVER, woken).await.map_or(NEVER, |()| sent.elapsed());
    deployed.bus(member).set(&member.path, 0);
    time
}
