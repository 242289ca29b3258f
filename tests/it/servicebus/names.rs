//! Names and patterns as JMS, the Azure portal and Go write them.

use tonic::Code;

use crate::support::{Clouds, Trigger, assert_fails};

#[tokio::test]
async fn a_subscription_may_have_a_name_from_jms() {
    let clouds = Clouds::start().await;
    clouds.bus.set("events/Subscriptions/billing$$D", 7);
    let trigger = Trigger::new("azure-servicebus")
        .with("connectionFromEnv", clouds.bus.connection())
        .and(&[("topicName", "events"), ("subscriptionName", "billing$$D")]);
    assert_eq!(clouds.serve().await.value(&trigger).await.unwrap(), 7.0);
}

#[tokio::test]
async fn a_regex_is_read_as_go_reads_it_with_a_tilde_for_a_slash() {
    let clouds = Clouds::start().await;
    let scaler = clouds.serve().await;
    for (path, count) in [("shop/orders", 6), ("a-b.c", 1), ("d_e", 2)] {
        clouds.bus.set(path, count);
    }
    let matching = |pattern| clouds.queue(pattern).with("useRegex", "true");
    for (pattern, expected) in [("shop~.*", 6.0), (r"[\w-.]+", 3.0)] {
        assert_eq!(scaler.value(&matching(pattern)).await.unwrap(), expected, "{pattern}");
    }
    let heavy = format!("(?u){}a{{99999}}", r"[\s\S]".repeat(160));
    assert_fails(scaler.value(&matching(&heavy)).await, Code::ResourceExhausted, &["too complex"]);
}
