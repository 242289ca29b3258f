//! Google's application default credentials.

use serde_json::json;
use tonic::Code;

use super::{SUBJECT, clouds_with_orders, subscription};
use crate::support::{
    Clouds, assert_fails,
    pki::CLUSTER_KEY,
    sim::{Fault, Google, Role},
};

#[tokio::test]
async fn the_metadata_server_gives_the_project_and_one_token() {
    let clouds = clouds_with_orders().await;
    let scaler = clouds.serve().await;
    let trigger = subscription().with("identityId", "ignored");
    assert_fails(
        scaler.value(&trigger).await,
        Code::PermissionDenied,
        &["roles/monitoring.viewer", "the scaler's ServiceAccount"],
    );
    clouds.google.grant(Google::NODE_ACCOUNT, Role::MonitoringViewer);
    scaler.reaches(&trigger, 4.0).await;
    assert_eq!(["/token", "/project-id"].map(|part| clouds.google.wire.count(part)), [1, 1]);
}

#[tokio::test]
async fn the_scalers_variables_give_the_project_before_the_metadata_server() {
    let clouds = clouds_with_orders().await;
    clouds.google.grant(Google::NODE_ACCOUNT, Role::MonitoringViewer);
    clouds.google.wire.fail_on("/project-id", Fault::reply(404, ""));
    for (first, second) in [(Google::PROJECT, "other-project"), ("", Google::PROJECT)] {
        let launch =
            clouds.launch().env("CLOUDSDK_CORE_PROJECT", first).env("GOOGLE_CLOUD_PROJECT", second);
        assert_eq!(launch.serve().await.value(&subscription()).await.unwrap(), 4.0);
    }
    let outcome = clouds.serve().await.value(&subscription()).await;
    assert_fails(outcome, Code::FailedPrecondition, &["projectId", "GOOGLE_CLOUD_PROJECT"]);
}

/// What `gcloud iam workload-identity-pools create-cred-config` writes.
fn federation(clouds: &Clouds, token_audience: &str) -> String {
    let token = clouds.file("google-token", CLUSTER_KEY.token(SUBJECT, token_audience));
    let file = json!({
        "type": "external_account",
        "audience": format!("//iam.googleapis.com/{}", Google::PROVIDER),
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": format!("{}/v1/token", clouds.google.url()),
        "credential_source": { "file": token, "format": { "type": "text" } },
    });
    file.to_string()
}

async fn with_default_credentials(clouds: &Clouds, path: String) -> Result<f64, tonic::Status> {
    let scaler = clouds.launch().env("GOOGLE_APPLICATION_CREDENTIALS", path).serve().await;
    scaler.value(&subscription().with("projectId", Google::PROJECT)).await
}

#[tokio::test]
async fn a_key_file_or_federation_serves_as_default_credentials() {
    let clouds = clouds_with_orders().await;
    clouds.google.grant(SUBJECT, Role::MonitoringViewer);
    let audience = format!("https://iam.googleapis.com/{}", Google::PROVIDER);
    for contents in [Google::key(), federation(&clouds, &audience)] {
        let outcome = with_default_credentials(&clouds, clouds.file("default.json", contents));
        assert_eq!(outcome.await.unwrap(), 4.0);
    }
    assert_eq!(
        ["/v1/token", "/computeMetadata"].map(|part| clouds.google.wire.count(part)),
        [1, 0]
    );

    // From a trigger, such a file could send any of the scaler's files to any URL.
    let brought =
        clouds.subscription("orders").with("credentialsFromEnv", federation(&clouds, &audience));
    assert_fails(
        clouds.serve().await.value(&brought).await,
        Code::InvalidArgument,
        &["service_account"],
    );
    assert_eq!(clouds.google.wire.count("/v1/token"), 1);
}

#[tokio::test]
async fn a_missing_piece_of_googles_set_up_is_named() {
    let clouds = clouds_with_orders().await;
    for (path, code, words) in [
        (clouds.file("a.json", "") + ".gone", Code::FailedPrecondition, "cannot be read"),
        (clouds.file("b.json", "{'type': 1}"), Code::FailedPrecondition, "not a credential file"),
        (
            clouds.file("c.json", federation(&clouds, "another audience")),
            Code::PermissionDenied,
            "HTTP 400",
        ),
    ] {
        let outcome = with_default_credentials(&clouds, path).await;
        assert_fails(outcome, code, &["GOOGLE_APPLICATION_CREDENTIALS", words]);
    }
    let tokenless = federation(&clouds, "").replace("google-token", "absent");
    let outcome = with_default_credentials(&clouds, clouds.file("d.json", tokenless)).await;
    assert_fails(
        outcome,
        Code::FailedPrecondition,
        &["GOOGLE_APPLICATION_CREDENTIALS", "No such file"],
    );

    clouds.google.wire.fail_on("/token", Fault::reply(403, "denied"));
    let outcome = clouds.serve().await.value(&subscription()).await;
    assert_fails(outcome, Code::PermissionDenied, &["HTTP 403", "roles/iam.workloadIdentityUser"]);
}
