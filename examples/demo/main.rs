//! Runs the real server on simulated clouds: `cargo run --example demo`.

mod cluster;
mod jobs;
#[path = "../../tests/support/mod.rs"]
mod support;

use std::{error::Error, io::IsTerminal, process::ExitCode, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;
use tokio::time::{Instant, sleep};

use self::{
    cluster::Cluster,
    support::{
        Clouds, Scaler, Trigger,
        objects::{bus, object, scaled},
        sim::{Google, Role, Series, ServiceBus},
    },
};

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

/// Past the scaler's default `--refresh`, so that the next poll reads anew.
const REFRESH: Duration = Duration::from_millis(2_100);

fn main() -> Outcome<ExitCode> {
    // With arguments it is the real program, which the demo starts as `serve` and as `status`.
    if std::env::args().len() > 1 {
        return Ok(queue_scaler::main());
    }
    tokio::runtime::Runtime::new()?.block_on(run())?;
    Ok(ExitCode::SUCCESS)
}

async fn run() -> Outcome {
    let demo = Demo::start().await?;
    let address = &demo.scaler.grpc;
    println!("The real queue-scaler is serving on {address}.");
    println!("Both clouds, Kubernetes and KEDA are SIMULATED, on this machine.");
    let orders = demo.deploy(Demo::queue("orders"));
    wake(&demo, &orders).await?;
    jobs::one_job(&demo).await?;
    steady_replicas(&demo).await?;
    faults(&demo, &orders).await?;
    println!("\n6. `queue-scaler status` shows every trigger, worst first.\n");
    print!("{}", demo.scaler.status(&[]).await);

    let Trigger { namespace, name, scaler_metadata } = orders;
    let named = json!({ "namespace": namespace, "name": name, "scalerMetadata": scaler_metadata });
    let request = json!({ "scaledObjectRef": named });
    println!("\nAsk the server yourself:\n\ngrpcurl -plaintext {address} list");
    println!(
        "grpcurl -plaintext -d '{request}' {address} externalscaler.ExternalScaler/GetMetrics"
    );
    if std::io::stdin().is_terminal() {
        println!("\nIt serves until you press Ctrl-C.");
        tokio::signal::ctrl_c().await?;
    } else {
        println!("\nRun in a terminal, it stays up for those.");
    }
    Ok(())
}

async fn wake(demo: &Demo, orders: &Trigger) -> Outcome {
    println!("\n1. A message wakes a workload without waiting for KEDA's 30-second poll.");
    demo.clouds.bus.set("orders", 0);
    let mut pushes = demo.scaler.stream(orders).await?;
    demo.show("an empty Service Bus queue", orders).await?;
    sleep(Duration::from_secs(1)).await;
    demo.clouds.bus.set("orders", 12);
    let sent = Instant::now();
    pushes.next().await.ok_or("the stream ended")?;
    let delay = sent.elapsed().as_secs_f64();
    println!("   12 messages arrive, and KEDA is told {delay:.1} seconds later");
    demo.show("messageCount: 5", orders).await
}

async fn steady_replicas(demo: &Demo) -> Outcome {
    println!("\n4. On Pub/Sub, 40 messages arrive each second, and a replica finishes 10.");
    let minutes = |value| [200, 260].map(|age| (age, value));
    let acknowledged = Series::delta("subscription/ack_message_count", "emails");
    demo.clouds.google.put(acknowledged.label("delivery_type", "pull").numbers(&minutes(60 * 40)));
    demo.clouds.google.put(Series::backlog("emails").numbers(&minutes(4)));
    let by_backlog = demo.deploy(Demo::pubsub("emails").of("shop", "backlog"));
    demo.show("value: 10, on the backlog", &by_backlog).await?;
    let by_rate = demo.deploy(Demo::pubsub("emails").with("replicaRate", "10"));
    demo.show("replicaRate: 10", &by_rate).await
}

async fn faults(demo: &Demo, orders: &Trigger) -> Outcome {
    println!("\n5. A fault is never a zero, and harms no neighbour.");
    demo.clouds.bus.set("invoices", 8);
    let invoices = demo.deploy(Demo::queue("invoices"));
    demo.scaler.poll(&invoices).await?;
    for failing in ["/invoices", "Resources"] {
        demo.clouds.bus.wire.fail_on(failing, ServiceBus::error(500, "Internal error"));
    }
    demo.clouds.bus.set("orders", 40);
    sleep(REFRESH).await;
    demo.show("HTTP 500, so the last count", &invoices).await?;
    demo.show("its neighbour, which has grown", orders).await?;
    let misspelt = demo.deploy(Demo::queue("refnds").of("shop", "refunds"));
    let error = demo.scaler.poll(&misspelt).await.err().ok_or("the misspelt queue was found")?;
    println!("   a misspelt name: {}", error.message());
    Ok(())
}

struct Demo {
    clouds: Clouds,
    cluster: Cluster,
    scaler: Scaler,
}

impl Demo {
    async fn start() -> Outcome<Self> {
        let (clouds, cluster) = (Clouds::start().await, Cluster::start().await?);
        for role in [Role::MonitoringViewer, Role::PubSubViewer] {
            clouds.google.grant(Google::NODE_ACCOUNT, role);
        }
        let data = json!({ "connection": BASE64_STANDARD.encode(clouds.bus.connection()) });
        cluster.apply(object("v1", "Secret", "shop/bus", json!({ "data": data })));
        let kubeconfig = clouds.file("kubeconfig", cluster.kubeconfig.to_string());
        let launch = clouds.launch().args(&["--kubernetes", "--kubeconfig", &kubeconfig]);
        let launch = launch.args(&["--events=false", "--pubsub-refresh=500ms"]);
        let scaler = launch.args(&["--pubsub-endpoint", &clouds.google.tls_url()]).serve().await;
        Ok(Self { clouds, cluster, scaler })
    }

    fn queue(name: &str) -> Trigger {
        bus(name, &[("queueName", name), ("connectionFromSecret", "bus/connection")])
    }

    fn pubsub(name: &str) -> Trigger {
        let keys = [("subscriptionName", name), ("podIdentity", "gcp")];
        Trigger::new("gcp-pubsub").of("shop", name).and(&keys)
    }

    /// Gives the trigger a ScaledObject.
    fn deploy(&self, trigger: Trigger) -> Trigger {
        self.cluster.apply(scaled(&trigger, ""));
        trigger
    }

    /// Prints what KEDA is told in one poll, and the replicas that follow.
    async fn show(&self, what: &str, trigger: &Trigger) -> Outcome {
        let (value, active) = self.scaler.poll(trigger).await?;
        let target = self.scaler.spec(trigger).await?.target_size_float;
        let replicas = if active { (value / target).ceil() } else { 0.0 };
        println!("   {what:<32} value {value:>3.0}, replicas {replicas:>3}");
        Ok(())
    }
}
