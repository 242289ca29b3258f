//! Session queues beside plain ones, each fleet on a scaler and a namespace of its own.

use std::time::Duration;

use futures::future::join_all;
use tokio::time::sleep;

use crate::{
    keda::{Load, State, WARM_UP},
    measure::{Baseline, Figure, peak_memory},
    support::{Clouds, sim::Stored},
};

const QUEUES: usize = 200;
const WINDOW: Duration = Duration::from_mins(1);

struct Cost {
    requests: f64,
    connections: f64,
    failed: f64,
    memory: f64,
}

pub(crate) async fn run() -> Vec<Figure> {
    let fleets = [State::Idle, State::Busy]
        .map(|state| ["sessionCount", "messageCount"].map(|key| cost(state, key)));
    let costs = join_all(fleets.into_iter().flatten()).await;
    let [idle, plain_idle, busy, plain_busy] = &costs[..] else { unreachable!() };
    vec![
        // Pages fall on either side of the window's edges.
        Figure::new("idle: requests a second", idle.requests)
            .at_most(plain_idle.requests + 0.05)
            .baseline(Baseline::PlainQueues, plain_idle.requests),
        Figure::new("idle: AMQP connections", idle.connections).at_most(0.0),
        Figure::new("busy: requests a second", busy.requests)
            .baseline(Baseline::PlainQueues, plain_busy.requests),
        Figure::new("busy: AMQP connections", busy.connections).at_least(1.0).at_most(1.0),
        Figure::new("busy: peak memory (MiB)", busy.memory)
            .at_most(plain_busy.memory + 16.0)
            .baseline(Baseline::PlainQueues, plain_busy.memory),
        Figure::new("failed polls", costs.iter().map(|cost| cost.failed).sum()).at_most(0.0),
    ]
}

async fn cost(state: State, target: &str) -> Cost {
    let clouds = Clouds::start().await;
    let triggers = (0..QUEUES).map(|number| {
        let name = format!("queue-{number}");
        let messages = (0..if state == State::Busy { 50 } else { 0 })
            .map(|it| Stored::of_session(format!("session-{}", it % 10)));
        clouds.bus.edit(&name, |queue| queue.requires_session = true);
        clouds.bus.store(&name, messages);
        (clouds.queue(&name).of("shop", &name).with(target, "5"), state)
    });
    let scaler = clouds.launch().serve().await;
    let mut load = Load::start(&scaler, triggers.collect()).await;
    sleep(WARM_UP).await;
    let requests = || clouds.bus.wire.count("") + clouds.bus.amqp.count("com.microsoft");
    let before = requests();
    sleep(WINDOW).await;
    Cost {
        requests: (requests() - before) as f64 / WINDOW.as_secs_f64(),
        connections: clouds.bus.amqp.connections() as f64,
        failed: load.polls().failed as f64,
        memory: peak_memory(&scaler),
    }
}
