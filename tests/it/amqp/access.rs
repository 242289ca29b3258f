//! Credentials, hosts and secrets over AMQP.

use tonic::Code;

use super::{Observed, one_in_each_session};
use crate::support::{
    Cases, Trigger, assert_fails, eventually,
    pki::{Authority, CLUSTER_KEY, unix_now},
    sim::{Entra, Rule, ServiceBus},
};

#[tokio::test]
async fn a_credential_gets_only_what_its_own_rights_give() {
    let (cloud, mut cases) = (Observed::start().await, Cases::default());
    cloud.bus.store("orders", one_in_each_session(2));
    let with = |connection: String| cloud.sessions("orders").with("connectionFromEnv", connection);
    let weak = |name| Rule { manage: false, ..Rule::new(name) };
    let signed = |expiry| {
        let token = ServiceBus::root().signature("sb://127.0.0.1/orders", expiry);
        format!(
            "Endpoint=sb://{};SharedAccessSignature={token};UseDevelopmentEmulator=true",
            cloud.bus.address()
        )
    };
    for connection in [
        cloud.bus.tls_connection_of(&ServiceBus::root()),
        cloud.bus.add_rule(weak("own").on("orders")),
        signed(unix_now() + 600),
    ] {
        cases.reads(&cloud.scaler, &with(connection), 2.0).await;
    }
    for (connection, words) in [
        (cloud.bus.add_rule(Rule { listen: false, ..weak("send") }), "Listen right"),
        (cloud.bus.add_rule(weak("other").on("invoices")), "another entity"),
        (cloud.bus.connection_of(&Rule::new("revoked")), "the key is wrong"),
        (signed(unix_now() - 600), "has expired"),
    ] {
        cases.fails(&cloud.scaler, &with(connection), Code::PermissionDenied, &[words]).await;
    }
}

#[tokio::test]
async fn an_identity_works_on_an_allowed_host_only_and_its_token_is_renewed_on_the_open_link() {
    let cloud = Observed::start().await;
    let subject = "system:serviceaccount:keda:queue-scaler";
    cloud.entra.federate("tenant", "client", subject);
    cloud.entra.set_token_lifetime(60);
    cloud.bus.grant("client", "");
    cloud.bus.store("orders", one_in_each_session(2));
    let launch =
        cloud.launch().quick().env("AZURE_CLIENT_ID", "client").env("AZURE_TENANT_ID", "tenant");
    let launch = launch.env(
        "AZURE_FEDERATED_TOKEN_FILE",
        cloud.file("token", CLUSTER_KEY.token(subject, Entra::AUDIENCE)),
    );
    let trigger = Trigger::new("azure-servicebus").with("namespace", cloud.bus.tls_address());
    let trigger = trigger.and(&[
        ("podIdentity", "azure-workload"),
        ("queueName", "orders"),
        ("sessionCount", "1"),
    ]);

    let strict = launch.clone().args(&["--allow-host", "localhost"]).serve().await;
    assert_fails(strict.value(&trigger).await, Code::PermissionDenied, &["--allow-host"]);
    assert_eq!(cloud.bus.amqp.connections(), 0);

    let scaler = launch.serve().await;
    eventually("a second token", async || {
        assert_eq!(scaler.value(&trigger).await.unwrap(), 2.0);
        cloud.bus.amqp.count("put-token") > 1
    })
    .await;
    assert_eq!(cloud.bus.amqp.count("attach orders"), 2);
}

#[tokio::test]
async fn a_certificate_from_another_authority_gets_no_token() {
    let cloud = Observed::start().await;
    let roots = cloud.file("other.pem", Authority::new("other").certificate());
    let scaler = cloud.launch().env("SSL_CERT_FILE", roots).serve().await;
    let trigger = cloud
        .sessions("orders")
        .with("connectionFromEnv", cloud.bus.tls_connection_of(&ServiceBus::root()));
    assert_fails(scaler.value(&trigger).await, Code::Unavailable, &["AMQP", "certificate"]);
    assert!(cloud.bus.amqp.record().is_empty());
}

#[tokio::test]
async fn no_session_token_or_referenced_name_reaches_an_error_or_the_log() {
    let cloud = Observed::start().await;
    let scaler = cloud.launch().env("RUST_LOG", "trace").serve().await;
    cloud.bus.store("orders", one_in_each_session(2));
    assert_eq!(
        scaler.value(&cloud.listening("orders").with("sessionCount", "1")).await.unwrap(),
        2.0
    );
    let hidden = cloud.peeking("").with("queueNameFromEnv", "confidential");
    let shown = assert_fails(scaler.value(&hidden).await, Code::NotFound, &["queueNameFromEnv"]);
    let shown = [shown, scaler.page("/triggers").await.1, scaler.stop().await].concat();
    for secret in ["customer-", "confidential", "sig="] {
        assert!(!shown.contains(secret), "{secret}");
    }
}
