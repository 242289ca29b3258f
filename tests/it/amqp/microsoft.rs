//! Microsoft's Python client peeks and lists sessions on the simulator, and must see what the scaler does.

use serde_json::{Value, json};
use tokio::process::Command;

use super::{one_in_each_session, plain};
use crate::support::{
    Clouds, patiently,
    sim::{MessageState, Stored},
};

#[tokio::test]
#[ignore = "needs python3 with azure-servicebus"]
async fn microsofts_client_and_the_scaler_get_the_same_answers() {
    let clouds = Clouds::start().await;
    let scaler = clouds.launch().args(&["--servicebus-rate", "1000"]).serve().await;
    let waiting = [MessageState::Scheduled, MessageState::Deferred].map(Stored::in_state);
    clouds.bus.store(
        "orders",
        waiting.into_iter().chain([Stored { age: 80, ..Stored::default() }]).chain(plain(299)),
    );
    clouds.bus.store("chats", one_in_each_session(250).chain(one_in_each_session(9)));
    let listen = clouds.bus.listen_key();
    let value = async |queue, key, given| {
        scaler
            .value(&clouds.queue(queue).with("connectionFromEnv", &listen).with(key, given))
            .await
            .unwrap()
    };
    let age_before = value("orders", "messageAge", "30").await;
    let own =
        [value("orders", "peekLimit", "1000").await, value("chats", "sessionCount", "1").await];
    super::assert_only_observed(&clouds);

    let connection =
        listen.replace(&clouds.bus.address(), &format!("127.0.0.1:{}", clouds.bus.amqp.port));
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/amqp/peek.py");
    let mut python = Command::new("python3");
    python.args([script, &connection, "orders", "chats"]).kill_on_drop(true);
    let output = patiently("the client", python.output()).await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let theirs: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(own, [300.0, 250.0]);
    assert_eq!([&theirs["active"], &theirs["sessions"]], [&json!(300), &json!(250)]);
    // Their reading lies between the scaler's first and one that is begun after it.
    let later = clouds.launch().serve().await;
    let age_after = later.value(&clouds.queue("orders").with("messageAge", "30")).await.unwrap();
    assert!((age_before..=age_after).contains(&theirs["age"].as_f64().unwrap()), "{theirs}");
    // It does attach a receiver to the queue, which shows that the record would catch one.
    assert!(clouds.bus.amqp.record().contains("attach orders"));
}
