//! Finding the few faults in a fleet.

use serde_json::{Value, json};

use crate::{
    identity::unlisted,
    support::{
        Clouds, KedaCluster, Trigger, Via, Workload, eventually,
        objects::{bus, entry, secret},
        sim::{Fault, Google, Rule, ServiceBus},
    },
};

fn queue(object: &str, name: &str) -> Trigger {
    bus(object, &[("queueName", name), ("connectionFromSecret", "keys/good")])
}

/// Each with words from its error.
fn broken() -> [(Trigger, &'static str); 12] {
    let with = |object, key, value: &str| queue(object, "q0").with(key, value);
    let pubsub = Trigger::new("gcp-pubsub").of("shop", "no-subscription");
    [
        (queue("no-queue", "typo"), "no such queue"),
        (queue("topic", "events"), "subscriptionName"),
        (queue("no-variable", "%UNSET%"), "UNSET"),
        (queue("bad-regex", "(").with("useRegex", "true"), "queueName"),
        (with("wrong-key", "connectionFromSecret", "keys/wrong"), "refused the credential"),
        (with("no-secret", "connectionFromSecret", "gone/good"), "does not exist"),
        (with("no-key", "connectionFromSecret", "keys/absent"), "absent"),
        (with("bad-host", "connectionFromSecret", "keys/unlisted"), "--allow-host"),
        (with("bad-source", "source", "kafka"), "kafka"),
        (with("bad-target", "messageCount", "many"), "messageCount"),
        (with("both-names", "subscriptionName", "audit"), "subscriptionName"),
        (
            pubsub.and(&[("subscriptionName", "typo"), ("credentialsFromSecret", "keys/google")]),
            "subscription",
        ),
    ]
}

#[tokio::test]
#[ignore = "needs KEDA_OPERATOR, KEDA_ADAPTER, KEDA_CRDS, etcd and Kubernetes"]
async fn of_300_triggers_exactly_the_broken_and_the_stale_are_named_until_mended_or_deleted() {
    let clouds = Clouds::start().await;
    let (cluster, shaky) =
        (KedaCluster::start(&clouds).await, ServiceBus::start(&clouds.entra).await);
    let launch = clouds.launch().env("KUBECONFIG", cluster.plane.admin_kubeconfig());
    let scaler = launch.args(&["--kubernetes"]).serve().await;
    clouds.bus.set("events/Subscriptions/audit", 0);
    shaky.set("q0", 0);
    let keys = [
        ("good", &*clouds.bus.connection()),
        ("wrong", &clouds.bus.connection_of(&Rule::new("revoked"))),
        ("unlisted", &unlisted(&clouds.bus.connection())),
        ("shaky", &shaky.connection()),
        ("google", &Google::key()),
    ];
    let mut objects = vec![secret("shop/keys", &keys)];
    let stale = (0..5).map(|number| {
        let keys = [("connectionFromSecret", "keys/shaky"), ("maxStale", "1h")];
        queue(&format!("stale-{number}"), "q0").and(&keys)
    });
    let alone = |trigger: &Trigger| Workload::new(trigger, Via::Pushes(&scaler));
    for trigger in broken().map(|(trigger, _)| trigger).into_iter().chain(stale) {
        objects.extend(alone(&trigger).scaled_object());
    }
    let good: Vec<_> = (0..283).map(|number| format!("q{number}")).collect();
    for (number, names) in good.chunks(10).enumerate() {
        let entries = names.iter().map(|name| {
            clouds.bus.set(name, 0);
            entry(&queue("", name).with("scalerAddress", &scaler.grpc), "")
        });
        let workload = alone(&queue(&format!("good-{number}"), ""));
        objects.extend(workload.with("triggers", entries.collect::<Value>()).scaled_object());
    }
    cluster.apply(&objects).await;
    eventually("an answer for each", async || {
        let is_known = |it: &&Value| it["value"].is_number() || it["error"].is_string();
        scaler.triggers().await.iter().filter(is_known).count() == 300
    })
    .await;

    shaky.wire.fail(Fault::reply(500, ""));
    let mut expected = broken().map(|(trigger, _)| format!("{} failing", trigger.name)).to_vec();
    expected.sort();
    expected.extend((0..5).map(|number| format!("stale-{number} stale")));
    let lists = async |expected: &[String]| {
        let count =
            async || scaler.gauge("failing_triggers").await + scaler.gauge("stale_triggers").await;
        eventually("the faults", async || count().await == expected.len() as f64).await;
        assert_eq!(scaler.faults().await, expected);
    };
    lists(&expected).await;
    let triggers = scaler.triggers().await;
    assert_eq!(triggers.len(), 300);
    for (trigger, words) in broken() {
        let shown = triggers.iter().find(|it| it["name"] == json!(trigger.name)).unwrap();
        assert!(shown["error"].as_str().unwrap().contains(words), "{shown}");
    }

    clouds.bus.set("typo", 0);
    cluster.apply(&alone(&queue("bad-target", "q0")).scaled_object()[1..]).await;
    cluster.plane.kubectl(&["delete", "-nshop", "scaledobject", "wrong-key", "stale-0"], "").await;
    let left = ["no-queue ", "bad-target ", "wrong-key ", "stale-0 "];
    expected.retain(|fault| !left.iter().any(|name| fault.starts_with(name)));
    lists(&expected).await;
    eventually("the rest", async || scaler.gauge("triggers").await == 298.0).await;
}
