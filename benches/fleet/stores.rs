//! What 1,000 triggers on one stored secret ask of the store.

use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;

use crate::{
    keda::{Load, State},
    measure::{Figure, cpu_time, peak_memory},
    support::{
        Clouds, ControlPlane, Trigger,
        objects::{authentication, scaled},
        sim::{Google, Role},
    },
};

const TRIGGERS: usize = 1000;
/// Long enough to hold the first read and its renewal.
const WINDOW: Duration = Duration::from_mins(6);

pub(crate) async fn run() -> Vec<Figure> {
    let (clouds, plane) = (Clouds::start().await, ControlPlane::with_keda().await);
    clouds.google.put_secret("bus", &clouds.bus.connection());
    clouds.google.grant(Google::NODE_ACCOUNT, Role::SecretAccessor);
    let store = json!({ "podIdentity": { "provider": "gcp" }, "secrets": [{ "parameter": "connection", "id": "bus" }] });
    let mut objects = vec![authentication("default/bus", &json!({ "gcpSecretManager": store }))];
    let mut triggers = Vec::new();
    for name in (0..TRIGGERS).map(|number| format!("queue-{number}")) {
        clouds.bus.set(&name, 0);
        let trigger =
            Trigger::new("azure-servicebus").of("default", &name).with("queueName", &name);
        objects.push(scaled(&trigger, "bus"));
        triggers.push((trigger, State::Idle));
    }
    let list = json!({ "apiVersion": "v1", "kind": "List", "items": objects });
    plane.kubectl(&["create", "-f", "-"], &list.to_string()).await;

    let flags = ["--kubernetes", "--allow-store", &format!("projects/{}", Google::PROJECT)];
    let scaler =
        clouds.launch().env("KUBECONFIG", plane.admin_kubeconfig()).args(&flags).serve().await;
    scaler.ready().await;
    let reads = || clouds.google.wire.count(":access") as f64;
    let (end, five_minutes) = (sleep(WINDOW), sleep(Duration::from_mins(5)));
    let mut load = Load::start(&scaler, triggers).await;
    five_minutes.await;
    let early = reads();
    end.await;
    let polls = load.polls();
    assert!(polls.all > 0 && polls.failed == 0);
    vec![
        Figure::new("reads of the store in the first 5 minutes", early).at_most(1.0),
        Figure::new("reads of the store in 6 minutes", reads()).at_least(2.0).at_most(2.0),
        Figure::new("peak memory (MiB)", peak_memory(&scaler)),
        Figure::new("CPU (% of a core)", 100.0 * cpu_time(&scaler) / WINDOW.as_secs_f64()),
    ]
}
