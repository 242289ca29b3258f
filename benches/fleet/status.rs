//! `/triggers` with 10,000 streamed triggers, and what reading it costs KEDA's calls.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::{
    fleets::{Each, Fleet},
    keda::Load,
    measure::{Baseline, Figure, peak_memory, spread},
    support::{Clouds, eventually, sim::ServiceBus},
};

const TRIGGERS: usize = 10_000;
const TURNS: usize = 20;

pub(crate) async fn run() -> Vec<Figure> {
    let clouds = Clouds::start().await;
    let fleet = Fleet { namespaces: 10, ..Fleet::of(TRIGGERS, Each::Queue) };
    let deployed = fleet.deploy(&clouds, ServiceBus::connection_of).await;
    let scaler = clouds.launch().serve().await;
    let mut load = Load::start(&scaler, deployed.triggers()).await;
    eventually("every reading", async || {
        sleep(Duration::from_secs(1)).await;
        scaler.triggers().await.iter().filter(|it| it["value"] == 0.0).count() == TRIGGERS
    })
    .await;

    // It needs no cloud, but takes the same way through the engine.
    let probe = clouds.queue("not a name");
    let calls = async |times: &mut Vec<Duration>| loop {
        let start = Instant::now();
        scaler.value(&probe).await.unwrap_err();
        times.push(start.elapsed());
        sleep(Duration::from_millis(1)).await;
    };
    let (mut pages, mut during, mut between) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..TURNS {
        let start = Instant::now();
        tokio::select! {
            (status, _) = scaler.page("/triggers") => assert_eq!(status, 200),
            () = calls(&mut during) => {}
        }
        pages.push(start.elapsed());
        tokio::select! {
            () = sleep(Duration::from_millis(500)) => {}
            () = calls(&mut between) => {}
        }
    }
    let polls = load.polls();
    assert!(polls.all > 0 && polls.failed == 0);
    let (page, during, between) = (spread(pages), spread(during), spread(between));
    vec![
        Figure::new("/triggers, median (s)", page.0),
        Figure::new("/triggers, worst (s)", page.1).at_most(0.2),
        Figure::new("a call meanwhile, median (ms)", during.0 * 1e3)
            .at_most(between.0 * 1e3 + 2.0)
            .baseline(Baseline::Undisturbed, between.0 * 1e3),
        Figure::new("a call meanwhile, worst (ms)", during.1 * 1e3)
            .baseline(Baseline::Undisturbed, between.1 * 1e3),
        Figure::new("peak memory (MiB)", peak_memory(&scaler)),
    ]
}
