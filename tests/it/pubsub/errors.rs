//! What a trigger is told when Google refuses it, or has no such subscription.

use serde_json::json;
use tonic::Code;

use crate::support::{
    Clouds, assert_fails, eventually,
    sim::{Fault, Google, Role},
};

#[tokio::test]
async fn a_plus_in_a_name_is_sent_raw_as_gcloud_sends_it() {
    let clouds = Clouds::start().await;
    let outcome = clouds.serve().await.value(&clouds.subscription("orders+v2%41")).await;
    assert_fails(outcome, Code::NotFound, &["does not exist"]);
    assert_eq!(clouds.google.wire.count("/subscriptions/orders+v2%2541"), 1);
}

#[tokio::test]
async fn a_subscription_that_is_created_soon_stops_being_reported_missing() {
    let clouds = Clouds::start().await;
    let (scaler, trigger) = (clouds.serve().await, clouds.subscription("orders"));
    assert_fails(scaler.value(&trigger).await, Code::NotFound, &["does not exist"]);
    clouds.google.create("subscriptions/orders", json!({}));
    eventually("another error", async || {
        scaler.value(&trigger).await.unwrap_err().message().contains("subscription exists")
    })
    .await;
    assert_eq!(clouds.google.wire.count("/v1/"), 2);
}

#[tokio::test]
async fn each_reason_for_a_refusal_names_its_own_fix() {
    for (reason, consumer, fix) in [
        ("SERVICE_DISABLED", "projects/1234", "enable monitoring.googleapis.com --project 1234"),
        ("SERVICE_DISABLED", "projects/from-the-key", "--project PROJECT"),
        ("ACCESS_TOKEN_SCOPE_INSUFFICIENT", "", "the scope cloud-platform"),
        ("SECURITY_POLICY_VIOLATED", "", "VPC Service Controls"),
    ] {
        let clouds = Clouds::start().await;
        let info = json!({
            "@type": "type.googleapis.com/google.rpc.ErrorInfo",
            "reason": reason,
            "metadata": { "consumer": consumer },
        });
        let error = json!({ "code": 403, "status": "PERMISSION_DENIED", "message": "No.", "details": [info] });
        clouds.google.wire.fail(Fault::reply(403, json!({ "error": error }).to_string()));
        let outcome = clouds.serve().await.value(&clouds.subscription("orders")).await;
        let message = assert_fails(outcome, Code::PermissionDenied, &[reason, fix]);
        assert!(!message.contains("roles/"), "{message}");
    }

    let clouds = Clouds::start().await;
    clouds.google.wire.fail_on("/v1/", Google::error(429, "RESOURCE_EXHAUSTED", "Slow down."));
    let scaler = clouds.serve().await;
    let _stream =
        scaler.stream(&clouds.subscription("orders").with("wakeSubscription", "wake")).await;
    scaler.logs("administrator operations in the credential's own project").await;
}

/// kedacore/keda#2208
#[tokio::test]
async fn an_error_about_a_short_name_says_which_project_was_tried() {
    let clouds = Clouds::start().await;
    let scaler = clouds.launch().env("GOOGLE_CLOUD_PROJECT", "the-scalers").serve().await;
    let absent = clouds.subscription("absent");
    for (trigger, code, project) in [
        (absent.clone(), Code::NotFound, "projectId (from the key's project_id)"),
        (absent.clone().with("projectId", "b-proj"), Code::NotFound, "projectId \"b-proj\""),
        (absent.clone().with("projectIdFromEnv", "b-proj"), Code::NotFound, "projectIdFromEnv"),
        (absent.with("podIdentity", "gcp"), Code::PermissionDenied, "GOOGLE_CLOUD_PROJECT"),
    ] {
        assert_fails(scaler.value(&trigger).await, code, &["\"absent\"", project]);
    }
}

#[tokio::test]
async fn keys_that_share_connections_each_get_only_their_own_answers() {
    let clouds = Clouds::start().await;
    let scaler = clouds.serve().await;
    let calls = (0..12).map(async |number| {
        let (account, is_viewer) = (format!("team-{number}@example.com"), number % 2 == 0);
        clouds.google.grant(&account, Role::MonitoringViewer);
        if is_viewer {
            clouds.google.grant(&account, Role::PubSubViewer);
        }
        let trigger =
            clouds.subscription("absent").with("credentialsFromEnv", Google::key_of(&account));
        let words = if is_viewer { "does not exist" } else { "needs roles/pubsub.viewer" };
        // A slow machine may leave it at "Pub/Sub did not say" at first.
        eventually(words, async || {
            scaler.value(&trigger).await.unwrap_err().message().contains(words)
        })
        .await;
    });
    futures::future::join_all(calls).await;
}
