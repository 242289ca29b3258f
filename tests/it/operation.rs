//! Start-up, the admin port, the log and shutdown.

use std::time::Duration;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tonic::Code;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::support::{Clouds, assert_fails, eventually, patiently, sim::Fault};

#[tokio::test]
async fn a_bad_flag_or_a_port_in_use_ends_start_up_with_one_line() {
    let clouds = Clouds::start().await;
    let taken = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let taken = taken.local_addr().unwrap().to_string();
    let not_pem = clouds.file("not.pem", "text");
    for (args, code, words) in [
        (&["--listen", &taken][..], 1, "in use"),
        (&["--admin-listen", &taken], 1, "--admin-listen"),
        (&["--listen", "9090"], 2, "HOST:PORT"),
        (&["--refersh", "2s"], 2, "--refresh"),
        (&["--refresh", "2"], 2, "like 90s"),
        (&["--servicebus-rate", "0"], 2, "0.01"),
        (&["--allow-host", "https://a.example"], 2, "no scheme or port"),
        (&["--log-format", "xml"], 2, "json"),
        (&["--tls-cert", &not_pem], 2, "--tls-key"),
        (&["--tls-cert", &not_pem, "--tls-key", &not_pem], 2, "no whole certificate"),
        (&["--secrets-dir", &not_pem], 2, "not a folder"),
        (&["--workload-identity"], 2, "needs --kubernetes"),
        (&["--repair-hpa"], 2, "needs --kubernetes"),
        (&["--events"], 2, "needs --kubernetes"),
        (&["--kubernetes"], 1, "KUBECONFIG"),
    ] {
        let ended = clouds.launch().env("KUBECONFIG", &not_pem).args(args).run("serve", "").await;
        assert_eq!((ended.code, ended.stderr.lines().count()), (Some(code), 1), "{ended:?}");
        assert!(ended.stderr.contains(words), "{ended:?}");
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_low_soft_limit_on_open_files_is_raised() {
    let clouds = Clouds::start().await;
    // The shell is given `serve` as its script, so it runs in a folder that has one.
    let script = format!("ulimit -Sn 64 && exec {} serve", env!("CARGO_BIN_EXE_queue-scaler"));
    clouds.file("serve", script);
    let scaler = clouds.launch().program("/bin/sh").folder(clouds.folder.path()).serve().await;
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", scaler.pid())).unwrap();
    let files = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    let files: Vec<_> = files.split_whitespace().collect();
    assert_eq!(files[0], files[1]);
}

#[tokio::test]
async fn flags_are_also_variables_and_an_empty_one_is_unset() {
    let clouds = Clouds::start().await;
    clouds.bus.set("orders", 1);
    let variables = [
        ("ALLOW_HOST", "a.example, 127.0.0.1"),
        ("LOG_FORMAT", "JSON"),
        ("KUBERNETES", "0"),
        ("MAX_STALE", ""),
        ("TLS_CERT", ""),
    ];
    let launch = variables.into_iter().fold(clouds.launch(), |launch, (name, value)| {
        launch.env(&format!("QUEUE_SCALER_{name}"), value)
    });
    let scaler = launch.serve().await;
    assert_eq!(scaler.value(&clouds.queue("orders")).await.unwrap(), 1.0);
    for line in scaler.stop().await.lines() {
        assert!(serde_json::from_str::<serde_json::Value>(line).unwrap()["message"].is_string());
    }
}

#[tokio::test]
async fn a_clouds_fault_shows_in_metrics_and_once_in_the_log_but_not_in_the_probes() {
    let clouds = Clouds::start().await;
    let scaler = clouds.serve().await;
    clouds.bus.set("orders", 1);
    clouds.bus.throttle();
    let trigger = clouds.queue("orders");
    for outcome in futures::future::join_all((0..5).map(|_| scaler.value(&trigger))).await {
        assert_fails(outcome, Code::Unavailable, &["throttling"]);
    }
    assert_eq!((scaler.page("/healthz").await.0, scaler.page("/readyz").await.0), (200, 200));
    assert_eq!(scaler.gauge(r#"calls_total{method="GetMetrics",outcome="throttled"}"#).await, 5.0);
    assert!(
        scaler.gauge(r#"cloud_requests_total{api="servicebus",outcome="throttled"}"#).await >= 1.0
    );
    assert_eq!(
        (scaler.gauge("triggers").await, scaler.gauge("failing_triggers").await),
        (1.0, 1.0)
    );

    clouds.bus.wire.heal();
    scaler.reaches(&trigger, 1.0).await;
    assert_eq!(scaler.gauge("failing_triggers").await, 0.0);
    assert_eq!(scaler.gauge(r#"reading_age_seconds_count{source="azure-servicebus"}"#).await, 1.0);
    assert!(!scaler.page("/metrics").await.1.contains("orders"));
    let log = scaler.stop().await;
    assert_eq!(
        (log.matches("the trigger fails").count(), log.matches("reads again").count()),
        (1, 1),
        "{log}"
    );
}

#[tokio::test]
async fn sigterm_goes_unready_ends_streams_with_ok_drains_calls_and_exits_with_zero() {
    let clouds = Clouds::start().await;
    let mut scaler = clouds.launch().args(&["--refresh", "1h"]).serve().await;
    clouds.google.set("idle", 0);
    clouds.bus.set("orders", 3);
    let stream = scaler.stream(&clouds.subscription("idle")).await.unwrap();
    clouds.bus.wire.fail(Fault::Stall);
    let trigger = clouds.queue("orders");
    let (value, ()) = tokio::join!(scaler.value(&trigger), async {
        eventually("the read", async || clouds.bus.wire.count("orders") == 1).await;
        scaler.terminate().await;
        assert_eq!(stream.rest().await, [true; 0]);
        assert_eq!((scaler.page("/healthz").await.0, scaler.page("/readyz").await.0), (200, 503));
        clouds.bus.wire.heal();
    });
    assert_eq!(value.unwrap(), 3.0);
    assert_eq!(scaler.exit().await.code(), Some(0));
    assert!(!scaler.log().contains("WARN"));
}

/// An HTTP/2 connection that has said hello and will never answer again.
async fn mute_peer(address: &str) -> TcpStream {
    let mut peer = TcpStream::connect(address).await.unwrap();
    peer.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0").await.unwrap();
    peer.read_u8().await.unwrap();
    peer
}

/// A unit test of the server has the deadline, on a paused clock.
#[tokio::test]
async fn a_peer_that_will_not_leave_holds_shutdown_only_until_a_second_signal() {
    let clouds = Clouds::start().await;
    let mut scaler = clouds.serve().await;
    // A watch of the health service has no end, and its client answers pings.
    let mut health = HealthClient::new(scaler.0.clone());
    let _watch = health.watch(HealthCheckRequest::default()).await.unwrap();
    for _ in 0..2 {
        scaler.terminate().await;
        scaler.logs("stopping").await;
    }
    assert_eq!(scaler.exit().await.code(), Some(0));
    assert!(scaler.log().contains("second signal"));
}

#[tokio::test]
#[ignore = "waits half a minute for the keepalive"]
async fn a_dead_peer_is_dropped_and_a_live_idle_one_is_kept() {
    let clouds = Clouds::start().await;
    let scaler = clouds.serve().await;
    clouds.bus.set("orders", 0);
    let mut stream = scaler.stream(&clouds.queue("orders")).await.unwrap();
    let mut peer = mute_peer(&scaler.grpc).await;
    patiently("the peer to be dropped", peer.read_to_end(&mut Vec::new())).await.ok();
    tokio::time::sleep(Duration::from_secs(1)).await;
    clouds.bus.set("orders", 1);
    assert_eq!(stream.next().await, Some(true));
}
