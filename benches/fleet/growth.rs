//! How the CPU time grows with ten times the triggers.
//!
//! Two scalers run side by side. Each idle trigger has its own key, topic or regex.

use tokio::time::sleep;

use crate::{
    fleets::{Each, Fleet},
    keda::{Load, POLLING_INTERVAL, WARM_UP},
    measure::{Figure, cpu_time, peak_memory},
    support::{Clouds, sim::ServiceBus},
};

const SMALL: usize = 300;
const LARGE: usize = 3000;

struct Cost {
    cpu: f64,
    memory: f64,
    polls: usize,
    failed: usize,
}

pub(crate) async fn run(each: Each) -> Vec<Figure> {
    // Side by side, so that a change in the machine's load falls on both.
    let (small, large) = tokio::join!(cost(Fleet::of(SMALL, each)), cost(Fleet::of(LARGE, each)));
    vec![
        Figure::new("CPU with 300 triggers (% of a core)", small.cpu),
        Figure::new("CPU with 3,000 triggers (% of a core)", large.cpu),
        Figure::new("times the CPU", large.cpu / small.cpu).at_most(12.0),
        // A scaler that falls behind, or that fails its polls, would seem cheap.
        Figure::new("polls answered, of 3,000 (%)", 100.0 * large.polls as f64 / LARGE as f64)
            .at_least(95.0),
        Figure::new("failed polls", (small.failed + large.failed) as f64).at_most(0.0),
        Figure::new("peak memory with 3,000 triggers (MiB)", large.memory),
    ]
}

/// Measured for one polling interval, in which each trigger is polled once.
async fn cost(fleet: Fleet) -> Cost {
    let clouds = Clouds::start().await;
    let deployed = fleet.deploy(&clouds, ServiceBus::connection_of).await;
    let scaler = clouds.launch().serve().await;
    let mut load = Load::start(&scaler, deployed.triggers()).await;
    sleep(WARM_UP).await;

    let (cpu, before) = (cpu_time(&scaler), load.polls());
    sleep(POLLING_INTERVAL).await;
    let after = load.polls();
    Cost {
        cpu: 100.0 * (cpu_time(&scaler) - cpu) / POLLING_INTERVAL.as_secs_f64(),
        memory: peak_memory(&scaler),
        polls: after.all - before.all,
        failed: after.failed,
    }
}
