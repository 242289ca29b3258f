//! What the three keys count, and what that costs.

use serde_json::Value;
use tonic::Code;

use super::{Observed, one_in_each_session, plain};
use crate::support::{
    Cases, Clouds, assert_fails, eventually,
    sim::{MessageState, Stored},
};

#[tokio::test]
async fn sessions_are_counted_and_never_more_than_the_messages() {
    let (cloud, mut cases) = (Observed::start().await, Cases::default());
    let subscription = "events/Subscriptions/audit";
    cloud.bus.store("one", vec![Stored::of_session(""); 620]);
    cloud.bus.store("many", one_in_each_session(250));
    cloud.bus.store(subscription, one_in_each_session(7));
    for queue in ["finished", "left-over"] {
        cloud.bus.edit(queue, |entity| {
            entity.requires_session = true;
            entity.session_states = (0..40).map(|number| format!("done-{number}")).collect();
        });
    }
    cloud.bus.store("left-over", one_in_each_session(2));
    for connection in [cloud.bus.connection(), cloud.bus.listen_key()] {
        let trigger = |queue| cloud.sessions(queue).with("connectionFromEnv", &connection);
        for (queue, expected) in
            [("one", 1.0), ("many", 250.0), ("finished", 0.0), ("left-over", 2.0)]
        {
            cases.reads(&cloud.scaler, &trigger(queue), expected).await;
        }
        let audit = trigger("").and(&[("topicName", "events"), ("subscriptionName", "audit")]);
        cases.reads(&cloud.scaler, &audit, 7.0).await;
        assert!(!cloud.scaler.active(&trigger("finished")).await.unwrap());
    }
    assert_eq!(cloud.bus.amqp.connections(), 2);
    assert_eq!(cloud.scaler.gauge("amqp_connections").await, 2.0);
}

#[tokio::test]
async fn a_listen_key_counts_up_to_its_limit_and_its_refusal_offers_that() {
    let cloud = Observed::start().await;
    cloud.bus.store("orders", plain(3));
    assert_fails(
        cloud.scaler.value(&cloud.listening("orders")).await,
        Code::PermissionDenied,
        &["Manage", "peekLimit"],
    );
    let asked = cloud.bus.wire.count("");
    assert_eq!(cloud.scaler.poll(&cloud.peeking("orders")).await.unwrap(), (3.0, true));
    cloud.bus.store("orders", plain(4_997));
    cloud.scaler.reaches(&cloud.peeking("orders"), 100.0).await;
    // The refused count is not asked for at every poll.
    assert!(cloud.bus.wire.count("") <= asked + 1);
}

#[tokio::test]
async fn scheduled_and_deferred_messages_ahead_are_read_once_and_never_give_zero() {
    let cloud = Observed::start().await;
    for state in [MessageState::Scheduled, MessageState::Deferred] {
        cloud.bus.store("orders", vec![Stored::in_state(state); 5_000]);
    }
    cloud.bus.store("orders", plain(1));
    let trigger = cloud.peeking("orders");
    eventually("a count", async || match cloud.scaler.value(&trigger).await {
        Ok(value) => {
            assert_eq!(value, 1.0);
            true
        }
        error => assert_fails(error, Code::Unavailable, &["scheduled or deferred"]).is_empty(),
    })
    .await;
    cloud.bus.store("orders", plain(1));
    cloud.scaler.reaches(&trigger, 2.0).await;
    assert!(cloud.bus.amqp.peeked() < 10_050, "{}", cloud.bus.amqp.peeked());
}

#[tokio::test]
async fn the_age_is_that_of_the_oldest_live_message() {
    let cloud = Observed::start().await;
    let deferred = Stored { age: 900, ..Stored::in_state(MessageState::Deferred) };
    let stored = std::time::SystemTime::now();
    cloud
        .bus
        .store("orders", [deferred, Stored { age: 80, ..Stored::default() }, Stored::default()]);
    for trigger in [cloud.queue("orders"), cloud.listening("orders")] {
        let trigger = trigger.with("messageAge", "30s");
        let spec = cloud.scaler.spec(&trigger).await.unwrap();
        assert_eq!(
            (&*spec.metric_name, spec.target_size_float),
            ("azure-servicebus-orders-age", 30.0)
        );
        let age = cloud.scaler.value(&trigger).await.unwrap();
        assert!((80.0..=81.1 + stored.elapsed().unwrap().as_secs_f64()).contains(&age), "{age}");
        for (activation, expected) in [("60", true), ("10m", false)] {
            let trigger = trigger.clone().with("activationMessageAge", activation);
            assert_eq!(cloud.scaler.active(&trigger).await.unwrap(), expected);
        }
    }
}

