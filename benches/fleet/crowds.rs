//! Thousands of triggers on a namespace that stalls, or that is slow at a cold start.
//!
//! The scaler has the threads and arenas that it would have on 16 cores.

use std::{fs, time::Duration};

use futures::{StreamExt, future::join_all, stream};
use tokio::time::{Instant, sleep};

use crate::{
    fleets::{Each, Fleet},
    keda::{Load, WARM_UP},
    measure::{Baseline, Figure, on_large_node, peak_memory, spread},
    support::{Clouds, Network, Scaler, Trigger, sim::ServiceBus},
};

const STALL: Duration = Duration::from_mins(2);
/// Longer than the refresh, so that each of the healthy trigger's calls makes a request.
const HEALTHY_INTERVAL: Duration = Duration::from_millis(2_100);

/// New connections stall in the TLS handshake, and open ones go silent.
pub(crate) async fn stall() -> Vec<Figure> {
    let clouds = Clouds::start().await;
    let deployed =
        Fleet::of(5_000, Each::Queue).deploy(&clouds, ServiceBus::tls_connection_of).await;
    let (bus, mut triggers) = (deployed.bus(&deployed.members[0]), deployed.triggers());
    let port = bus.tls_address().rsplit_once(':').unwrap().1.to_owned();
    let network = Network::start(port.parse().unwrap()).await;
    for (trigger, _) in &mut triggers {
        let connection = trigger.scaler_metadata.get_mut("connectionFromEnv").unwrap();
        *connection = connection.replace(&format!(":{port}/"), &format!(":{}/", network.port));
    }
    clouds.bus.set("healthy", 1);
    let (scaler, healthy) = (on_large_node(clouds.launch()).serve().await, clouds.queue("healthy"));
    let _load = Load::start(&scaler, triggers.clone()).await;
    let undisturbed = call_times(&scaler, &healthy, WARM_UP).await;

    network.stall();
    let mut files = 0;
    let count_files = async {
        loop {
            files = files.max(fs::read_dir(format!("/proc/{}/fd", scaler.pid())).unwrap().count());
            sleep(Duration::from_millis(100)).await;
        }
    };
    let meanwhile = tokio::select! {
        times = call_times(&scaler, &healthy, STALL) => times,
        never = count_files => never,
    };
    for member in &deployed.members {
        bus.set(&member.path, 7);
    }
    network.mend();
    let returned = Instant::now();
    let answers = stream::iter(&triggers).map(|(trigger, _)| scaler.reaches(trigger, 7.0));
    answers.buffer_unordered(100).count().await;
    let ((median, worst), (usual, _)) = (spread(meanwhile), spread(undisturbed));
    vec![
        Figure::new("time until all answer again (s)", returned.elapsed().as_secs_f64())
            .at_most(10.0),
        Figure::new("peak memory (MiB)", peak_memory(&scaler)).at_most(96.0),
        Figure::new("most open files", files as f64).at_most(400.0),
        Figure::new("a healthy namespace's call, median (ms)", median * 1e3)
            .at_most(usual * 1e3 + 5.0)
            .baseline(Baseline::Undisturbed, usual * 1e3),
        Figure::new("worst (ms)", worst * 1e3),
    ]
}

async fn call_times(scaler: &Scaler, trigger: &Trigger, period: Duration) -> Vec<Duration> {
    let (end, mut times) = (Instant::now() + period, Vec::new());
    while Instant::now() < end {
        let start = Instant::now();
        assert_eq!(scaler.value(trigger).await.unwrap(), 1.0);
        times.push(start.elapsed());
        sleep(HEALTHY_INTERVAL).await;
    }
    times
}

pub(crate) async fn slow_start() -> Vec<Figure> {
    let clouds = Clouds::start().await;
    let deployed =
        Fleet::of(3_000, Each::Queue).deploy(&clouds, ServiceBus::tls_connection_of).await;
    let wire = &deployed.bus(&deployed.members[0]).wire;
    wire.delay("", Duration::from_millis(2_500));
    let (scaler, start) = (on_large_node(clouds.launch()).serve().await, Instant::now());
    let answers =
        join_all(deployed.members.iter().map(|member| scaler.value(&member.trigger))).await;
    let seconds = start.elapsed().as_secs_f64();
    // Requests that were queued would be sent by now.
    sleep(Duration::from_secs(5)).await;
    vec![
        Figure::new("refused calls", answers.iter().filter(|it| it.is_err()).count() as f64)
            .at_most(0.0),
        Figure::new("requests", deployed.requests() as f64).at_most(600.0),
        Figure::new("connections", wire.connections() as f64).at_most(256.0),
        Figure::new("time to the last answer (s)", seconds),
        Figure::new("peak memory (MiB)", peak_memory(&scaler)),
    ]
}
