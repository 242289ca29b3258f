//! The rendered alerts under promtool, on 40 minutes of made-up samples, one a minute.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{items, of_kind, promtool, render, text};

/// A series without the release's labels or the metric's prefix, and its samples.
type Series = (&'static str, &'static str);

const ZERO: &str = "0x40";
const STEADY: &str = "0+60x40";
// These faults start at minute 10, and last.
const RAISED: &str = "0x9 1x30";
const RISING: &str = "0x9 60+60x30";
const DROPPED: &str = "1x9 0x30";
const GONE: &str = "1x9 stale";
// These end after three minutes.
const RAISED_BRIEFLY: &str = "0x9 1x2 0x27";
const RISING_BRIEFLY: &str = "0x9 60+60x2 180x27";

const CALLS: &str = r#"calls_total{outcome="ok"}"#;
const FAULTS: &str = r#"trigger_faults{exported_namespace="shop",object="worker",state="stale"}"#;
const THROTTLED: &str = r#"cloud_requests_total{api="servicebus",outcome="throttled"}"#;
const LIMITED: &str = r#"calls_total{outcome="limit"}"#;
const DELAYS: [&str; 3] = [
    r#"background_poll_delay_seconds_bucket{le="5.0"}"#,
    r#"background_poll_delay_seconds_bucket{le="15.0"}"#,
    r#"background_poll_delay_seconds_bucket{le="+Inf"}"#,
];

/// A busy replica, and one that stands by.
const HEALTHY: [Series; 10] = [
    ("up{}", "1x40"),
    ("triggers{}", "1x40"),
    ("streams{}", "1x40"),
    (CALLS, STEADY),
    (r#"cloud_requests_total{api="servicebus",outcome="ok"}"#, STEADY),
    (DELAYS[0], STEADY),
    (DELAYS[1], STEADY),
    (DELAYS[2], STEADY),
    (r#"up{pod="standby"}"#, "1x40"),
    (r#"triggers{pod="standby"}"#, ZERO),
];

/// An alert, the series that fire it, and the ones that come close and must not.
struct Case {
    alert: &'static str,
    fault: Vec<Series>,
    harmless: Vec<Vec<Series>>,
}

fn cases() -> Vec<Case> {
    let case = |alert, fault, harmless| Case { alert, fault, harmless };
    let one = |alert, series, lasting, brief| {
        case(alert, vec![(series, lasting)], vec![vec![(series, brief)], vec![(series, ZERO)]])
    };
    let gauge = |alert, series| one(alert, series, RAISED, RAISED_BRIEFLY);
    let counter = |alert, series| one(alert, series, RISING, RISING_BRIEFLY);
    let (no_calls, no_streams) = ((CALLS, "0+60x9 540x30"), ("streams{}", DROPPED));
    vec![
        case(
            "Down",
            vec![("up{}", DROPPED), (r#"up{pod="standby"}"#, DROPPED)],
            vec![vec![("up{}", DROPPED)]],
        ),
        case(
            "Down",
            vec![("up{}", GONE), (r#"up{pod="standby"}"#, GONE)],
            vec![vec![("up{}", GONE)]],
        ),
        case(
            "NotCalled",
            vec![no_calls, no_streams],
            vec![
                vec![no_calls],
                vec![no_streams],
                vec![(CALLS, ZERO), ("streams{}", ZERO), ("triggers{}", ZERO)],
            ],
        ),
        gauge("TriggersFailing", "failing_triggers{}"),
        gauge("TriggersStale", "stale_triggers{}"),
        gauge("ObjectFaulty", FAULTS),
        gauge("HPAMetricMissing", "missing_hpa_metrics{}"),
        // A fifth of the checks are late, or a twentieth.
        case(
            "BackgroundReadsLate",
            vec![(DELAYS[0], "0+60x9 588+48x30")],
            vec![vec![(DELAYS[0], "0+57x40")]],
        ),
        counter("StaleAnswers", "stale_answers_total{}"),
        counter("Throttled", THROTTLED),
        counter("LimitReached", LIMITED),
        gauge("WakeListenersFailing", "failing_wake_listeners{}"),
        gauge("WatchesFailing", "failing_watches{}"),
        counter("TLSHandshakesFailing", "tls_handshake_failures_total{}"),
        gauge("TLSReloadFailing", "tls_reload_failing{}"),
    ]
}

/// The healthy series with `changes`, as Prometheus scrapes them from the release `job`.
fn scraped(job: &str, changes: &[Series]) -> Vec<Value> {
    let all: BTreeMap<_, _> = HEALTHY.iter().chain(changes).copied().collect();
    let series = all.into_iter().map(|(series, values)| {
        let prefix = if series.starts_with("up{") { "" } else { "queue_scaler_" };
        let series = series.replace('{', &format!(r#"{{job="{job}",namespace="keda","#));
        json!({ "series": format!("{prefix}{series}"), "values": values })
    });
    series.collect()
}

/// A test that `fired` is the only alert to have fired by minute 40, and is firing then.
fn test(name: &str, series: &[Value], fired: Option<&str>) -> Value {
    let expected = fired.iter().map(|alert| {
        // Each team is to get the alerts about its own objects.
        let namespace = if *alert == "ObjectFaulty" { "shop" } else { "keda" };
        let labels = format!(r#"{{alertname="QueueScaler{alert}",namespace="{namespace}"}}"#);
        json!({ "labels": labels, "value": 1 })
    });
    let expected: Value = expected.collect();
    let checks = ["1m", "40m"].map(|window| {
        let alerts = format!(r#"max_over_time(ALERTS{{alertstate="firing"}}[{window}])"#);
        let expr = format!("max by (alertname, namespace) ({alerts})");
        json!({ "expr": expr, "eval_time": "40m", "exp_samples": expected })
    });
    json!({ "name": name, "interval": "1m", "input_series": series, "promql_expr_test": checks })
}

#[tokio::test]
#[ignore = "needs helm and promtool"]
async fn each_alert_fires_alone_on_its_fault_and_not_on_a_near_miss_or_another_releases() {
    let objects = render("alerts: {enabled: true}").await.unwrap();
    let rules = &of_kind(&objects, "PrometheusRule")["spec"];
    let alerts = items(&rules["groups"][0]["rules"]).iter().map(|rule| text(&rule["alert"]));
    let mut covered: Vec<_> =
        cases().iter().map(|case| format!("QueueScaler{}", case.alert)).collect();
    covered.dedup();
    assert_eq!(alerts.collect::<Vec<_>>(), covered);

    let mut tests = Vec::new();
    for Case { alert, fault, harmless } in cases() {
        tests.push(test(alert, &scraped("queue-scaler", &fault), Some(alert)));
        let beside = [scraped("queue-scaler", &[]), scraped("other", &fault)].concat();
        tests.push(test(&format!("{alert} in another release"), &beside, None));
        for changes in harmless {
            let name = format!("{alert} with {changes:?}");
            tests.push(test(&name, &scraped("queue-scaler", &changes), None));
        }
    }
    let tests =
        json!({ "rule_files": ["rules.json"], "evaluation_interval": "1m", "tests": tests });
    promtool(&["test", "rules", "tests.json"], &[("rules.json", rules), ("tests.json", &tests)])
        .await;
}
