//! The scaler's own identity on both clouds, and where credentials may go.

mod google;
mod renewal;

use futures::future::join_all;
use tonic::Code;

use crate::support::{
    Clouds, Launch, Trigger, assert_fails, eventually,
    pki::{CLUSTER_KEY, GOOGLE_KEY},
    sim::{Entra, Fault, Google, Role},
};

const SUBJECT: &str = "system:serviceaccount:keda:queue-scaler";

/// As Azure's webhook sets a pod up, with a client that may read every queue.
pub(crate) fn on_azure(clouds: &Clouds, launch: Launch) -> Launch {
    clouds.entra.federate("tenant", "scaler", SUBJECT);
    clouds.bus.grant("scaler", "");
    let token = clouds.file("azure-token", CLUSTER_KEY.token(SUBJECT, Entra::AUDIENCE) + "\n");
    launch
        .env("AZURE_CLIENT_ID", "scaler")
        .env("AZURE_TENANT_ID", "tenant")
        .env("AZURE_FEDERATED_TOKEN_FILE", token)
}

pub(crate) fn queue(clouds: &Clouds) -> Trigger {
    Trigger::new("azure-servicebus").and(&[
        ("queueName", "orders"),
        ("namespace", &clouds.bus.tls_address()),
        ("podIdentity", "azure-workload"),
    ])
}

pub(crate) fn subscription() -> Trigger {
    Trigger::new("gcp-pubsub").and(&[("subscriptionName", "orders"), ("podIdentity", "gcp")])
}

/// The same simulator under a name that `--allow-host` lacks.
pub(crate) fn unlisted(address: &str) -> String {
    address.replace("127.0.0.1", "localhost")
}

async fn clouds_with_orders() -> Clouds {
    let clouds = Clouds::start().await;
    clouds.bus.set("orders", 4);
    clouds.google.set("orders", 4);
    clouds
}

/// kedacore/keda#5109
#[tokio::test]
async fn azures_default_identity_serves_an_empty_identity_id_with_one_token() {
    let clouds = clouds_with_orders().await;
    let scaler = on_azure(&clouds, clouds.launch().quick()).serve().await;
    assert_eq!(scaler.value(&queue(&clouds)).await.unwrap(), 4.0);
    clouds.bus.set("orders", 5);
    scaler.reaches(&queue(&clouds).with("identityId", ""), 5.0).await;
    assert_eq!(clouds.entra.wire.requests(), ["/tenant/oauth2/v2.0/token"]);
}

#[tokio::test]
async fn an_identity_is_used_only_when_asked_for_and_then_wins() {
    let clouds = clouds_with_orders().await;
    let scaler = on_azure(&clouds, clouds.launch()).serve().await;
    clouds.google.grant(Google::NODE_ACCOUNT, Role::MonitoringViewer);
    let both = [(queue(&clouds), "connectionFromEnv"), (subscription(), "credentialsFromEnv")];
    for (trigger, _) in both.clone() {
        for unasked in
            [trigger.clone().without("podIdentity"), trigger.clone().with("podIdentity", "none")]
        {
            assert_fails(
                scaler.value(&unasked).await,
                Code::InvalidArgument,
                &["is missing", "podIdentity"],
            );
        }
        let misfit = trigger.with("podIdentity", "aws");
        assert_fails(
            scaler.value(&misfit).await,
            Code::InvalidArgument,
            &["does not fit this source"],
        );
    }
    assert!(clouds.entra.wire.requests().is_empty() && clouds.google.wire.requests().is_empty());
    for (trigger, credential) in both {
        let trigger =
            trigger.with(credential, "not a credential").with("identityOwner", "operator");
        assert_eq!(scaler.value(&trigger).await.unwrap(), 4.0);
    }
}

#[tokio::test]
async fn a_trigger_may_name_another_client_tenant_and_authority_and_shares_no_reading() {
    let clouds = clouds_with_orders().await;
    let scaler = on_azure(&clouds, clouds.launch()).args(&["--refresh", "1h"]).serve().await;
    assert_eq!(scaler.value(&queue(&clouds)).await.unwrap(), 4.0);
    clouds.entra.federate("other-tenant", "other", SUBJECT);
    let other =
        queue(&clouds).and(&[("identityId", "Other"), ("identityTenantId", "other-tenant")]);
    assert_fails(
        scaler.value(&other).await,
        Code::PermissionDenied,
        &[
            "custom role with Microsoft.ServiceBus/namespaces/*/read",
            "Azure Service Bus Data Owner",
        ],
    );
    clouds.entra.federate("other-tenant", "reader", SUBJECT);
    clouds.bus.grant("reader", "orders");
    assert_eq!(scaler.value(&other.with("identityId", "reader")).await.unwrap(), 4.0);

    let authority = Entra::start().await;
    let elsewhere = queue(&clouds).with("identityAuthorityHost", authority.url());
    assert_fails(
        scaler.value(&elsewhere).await,
        Code::PermissionDenied,
        &["AADSTS700016", "no such client"],
    );
    assert_eq!(authority.wire.count("/tenant/"), 1);
    let path = queue(&clouds).with("identityTenantId", "../tenant");
    assert_fails(
        scaler.value(&path).await,
        Code::InvalidArgument,
        &["identityTenantId", "not an ID"],
    );
}

