//! Fleets of Service Bus queues: requests, time to wake, memory and CPU.

use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, sleep, sleep_until};

use crate::{
    keda::{Load, POLLING_INTERVAL},
    measure::{Figure, cpu_time, peak_memory, spread},
    support::{
        Clouds,
        sim::{Rule, ServiceBus},
    },
};

const WINDOW: Duration = Duration::from_mins(1);
/// At most this many idle queues get a message, each at a random time in the window.
const WAKES: usize = 200;

#[derive(Clone, Copy)]
pub(crate) struct Fleet {
    namespaces: usize,
    queues: usize,
    half_busy: bool,
    own_keys: bool,
    most_requests: Option<f64>,
    /// `None` is the baseline's.
    most_median: Option<f64>,
    most_worst: Option<f64>,
    most_memory: Option<f64>,
    most_cpu: Option<f64>,
}

impl Fleet {
    pub(crate) const OWN_KEYS: Self = Self {
        namespaces: 1,
        queues: 200,
        half_busy: false,
        own_keys: true,
        most_requests: Some(10.5),
        most_median: None,
        most_worst: None,
        most_memory: None,
        most_cpu: None,
    };
    pub(crate) const HALF_BUSY: Self = Self {
        half_busy: true,
        own_keys: false,
        most_requests: Some(1.3),
        most_median: Some(1.2),
        most_worst: Some(2.5),
        ..Self::OWN_KEYS
    };
    pub(crate) const THOUSAND: Self = Self {
        queues: 1000,
        own_keys: false,
        most_requests: Some(6.0),
        most_median: Some(1.5),
        most_memory: Some(48.0),
        most_cpu: Some(5.0),
        ..Self::OWN_KEYS
    };
    pub(crate) const TEN_THOUSAND: Self = Self {
        namespaces: 10,
        queues: 10_000,
        most_requests: None,
        most_memory: Some(200.0),
        most_cpu: Some(50.0),
        ..Self::THOUSAND
    };

    pub(crate) async fn run(self) -> Vec<Figure> {
        let clouds = Clouds::start().await;
        let namespaces =
            join_all((0..self.namespaces).map(|_| ServiceBus::start(&clouds.entra))).await;
        let locate =
            |queue: usize| (&namespaces[queue % self.namespaces], format!("queue-{queue}"));
        let is_busy = |queue: usize| self.half_busy && queue % 2 == 1;
        let triggers = (0..self.queues).map(|queue| {
            let (namespace, name) = locate(queue);
            namespace.set(&name, if is_busy(queue) { 50 } else { 0 });
            let connection = if self.own_keys {
                namespace.add_rule(Rule::new(&name).on(&name))
            } else {
                namespace.connection()
            };
            (
                clouds.queue(&name).of("shop", &name).with("connectionFromEnv", connection),
                is_busy(queue),
            )
        });
        let triggers = triggers.collect();
        let scaler = clouds.launch().serve().await;
        let mut load = Load::start(&scaler, triggers).await;
        sleep(POLLING_INTERVAL + Duration::from_secs(5)).await;

        let mut rng = fastrand::Rng::with_seed(2);
        let mut streams: Vec<_> =
            std::mem::take(&mut load.streams).into_iter().enumerate().collect();
        rng.shuffle(&mut streams);
        let requests =
            || namespaces.iter().map(|namespace| namespace.wire.count("")).sum::<usize>();
        let (start, before) = (Instant::now(), (requests(), load.polls(), cpu_time(&scaler)));
        let idle = streams.iter_mut().filter(|(queue, _)| !is_busy(*queue)).take(WAKES);
        let wakes = idle.map(|(queue, stream)| {
            let (at, (namespace, name)) = (start + WINDOW.mul_f64(rng.f64()), locate(*queue));
            let baseline = load.until_next_poll(*queue, at);
            async move {
                sleep_until(at).await;
                namespace.set(&name, 1);
                let sent = Instant::now();
                assert_eq!(stream.next().await, Some(true));
                namespace.set(&name, 0);
                (sent.elapsed(), baseline)
            }
        });
        let (wakes, after) = tokio::join!(join_all(wakes.collect::<Vec<_>>()), async {
            sleep_until(start + WINDOW).await;
            (requests(), load.polls(), cpu_time(&scaler))
        });

        let (own, baseline) = wakes.into_iter().unzip();
        let ((median, worst), baseline) = (spread(own), spread(baseline));
        let per_second = |count: usize| count as f64 / WINDOW.as_secs_f64();
        vec![
            Figure::new("requests a second", per_second(after.0 - before.0))
                .at_most(self.most_requests)
                .baseline(per_second(after.1 - before.1)),
            Figure::new("message to push, median (s)", median)
                .at_most(self.most_median.unwrap_or(baseline.0))
                .baseline(baseline.0),
            Figure::new("message to push, worst (s)", worst)
                .at_most(self.most_worst.unwrap_or(baseline.1))
                .baseline(baseline.1),
            Figure::new("peak memory (MiB)", peak_memory(&scaler)).at_most(self.most_memory),
            Figure::new("CPU (% of a core)", 100.0 * (after.2 - before.2) / WINDOW.as_secs_f64())
                .at_most(self.most_cpu),
        ]
    }
}
