//! What idle Service Bus ScaledJobs cost when KEDA polls them every 2 seconds.
//!
//! A poll is GetMetrics and IsActive, with no stream. The requests are counted again after some slow replies.

use std::time::Duration;

use tokio::{
    task::JoinSet,
    time::{Instant, interval_at, sleep},
};

use crate::{
    keda::WARM_UP,
    measure::{Baseline, Figure},
    support::Clouds,
};

const SCALED_JOBS: u32 = 200;
const POLLING_INTERVAL: Duration = Duration::from_secs(2);
const WINDOW: Duration = Duration::from_mins(1);

pub(crate) async fn run() -> Vec<Figure> {
    let clouds = Clouds::start().await;
    let scaler = clouds.launch().serve().await;
    let (mut rng, mut loops) = (fastrand::Rng::with_seed(1), JoinSet::new());
    let names: Vec<_> = (0..SCALED_JOBS).map(|number| format!("queue-{number}")).collect();
    for name in &names {
        clouds.bus.set(name, 0);
    }
    for name in &names {
        let keys = [("messageCount", "1"), ("maxStale", "0s")];
        let (keda, trigger) = (scaler.clone(), clouds.queue(name).of("shop", name).and(&keys));
        let first = Instant::now() + POLLING_INTERVAL.mul_f64(rng.f64());
        loops.spawn(async move {
            let mut ticks = interval_at(first, POLLING_INTERVAL);
            while let (Ok(0.0), Ok(false)) =
                (keda.value(&trigger).await, keda.active(&trigger).await)
            {
                ticks.tick().await;
            }
        });
    }
    let counts = async || {
        let polls = scaler.gauge(r#"calls_total{method="GetMetrics""#).await;
        (clouds.bus.wire.count("") as f64, polls)
    };
    let requests = async |name| {
        sleep(WARM_UP).await;
        let before = counts().await;
        sleep(WINDOW).await;
        let (after, seconds) = (counts().await, WINDOW.as_secs_f64());
        Figure::new(name, (after.0 - before.0) / seconds)
            .at_most(1.5)
            .baseline(Baseline::WorkedOut, (after.1 - before.1) / seconds)
    };
    let calm = requests("requests a second").await;
    clouds.bus.wire.delay("", Duration::from_millis(1200));
    sleep(Duration::from_secs(5)).await;
    clouds.bus.wire.heal();
    let recovered = requests("the same, after five seconds of slow replies").await;
    let ended = std::iter::from_fn(|| loops.try_join_next()).count();
    vec![
        calm,
        recovered,
        Figure::new("ScaledJobs with a failed or wrong poll", ended as f64).at_most(0.0),
    ]
}
