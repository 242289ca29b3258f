//! StreamIsActive, and readings that are shared or stale.

use futures::future::join_all;
use tonic::Code;

use crate::support::{
    Clouds, assert_fails, eventually,
    sim::{Fault, Rule},
};

/// kedacore/keda#6986
#[tokio::test]
async fn a_stream_sends_one_true_for_a_burst_and_never_false() {
    let clouds = Clouds::start().await;
    let scaler = clouds.serve().await;
    clouds.bus.set("orders", 0);
    let trigger = clouds.queue("orders");
    let stream = scaler.stream(&trigger).await.unwrap();
    for backlog in [0, 0, 5, 6, 0_u32] {
        clouds.bus.set("orders", backlog.into());
        scaler.reaches(&trigger, backlog.into()).await;
        eventually("the push", async || backlog == 0 || scaler.gauge("pushes_total").await > 0.0)
            .await;
    }
    scaler.stop().await;
    assert_eq!(stream.rest().await, [true]);
}

#[tokio::test]
async fn a_stream_sends_on_opening_and_again_after_a_call_was_told_inactive() {
    let clouds = Clouds::start().await;
    let scaler = clouds.serve().await;
    let set = |backlog: u32| {
        clouds.bus.set("orders", backlog.into());
        clouds.google.set("orders", backlog.into());
    };
    let mut pushes = 0.0;
    for trigger in [clouds.queue("orders"), clouds.subscription("orders")] {
        set(1);
        let mut stream = scaler.stream(&trigger).await.unwrap();
        assert_eq!(stream.next().await, Some(true));
        set(0);
        scaler.reaches(&trigger, 0.0).await;
        set(2);
        // The metric leaves out the opening push's repeats.
        pushes += 2.0;
        eventually("the push", async || scaler.gauge("pushes_total").await == pushes).await;
        assert_eq!(stream.next().await, Some(true));
    }
}

#[tokio::test]
async fn a_stream_outlives_a_missing_queue_and_an_outage() {
    let clouds = Clouds::start().await;
    let scaler = clouds.serve().await;
    let mut stream = scaler.stream(&clouds.queue("orders")).await.unwrap();
    scaler.logs("no such queue").await;
    clouds.bus.wire.fail(Fault::Cut);
    scaler.logs("cannot be reached").await;
    clouds.bus.set("orders", 1);
    clouds.bus.wire.heal();
    assert_eq!(stream.next().await, Some(true));
}

#[tokio::test]
async fn a_stream_that_can_never_work_is_refused() {
    let clouds = Clouds::start().await;
    let scaler = clouds.serve().await;
    assert_fails(scaler.stream(&clouds.queue("../x")).await, Code::InvalidArgument, &["queueName"]);
}

#[tokio::test]
async fn a_stream_follows_a_rotated_key_and_a_renamed_queue_in_files() {
    let clouds = Clouds::start().await;
    let root = clouds.folder.path().to_str().unwrap();
    let scaler = clouds.launch().quick().args(&["--secrets-dir", root]).serve().await;
    clouds.bus.set("old", 0);
    clouds.bus.set("new", 1);
    clouds.file("queue", "old");
    clouds.file("connection", clouds.bus.connection_of(&Rule::new("revoked")));
    let trigger = clouds
        .queue("")
        .and(&[("queueNameFromFile", "queue"), ("connectionFromFile", "connection")]);
    let mut stream = scaler.stream(&trigger).await.unwrap();
    scaler.logs("refused the credential").await;
    clouds.file("connection", clouds.bus.connection());
    scaler.logs("reads again").await;
    clouds.file("queue", "new");
    assert_eq!(stream.next().await, Some(true));
}

#[tokio::test]
async fn one_connection_carries_a_stream_for_each_of_many_triggers_and_closing_ends_them() {
    let clouds = Clouds::start().await;
    let scaler = clouds.launch().args(&["--servicebus-rate", "10000"]).serve().await;
    let triggers: Vec<_> = (0..300).map(|number| clouds.queue(&format!("q{number}"))).collect();
    (0..300).for_each(|number| clouds.bus.set(&format!("q{number}"), 1));
    let streams = join_all(triggers.iter().map(|trigger| scaler.stream(trigger))).await;
    let mut streams: Vec<_> = streams.into_iter().map(Result::unwrap).collect();
    for stream in &mut streams {
        assert_eq!(stream.next().await, Some(true));
    }
    assert_eq!(scaler.gauge("streams").await, 300.0);
    drop(streams);
    eventually("no streams", async || scaler.gauge("streams").await == 0.0).await;
}

/// kedacore/keda#5227
#[tokio::test]
async fn replies_without_counts_are_covered_for_max_stale_and_then_name_throttling() {
    let clouds = Clouds::start().await;
    let scaler = clouds.launch().quick().args(&["--max-stale", "1h"]).serve().await;
    clouds.bus.set("orders", 40);
    let (patient, brief) =
        (clouds.queue("orders"), clouds.queue("orders").with("maxStale", "300ms"));
    assert_eq!(scaler.value(&patient).await.unwrap(), 40.0);
    clouds.bus.edit("orders", |queue| queue.countless = true);
    eventually("the end of the stale rule", async || match scaler.value(&brief).await {
        Ok(value) => {
            assert_eq!(value, 40.0);
            false
        }
        failed => !assert_fails(failed, Code::Unavailable, &["throttling"]).is_empty(),
    })
    .await;
    assert_eq!(scaler.poll(&patient).await.unwrap(), (40.0, true));
    assert!(scaler.gauge("stale_answers_total").await >= 2.0);
}

#[tokio::test]
async fn a_reading_or_a_failure_is_shared_under_one_whole_credential_only() {
    let clouds = Clouds::start().await;
    let scaler = clouds.launch().args(&["--refresh", "1h"]).serve().await;
    clouds.bus.set("orders", 4);
    let rule = Rule::new("shared");
    let right = clouds.queue("orders").with("connectionFromEnv", clouds.bus.add_rule(rule.clone()));
    let wrong = clouds
        .queue("orders")
        .with("connectionFromEnv", clouds.bus.connection_of(&Rule { key: "guess".into(), ..rule }));
    for object in ["first", "second"] {
        assert_eq!(
            scaler
                .poll(&right.clone().of("team", object).with("queueName", "ORDERS"))
                .await
                .unwrap(),
            (4.0, true)
        );
        assert_fails(
            scaler.value(&wrong.clone().of("team", object)).await,
            Code::PermissionDenied,
            &[],
        );
    }
    assert_eq!(clouds.bus.wire.count(""), 2);
}
