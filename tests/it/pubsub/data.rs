//! Which of Cloud Monitoring's replies and series count as data.

use tonic::Code;

use crate::support::{
    Clouds, assert_fails,
    sim::{Fault, Series},
};

#[tokio::test]
async fn a_delta_series_that_has_stopped_does_not_count_and_a_late_gauge_does() {
    let clouds = Clouds::start().await;
    let scaler = clouds.serve().await;
    for (label, point) in [("fresh", (60, 10)), ("stopped", (540, 9000))] {
        let delta = Series::delta("subscription/pull_request_count", "orders");
        let gauge = Series::gauge("subscription/unacked_bytes_by_region", "orders");
        for series in [delta, gauge] {
            clouds.google.put(series.label("label", label).numbers(&[point]));
        }
    }
    for (mode, expected) in [("PullRequestCount", 10.0), ("UnackedBytesByRegion", 9010.0)] {
        let trigger = clouds.subscription("orders").with("mode", mode);
        assert_eq!(scaler.value(&trigger).await.unwrap(), expected);
    }
}

#[tokio::test]
async fn a_success_that_is_no_list_of_series_is_an_error_and_never_value_if_null() {
    let unreadable = |body| (Fault::reply(200, body), Code::Unavailable, "could not be read");
    let calls = [
        (Fault::reply(204, ""), Code::Unavailable, "HTTP 204"),
        unreadable(r#"{"error":{"code":500}}"#),
        unreadable(r#"{"blocked":true}"#),
        unreadable("null"),
        (Fault::reply(200, " ".repeat(17 << 20) + "{}"), Code::ResourceExhausted, "16 MiB"),
    ]
    .map(async |(fault, code, words)| {
        let clouds = Clouds::start().await;
        clouds.google.wire.fail(fault);
        let trigger = clouds.subscription("orders").with("valueIfNull", "0");
        assert_fails(clouds.serve().await.value(&trigger).await, code, &[words]);
    });
    futures::future::join_all(calls).await;
}
