//! Runs the real server on simulated clouds: `cargo run --example demo`.

#[path = "../tests/support/mod.rs"]
mod support;

use std::{error::Error, io::IsTerminal, process::ExitCode, time::Duration};

use serde_json::json;
use support::{Clouds, Scaler, Trigger, sim::Google};

/// The backlog at each step: the queue's, then the subscription's.
const STEPS: [(u32, u32); 8] =
    [(0, 0), (3, 0), (18, 25), (42, 90), (30, 140), (11, 60), (0, 8), (0, 0)];

fn main() -> Result<ExitCode, Box<dyn Error>> {
    // The server is this same program, started again as `queue-scaler serve` would be.
    if std::env::args().nth(1).as_deref() == Some("serve") {
        return Ok(queue_scaler::main());
    }
    tokio::runtime::Runtime::new()?.block_on(demo())?;
    Ok(ExitCode::SUCCESS)
}

async fn demo() -> Result<(), Box<dyn Error>> {
    let clouds = Clouds::start().await;
    // The Pub/Sub trigger uses the scaler's own identity, to keep a long key out of its grpcurl line.
    clouds.google.grant(Google::NODE_ACCOUNT, support::sim::Role::MonitoringViewer);
    let scaler = clouds.serve().await;
    let queue = clouds.queue("orders").with("messageCount", "5");
    let subscription = Trigger::new("gcp-pubsub").and(&[
        ("subscriptionName", "emails"),
        ("value", "20"),
        ("podIdentity", "gcp"),
    ]);
    let fill = |in_queue: u32, in_subscription: u32| {
        clouds.bus.set("orders", in_queue.into());
        clouds.google.set("emails", in_subscription.into());
    };

    println!(
        "The real queue-scaler is serving on {}. Both clouds are SIMULATED, on this machine.\n",
        scaler.grpc
    );
    println!("{:<36}Pub/Sub subscription \"emails\"", "Service Bus queue \"orders\"");
    println!("{:<36}target 20 a replica", "target 5 a replica");
    println!("{0:<36}{0}", "GetMetrics  IsActive  replicas");
    for (in_queue, in_subscription) in STEPS {
        fill(in_queue, in_subscription);
        tokio::time::sleep(Duration::from_millis(500)).await;
        println!("{:<36}{}", told(&scaler, &queue).await?, told(&scaler, &subscription).await?);
    }

    fill(12, 70);
    println!(
        "\nThe backlogs are now 12 and 70. Ask the server yourself:\n\ngrpcurl -plaintext {} list",
        scaler.grpc
    );
    for (method, request) in [
        ("GetMetrics", json!({ "scaledObjectRef": { "scalerMetadata": queue.scaler_metadata } })),
        ("IsActive", json!({ "scalerMetadata": subscription.scaler_metadata })),
    ] {
        println!(
            "grpcurl -plaintext -d '{request}' {} externalscaler.ExternalScaler/{method}",
            scaler.grpc
        );
    }
    if std::io::stdin().is_terminal() {
        println!("\nIt serves until you press Ctrl-C.");
        tokio::signal::ctrl_c().await?;
    } else {
        println!("\nRun in a terminal, it stays up for those.");
    }
    Ok(())
}

/// What KEDA is told in one poll, and the replicas that follow.
async fn told(scaler: &Scaler, trigger: &Trigger) -> Result<String, tonic::Status> {
    let (value, active) = scaler.poll(trigger).await?;
    let replicas =
        if active { (value / scaler.spec(trigger).await?.target_size_float).ceil() } else { 0.0 };
    Ok(format!("{value:>10}  {active:<8}  {replicas:>8}"))
}
