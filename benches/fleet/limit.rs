//! The stated limit of triggers and a `status`, against the memory limit that is shipped.
//!
//! The triggers are streamed, in ten Service Bus namespaces. The peaks of the server and of `status` are added up.

use std::time::Duration;

use tokio::time::sleep;

use crate::{
    fleets::{Each, Fleet},
    keda::{Load, State, WARM_UP},
    measure::{Figure, MEMORY_LIMIT, memory, on_large_node, peak_memory, run_measured},
    neighbours::admit,
    support::{
        Clouds, ControlPlane, Launch, Scaler, Trigger, eventually,
        objects::{authentication, from_secret, scaled, secret},
        sim::ServiceBus,
    },
};

const TRIGGERS: usize = 20_000;
const NAMESPACES: usize = 10;

pub(crate) async fn run() -> Vec<Figure> {
    let clouds = Clouds::start().await;
    let fleet = Fleet { namespaces: NAMESPACES, ..Fleet::of(TRIGGERS, Each::Queue) };
    let deployed = fleet.deploy(&clouds, ServiceBus::connection_of).await;
    measure(&on_large_node(clouds.launch()).serve().await, deployed.triggers()).await
}

/// Each trigger has a ScaledObject, and each Service Bus namespace a TriggerAuthentication.
pub(crate) async fn with_kubernetes() -> Vec<Figure> {
    let (clouds, plane) = (Clouds::start().await, ControlPlane::with_keda().await);
    let fleet = Fleet { namespaces: NAMESPACES, ..Fleet::of(TRIGGERS, Each::Queue) };
    let deployed = fleet.deploy(&clouds, ServiceBus::connection_of).await;
    let (mut objects, mut triggers) = (Vec::new(), Vec::new());
    for (nth, (trigger, state)) in deployed.triggers().into_iter().enumerate() {
        let bus = format!("bus-{}", nth % NAMESPACES);
        if nth < NAMESPACES {
            let (path, connection) =
                (format!("default/{bus}"), &trigger.scaler_metadata["connectionFromEnv"]);
            objects.push(secret(&path, &[("connection", connection)]));
            objects.push(authentication(&path, &from_secret(&bus, &["connection"])));
        }
        let trigger = Trigger { namespace: "default".into(), ..trigger }
            .without("connectionFromEnv")
            .with("scalerAddress", "127.0.0.1:9090");
        objects.push(scaled(&trigger, &bus));
        triggers.push((trigger, state));
    }
    plane.api.create_all(objects).await;
    let launch = on_large_node(clouds.launch()).env("KUBECONFIG", admit(&plane).await);
    let scaler = launch.args(&["--kubernetes"]).serve().await;
    scaler.ready().await;
    measure(&scaler, triggers).await
}

/// `kubectl exec` runs `status` in the server's container, so the two share the limit.
async fn measure(scaler: &Scaler, triggers: Vec<(Trigger, State)>) -> Vec<Figure> {
    let (count, idle) = (triggers.len(), memory(scaler));
    let mut load = Load::start(scaler, triggers).await;
    sleep(WARM_UP).await;
    eventually("a poll of each trigger", async || load.polls().all >= count).await;
    let serving = peak_memory(scaler);

    let mut command = 0.0_f64;
    for flags in [&[][..], &["--json"], &["--faults"]] {
        let launch = on_large_node(Launch::default()).args(&["--admin", &scaler.admin]).args(flags);
        let status = run_measured(&launch, "status").await;
        let shown = String::from_utf8(status.output.stdout).unwrap();
        assert!(shown.matches("queue-").count() >= count || shown.contains(&format!("{count} ok")));
        command = command.max(status.peak_memory);
        assert_eq!(scaler.page("/metrics").await.0, 200);
        sleep(Duration::from_secs(2)).await;
    }
    let server = peak_memory(scaler);
    vec![
        Figure::new("peak memory before a status (MiB)", serving),
        Figure::new("of that, for each trigger (KiB)", (serving - idle) * 1024.0 / count as f64),
        Figure::new("peak memory of the server (MiB)", server),
        Figure::new("peak memory of status (MiB)", command),
        Figure::new("both together (MiB)", server + command).at_most(MEMORY_LIMIT),
        Figure::new("failed polls", load.polls().failed as f64).at_most(0.0),
    ]
}
