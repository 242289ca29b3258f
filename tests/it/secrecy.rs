//! A value that may be secret shows nowhere, whichever key it is put into.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use tonic::Code;

use crate::{
    identity::{self, on_azure, unlisted},
    references::with_files,
    support::{
        Clouds, Scaler, Trigger, assert_fails, pki,
        sim::{Google, Role, ServiceBus},
    },
};

/// In every secret value, and fit for any name.
const MARK: &str = "hush7mark";

/// Triggers that work but for the one key that each lacks, and secret values to try in that key.
pub(crate) fn openings(clouds: &Clouds) -> Vec<(Trigger, &'static str, Vec<String>)> {
    clouds.bus.set("orders", 4);
    clouds.bus.set("events/Subscriptions/audit", 4);
    clouds.google.set("orders", 4);
    clouds.google.grant(Google::NODE_ACCOUNT, Role::MonitoringViewer);
    // Real clouds repeat the names that they are asked about.
    clouds.bus.wire.fail_on(MARK, ServiceBus::error(400, MARK));
    clouds.google.wire.fail_on(MARK, Google::error(400, "INVALID_ARGUMENT", MARK));
    let topic = [("topicName", "events"), ("subscriptionName", "audit")];
    let bases = [
        clouds.queue("orders").with("useRegex", "true"),
        clouds.queue("").and(&topic),
        identity::queue(clouds).and(&[("cloud", "Private"), ("endpointSuffix", "localhost")]),
        clouds.subscription("orders"),
        identity::subscription(),
    ];
    // A unit test holds this page to the sources' schemas, so a new key is covered without being listed here.
    let rows =
        include_str!("../../docs/triggers.md").lines().filter(|line| line.starts_with("| `"));
    let named = rows.flat_map(|row| row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2));
    let keys: BTreeSet<_> = named.filter(|key| *key != "source").collect();
    assert!(keys.len() >= 30);
    let mut openings = Vec::new();
    for (base, key) in bases.iter().flat_map(|base| keys.iter().map(move |key| (base, *key))) {
        let mut base = base.clone();
        base.scaler_metadata.retain(|given, _| given.trim_end_matches("FromEnv") != key);
        openings.push((base, key, values(clouds, key)));
    }
    openings
}

fn values(clouds: &Clouds, key: &str) -> Vec<String> {
    let host = |address: &str| {
        [address.into(), unlisted(address)].map(|host| format!("{host}/{MARK}")).into()
    };
    let connection = clouds.bus.connection();
    let mut values: Vec<String> = match key {
        // Only loopback is ever named as a host.
        "namespace" | "endpointSuffix" => host(&clouds.bus.tls_address()),
        "identityAuthorityHost" => host(clouds.entra.url().trim_end_matches('/')),
        "connection" => vec![
            format!("{};EntityPath={MARK}", connection.replace(&ServiceBus::root().key, MARK)),
            unlisted(&connection),
        ],
        "credentials" => vec![Google::key_of(MARK).replace(Google::PROJECT, MARK)],
        _ => vec![MARK.into()],
    };
    values.push(format!("{MARK} (\"{{ %X%"));
    values
}

/// Makes every call for each trigger, and checks the answers, the metrics, the status and the whole log.
pub(crate) async fn probe(clouds: &Clouds, scaler: Scaler, triggers: &[Trigger]) -> String {
    let calls = stream::iter(triggers).map(async |trigger| {
        let (value, spec) = (scaler.value(trigger).await, scaler.spec(trigger).await);
        let stream = scaler.stream(trigger).await;
        assert_discreet(&format!("{value:?} {spec:?} {:?}", stream.as_ref().map(drop)));
        stream
    });
    // A trigger whose stream is closed would leave the status.
    let streams: Vec<_> = calls.buffer_unordered(32).collect().await;
    for wire in [&clouds.bus.wire, &clouds.entra.wire, &clouds.google.wire] {
        assert!(wire.count(MARK) > 0, "the values should have been used");
    }
    let status = scaler.status(&[]).await;
    assert!(status.matches(" failing ").count() > triggers.len() / 4, "{status}");
    for page in [status, scaler.page("/triggers").await.1, scaler.page("/metrics").await.1] {
        assert_discreet(&page);
    }
    drop(streams);
    let log = scaler.stop().await;
    assert!(log.contains("the trigger fails") && log.contains("DEBUG"));
    assert_discreet(&log);
    log
}

fn assert_discreet(text: &str) {
    let root = ServiceBus::root().key.to_lowercase();
    // The last is how a JWT begins.
    let secrets = [MARK, &root, "localhost:", "private key-", "access-token-", "eyjhbg"];
    for line in text.lines() {
        let lower = line.to_lowercase();
        assert!(!secrets.iter().any(|secret| lower.contains(secret)), "a secret shows in: {line}");
    }
}

#[tokio::test]
async fn a_value_from_keda_or_a_file_shows_in_no_error_log_metric_or_status() {
    let clouds = Clouds::start().await;
    let scaler = on_azure(&clouds, with_files(&clouds))
        .args(&["--refresh", "1m", "--pubsub-refresh", "1m", "--trigger-metrics"])
        .env("RUST_LOG", "trace")
        .serve()
        .await;
    let mut triggers = Vec::new();
    for (base, key, values) in openings(&clouds) {
        for value in values {
            let file = triggers.len().to_string();
            clouds.file(&format!("secrets/{file}"), &value);
            for (form, given) in [("FromEnv", value), ("FromFile", file)] {
                triggers.push(base.clone().with(&format!("{key}{form}"), given));
            }
        }
    }
    probe(&clouds, scaler, &triggers).await;
}

#[tokio::test]
async fn an_error_that_repeats_the_authorization_header_shows_no_signature() {
    let clouds = Clouds::start().await;
    let scaler = clouds.serve().await;
    let header = ServiceBus::root().signature("https://any/orders", pki::unix_now() + 600);
    let signature = header.split('&').find_map(|field| field.strip_prefix("sig=")).unwrap();
    let said = format!("Bad header {} was sent", header.replace('&', "&amp;"));
    clouds.bus.wire.fail(ServiceBus::error(401, &said));
    let connection =
        format!("Endpoint=sb://{};SharedAccessSignature={header}", clouds.bus.tls_address());
    let outcome = scaler.value(&clouds.queue("orders").with("connectionFromEnv", connection)).await;
    let message = assert_fails(outcome, Code::PermissionDenied, &["Bad header", "was sent"]);
    let shown = message + &scaler.stop().await;
    assert!(!shown.contains(&signature[..20]), "{shown}");
}