#[tokio::test]
async fn nothing_is_sent_to_a_host_that_is_not_allowed() {
    let clouds = clouds_with_orders().await;
    let scaler = on_azure(&clouds, clouds.launch()).serve().await;
    let triggers = [
        clouds.queue("orders").with("connectionFromEnv", unlisted(&clouds.bus.connection())),
        queue(&clouds).with("namespace", unlisted(&clouds.bus.tls_address())),
        queue(&clouds).with("identityAuthorityHost", unlisted(&clouds.entra.url())),
    ];
    for trigger in &triggers {
        assert_fails(scaler.value(trigger).await, Code::PermissionDenied, &["--allow-host"]);
        assert_fails(scaler.stream(trigger).await, Code::PermissionDenied, &["--allow-host"]);
    }
    assert!(clouds.entra.wire.requests().is_empty() && clouds.bus.wire.requests().is_empty());

    let allowing =
        on_azure(&clouds, clouds.launch()).args(&["--allow-host", "127.0.0.1,localhost"]);
    let allowing = allowing.serve().await;
    for trigger in &triggers {
        assert_eq!(allowing.value(trigger).await.unwrap(), 4.0);
    }
}

#[tokio::test]
async fn an_assertion_does_not_follow_a_redirect() {
    let clouds = clouds_with_orders().await;
    let scaler = on_azure(&clouds, clouds.launch()).serve().await;
    let elsewhere = Entra::start().await;
    clouds.entra.wire.fail(Fault::Reply(307, vec![("location", elsewhere.url())], String::new()));
    assert_fails(
        scaler.value(&queue(&clouds)).await,
        Code::PermissionDenied,
        &["HTTP 307", "redirects"],
    );
    assert!(elsewhere.wire.requests().is_empty());
}

#[tokio::test]
async fn a_missing_piece_of_azures_set_up_is_named() {
    let clouds = clouds_with_orders().await;
    let token = |subject| clouds.file(subject, CLUSTER_KEY.token(subject, Entra::AUDIENCE));
    let unresolved = Code::FailedPrecondition;
    for (variable, value, code, words) in [
        ("AZURE_CLIENT_ID", "", unresolved, ["AZURE_CLIENT_ID", "client-id annotation"]),
        ("AZURE_TENANT_ID", "", unresolved, ["AZURE_TENANT_ID", "azure.workload.identity/use"]),
        (
            "AZURE_FEDERATED_TOKEN_FILE",
            "",
            unresolved,
            ["AZURE_FEDERATED_TOKEN_FILE", "azure.workload.identity/use"],
        ),
        (
            "AZURE_FEDERATED_TOKEN_FILE",
            &token("stranger"),
            Code::PermissionDenied,
            ["AADSTS700213", "federated credential"],
        ),
        (
            "AZURE_AUTHORITY_HOST",
            &clouds.google.url(),
            unresolved,
            ["AZURE_AUTHORITY_HOST", "https"],
        ),
    ] {
        let scaler = on_azure(&clouds, clouds.launch()).env(variable, value).serve().await;
        assert_fails(scaler.value(&queue(&clouds)).await, code, &words);
    }
    let scaler = on_azure(&clouds, clouds.launch()).serve().await;
    let nowhere = queue(&clouds).without("namespace");
    assert_fails(scaler.value(&nowhere).await, Code::InvalidArgument, &["namespace is missing"]);
}

#[tokio::test]
async fn a_token_endpoint_that_fails_is_a_passing_failure() {
    let faults = [
        Fault::reply(503, "busy"),
        Fault::reply(200, "{}"),
        Fault::reply(200, "<html>"),
        Fault::Cut,
    ];
    // Side by side, since each call waits through its retries.
    join_all(faults.map(async |fault| {
        let clouds = clouds_with_orders().await;
        let scaler = on_azure(&clouds, clouds.launch()).serve().await;
        clouds.entra.wire.fail(fault.clone());
        clouds.google.wire.fail_on("/token", fault);
        join_all([queue(&clouds), subscription()].map(async |trigger| {
            assert_fails(scaler.value(&trigger).await, Code::Unavailable, &["gave no token"]);
        }))
        .await;
    }))
    .await;
}

#[tokio::test]
async fn an_expiring_azure_token_is_renewed_with_the_file_as_it_is_then() {
    let clouds = clouds_with_orders().await;
    clouds.entra.set_token_lifetime(12);
    let scaler = on_azure(&clouds, clouds.launch().quick()).serve().await;
    scaler.reaches(&queue(&clouds), 4.0).await;
    // Entra trusts only the cluster's key.
    clouds.file("azure-token", GOOGLE_KEY.token(SUBJECT, Entra::AUDIENCE));
    eventually("a renewal", async || scaler.value(&queue(&clouds)).await.is_err()).await;
    clouds.file("azure-token", CLUSTER_KEY.token(SUBJECT, Entra::AUDIENCE));
    scaler.reaches(&queue(&clouds), 4.0).await;
}