#[tokio::test]
async fn a_queue_that_is_made_again_is_read_from_its_start() {
    let cloud = Observed::start().await;
    cloud.bus.store("orders", vec![Stored::in_state(MessageState::Scheduled); 300]);
    let trigger = cloud.peeking("orders");
    assert_eq!(cloud.scaler.value(&trigger).await.unwrap(), 0.0);
    cloud.bus.remove("orders");
    cloud.bus.store("orders", plain(1));
    cloud.scaler.reaches(&trigger, 1.0).await;
}

#[tokio::test]
async fn an_empty_entity_whose_count_is_readable_costs_no_amqp_and_still_wakes() {
    let cloud = Observed::start().await;
    cloud.bus.edit("orders", |entity| entity.requires_session = true);
    let mut streams = Vec::new();
    for pair in [("sessionCount", "1"), ("messageAge", "30"), ("peekLimit", "10")] {
        let trigger = cloud.queue("orders").and(&[pair]);
        streams.push(cloud.scaler.stream(&trigger).await.unwrap());
        assert_eq!(cloud.scaler.poll(&trigger).await.unwrap(), (0.0, false));
    }
    let asked = cloud.bus.wire.count("");
    eventually("background polls", async || cloud.bus.wire.count("") > asked + 5).await;
    assert_eq!(cloud.bus.amqp.connections(), 0);

    streams.push(cloud.scaler.stream(&cloud.peeking("orders")).await.unwrap());
    let several = cloud.sessions("orders").with("activationSessionCount", "1");
    streams.push(cloud.scaler.stream(&several).await.unwrap());
    eventually("an empty peek", async || cloud.bus.amqp.count("peek") > 0).await;
    cloud.bus.store("orders", one_in_each_session(2));
    for stream in &mut streams {
        assert_eq!(stream.next().await, Some(true));
    }
}

#[tokio::test]
async fn keys_that_do_not_fit_together_each_get_their_own_message() {
    let (cloud, mut cases) = (Observed::start().await, Cases::default());
    cloud.bus.store("orders", plain(1));
    for (pairs, words) in [
        (
            &[("sessionCount", "1"), ("messageCount", "5")][..],
            &["messageCount", "sessionCount", "one target"][..],
        ),
        (&[("sessionCount", "1"), ("messageAge", "5")], &["one target"]),
        (&[("messageAge", "soon")], &["messageAge", "duration"]),
        (&[("messageAge", "0s")], &["above 0"]),
        (&[("messageAge", "9"), ("useRegex", "true")], &["messageAge", "useRegex"]),
        (
            &[("peekLimit", "9"), ("count", "active,scheduled")],
            &["peekLimit", "active messages only"],
        ),
        (&[("peekLimit", "1001")], &["from 1 to 1000"]),
        (
            &[("peekLimit", "9"), ("activationMessageCount", "9")],
            &["never be active", "raise peekLimit"],
        ),
    ] {
        cases
            .fails(&cloud.scaler, &cloud.queue("orders").and(pairs), Code::InvalidArgument, words)
            .await;
    }
    for trigger in [cloud.sessions("orders"), cloud.listening("orders").with("sessionCount", "1")] {
        let words = ["does not require sessions", "messageCount"];
        cases.fails(&cloud.scaler, &trigger, Code::FailedPrecondition, &words).await;
    }
}

#[tokio::test]
async fn check_and_status_show_each_kind() {
    let cloud = Observed::start().await;
    cloud.bus.store("orders", one_in_each_session(3).map(|it| Stored { age: 80, ..it }));
    for (argument, words) in [
        ("sessionCount=1", &["3 sessions, read", "3, at a target of 1"][..]),
        ("messageAge=1h", &["s of waiting", "1, at a target of 3600"]),
        ("peekLimit=100", &["stops at 20 replicas"]),
        ("messageCount=5", &["requires sessions", "sessionCount"]),
        ("activationSessionCount=2", &["ignored without sessionCount"]),
    ] {
        let printed = check(&cloud, argument).await;
        assert!(words.iter().all(|word| printed.contains(word)), "{printed}");
    }
    cloud.scaler.value(&cloud.sessions("orders")).await.unwrap();
    cloud.scaler.value(&cloud.queue("orders").with("messageAge", "30")).await.unwrap();
    let units: Vec<Value> =
        cloud.scaler.triggers().await.iter().map(|it| it["unit"].clone()).collect();
    assert_eq!(units, ["seconds", "sessions"]);
    assert!(cloud.scaler.status(&[]).await.contains("azure-servicebus-orders-sessions"));
}

async fn check(clouds: &Clouds, argument: &str) -> String {
    let arguments =
        ["source=azure-servicebus", "queueName=orders", "connectionFromEnv=BUS", argument];
    let launch = clouds.launch().env("BUS", clouds.bus.connection());
    let ended = launch.args(&arguments).run("check", "").await;
    assert_eq!(ended.code, Some(0), "{ended:?}");
    ended.stdout
}
