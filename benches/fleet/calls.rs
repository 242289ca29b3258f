//! GetMetrics on a fresh reading, against the cheapest call that the same server answers.

use std::time::Duration;

use futures::future::join_all;
use tokio::time::Instant;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::{measure::Figure, support::Clouds};

const CALLERS: usize = 32;
/// The two methods take turns, so that a change in the machine's load falls on both.
const TURNS: u32 = 10;
const TURN: Duration = Duration::from_secs(1);

pub(crate) async fn run() -> Vec<Figure> {
    let clouds = Clouds::start().await;
    clouds.bus.set("orders", 7);
    let (scaler, trigger) = (clouds.launch().serve().await, clouds.queue("orders"));
    let (mut metrics, mut health) = (0.0, 0.0);
    for _ in 0..TURNS {
        metrics += rate(async || assert_eq!(scaler.value(&trigger).await.unwrap(), 7.0)).await;
        health += rate(async || {
            let mut client = HealthClient::new(scaler.0.clone());
            client.check(HealthCheckRequest::default()).await.unwrap();
        })
        .await;
    }
    vec![
        Figure::new("GetMetrics calls a second", metrics / f64::from(TURNS)),
        Figure::new("health checks a second", health / f64::from(TURNS)),
        Figure::new("GetMetrics as % of health checks", 100.0 * metrics / health).at_least(60.0),
    ]
}

async fn rate(call: impl AsyncFn()) -> f64 {
    let start = Instant::now();
    let callers = (0..CALLERS).map(async |_| {
        let mut calls = 0.0;
        while start.elapsed() < TURN {
            call().await;
            calls += 1.0;
        }
        calls
    });
    join_all(callers).await.into_iter().sum::<f64>() / start.elapsed().as_secs_f64()
}
