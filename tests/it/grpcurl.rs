//! A real grpcurl, which knows the service only through reflection. It is also the TLS client,
//! because it is built on the same gRPC library as KEDA.

use serde_json::{Value, json};
use tokio::process::Command;

use crate::support::{
    Clouds, Scaler, eventually,
    pki::{Authority, Leaf},
};

/// Gives the output, or the error output if grpcurl fails.
async fn grpcurl(scaler: &Scaler, flags: &[&str], verb: &[&str]) -> Result<String, String> {
    let output = Command::new("grpcurl")
        .args(["-connect-timeout", "3"])
        .args(flags)
        .arg(&scaler.grpc)
        .args(verb)
        .output()
        .await;
    let output = output.expect("grpcurl is needed on PATH");
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

#[tokio::test]
#[ignore = "needs grpcurl"]
async fn grpcurl_lists_describes_and_calls_the_service() {
    let clouds = Clouds::start().await;
    let scaler = clouds.serve().await;
    clouds.bus.set("orders", 12);
    let services = grpcurl(&scaler, &["-plaintext"], &["list"]).await.unwrap();
    for service in ["externalscaler.ExternalScaler", "grpc.health.v1.Health"] {
        assert!(services.lines().any(|line| line == service), "{services}");
    }
    let described =
        grpcurl(&scaler, &["-plaintext"], &["describe", "externalscaler.ExternalScaler"])
            .await
            .unwrap();
    assert!(
        described.contains("returns ( stream .externalscaler.IsActiveResponse )"),
        "{described}"
    );

    let call = async |method: &str, request: Value| {
        let reply = grpcurl(&scaler, &["-plaintext", "-d", &request.to_string()], &[method]).await;
        reply.map(|reply| serde_json::from_str::<Value>(&reply).unwrap())
    };
    let trigger = json!({ "scalerMetadata": clouds.queue("orders").scaler_metadata });
    let metrics =
        call("externalscaler.ExternalScaler/GetMetrics", json!({ "scaledObjectRef": trigger }))
            .await;
    let expected = json!({ "metricName": "azure-servicebus-orders", "metricValue": "12", "metricValueFloat": 12 });
    assert_eq!(metrics.unwrap()["metricValues"], json!([expected]));
    assert_eq!(
        call("externalscaler.ExternalScaler/IsActive", trigger.clone()).await.unwrap()["result"],
        true
    );
    assert_eq!(
        call("externalscaler.ExternalScaler/GetMetricSpec", trigger).await.unwrap()["metricSpecs"]
            [0]["targetSize"],
        "5"
    );
    assert!(
        call("externalscaler.ExternalScaler/GetMetrics", json!({}))
            .await
            .unwrap_err()
            .contains("scaledObjectRef is missing")
    );
}

fn write(clouds: &Clouds, name: &str, leaf: &Leaf) -> [String; 2] {
    [
        clouds.file(&format!("{name}.crt"), &leaf.certificate),
        clouds.file(&format!("{name}.key"), &leaf.key),
    ]
}

#[tokio::test]
#[ignore = "needs grpcurl"]
async fn mutual_tls_admits_only_clients_of_its_authority() {
    let clouds = Clouds::start().await;
    let (own, other) = (Authority::new("own"), Authority::new("other"));
    let (ca, [cert, key]) =
        (clouds.file("own.pem", own.certificate()), write(&clouds, "server", &own.issue()));
    let scaler = clouds
        .launch()
        .args(&["--tls-cert", &cert, "--tls-key", &key, "--tls-client-ca", &ca])
        .serve()
        .await;
    let _silent = tokio::net::TcpStream::connect(&scaler.grpc).await.unwrap();

    let with = async |authority: &Authority| {
        let [cert, key] = write(&clouds, "client", &authority.issue());
        grpcurl(&scaler, &["-cacert", &ca, "-cert", &cert, "-key", &key], &["list"]).await
    };
    with(&own).await.unwrap();
    with(&other).await.unwrap_err();
    grpcurl(&scaler, &["-cacert", &ca], &["list"]).await.unwrap_err();
    grpcurl(&scaler, &["-plaintext"], &["list"]).await.unwrap_err();
    with(&own).await.unwrap();
}

#[tokio::test]
#[ignore = "needs grpcurl"]
async fn a_renewed_certificate_is_served_with_no_restart_and_a_broken_one_is_not() {
    let clouds = Clouds::start().await;
    let (old, new) = (Authority::new("old"), Authority::new("new"));
    let [cert, key] = write(&clouds, "server", &old.issue());
    let scaler = clouds.launch().args(&["--tls-cert", &cert, "--tls-key", &key]).serve().await;
    let serves = async |authority: &Authority| {
        grpcurl(
            &scaler,
            &["-cacert", &clouds.file("trusted.pem", authority.certificate())],
            &["list"],
        )
        .await
        .is_ok()
    };
    assert!(serves(&old).await && !serves(&new).await);

    let renewed = new.issue();
    clouds.file("server.crt", &renewed.certificate);
    scaler.logs("the last good ones serve").await;
    assert_eq!(scaler.gauge("tls_reload_failing").await, 1.0);
    assert!(serves(&old).await, "the new certificate does not fit the old key");

    clouds.file("server.key", format!("\u{feff}{}", renewed.key.replace('\n', "\r\n")));
    eventually("the reload", async || scaler.gauge("tls_reload_failing").await == 0.0).await;
    assert!(serves(&new).await && !serves(&old).await);
}
