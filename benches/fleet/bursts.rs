//! `wakeCount` on Google's emulator, with Monitoring at 0.
//!
//! The emulator ignores the scaler's limit on outstanding messages, and sends a batch.

use std::time::Duration;

use futures::future::join_all;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{
    measure::{Figure, cpu_time, peak_memory, spread},
    pubsub::prepare,
    support::{Clouds, Emulator, Pushes, Scaler, Trigger, eventually},
};

/// A kilobyte, in base64.
fn payload() -> String {
    "AAAA".repeat(1000 / 3)
}

/// Opens each trigger's stream, and waits until all are counted and have a reading.
async fn listen(scaler: &Scaler, triggers: &[Trigger]) -> Vec<Pushes> {
    let streams = join_all(triggers.iter().map(async |trigger| {
        let stream = scaler.stream(trigger).await.unwrap();
        scaler.reaches(trigger, 0.0).await;
        stream
    }));
    let (streams, all) = (streams.await, triggers.len() as f64);
    eventually("counting", async || scaler.gauge("counting_wake_listeners").await == all).await;
    sleep(Duration::from_secs(2)).await;
    streams
}

/// Twenty topics, one after another, each get 1,000 messages in one request.
pub(crate) async fn latency() -> Vec<Figure> {
    let (clouds, emulator) = (Clouds::start().await, Emulator::start().await);
    let scaler = emulator.attach(clouds.launch()).serve().await;
    let (mut triggers, mut times) = (Vec::new(), Vec::new());
    for number in 0..20 {
        let trigger = prepare(&clouds, &emulator, &format!("topic-{number}")).await;
        triggers.push(trigger.with("wakeCount", "10000"));
    }
    let _streams = listen(&scaler, &triggers).await;
    for trigger in &triggers {
        let start = Instant::now();
        emulator.publish_many(&trigger.name, &payload(), 1000).await;
        scaler.reaches(trigger, 1000.0).await;
        times.push(start.elapsed());
    }
    let (median, worst) = spread(times);
    vec![
        Figure::new("publish to a value of 1,000, median (s)", median),
        Figure::new("publish to a value of 1,000, worst (s)", worst).at_most(2.0),
    ]
}

/// A hundred wake subscriptions on one topic, so that each has the same burst at the same moment.
pub(crate) async fn memory() -> Vec<Figure> {
    const LISTENERS: usize = 100;
    const BURST: usize = 5000;
    let (clouds, emulator) = (Clouds::start().await, Emulator::start().await);
    let scaler = emulator.attach(clouds.launch()).serve().await;
    emulator.create_topic("events").await;
    emulator.subscribe("orders", "events", json!({})).await;
    clouds.google.set("orders", 0);
    let mut triggers = Vec::new();
    for number in 0..LISTENERS {
        let name = format!("wake-{number}");
        emulator.subscribe_to_wake(&name, "events").await;
        let keys = [("wakeSubscription", &*name), ("wakeCount", "10000")];
        triggers.push(clouds.subscription("orders").of("shop", &name).and(&keys));
    }
    let _streams = listen(&scaler, &triggers).await;
    let (idle, cpu, start) = (peak_memory(&scaler), cpu_time(&scaler), Instant::now());

    emulator.publish_many("events", &payload(), BURST).await;
    let mut sized = 0;
    while sized < LISTENERS && start.elapsed() < Duration::from_mins(2) {
        sleep(Duration::from_millis(250)).await;
        let all = scaler.triggers().await;
        sized = all.iter().filter(|trigger| trigger["value"] == BURST as f64).count();
    }
    vec![
        Figure::new("triggers whose value is the burst", sized as f64).at_least(LISTENERS as f64),
        Figure::new("time to the last of them (s)", start.elapsed().as_secs_f64()),
        Figure::new("messages taken", scaler.gauge("wake_count_messages_total").await),
        Figure::new("CPU time (s)", cpu_time(&scaler) - cpu),
        Figure::new("memory before the burst (MiB)", idle),
        Figure::new("peak memory (MiB)", peak_memory(&scaler)).at_most(128.0),
    ]
}
