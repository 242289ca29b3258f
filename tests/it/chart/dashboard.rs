//! The Grafana dashboard's queries. No test draws it.

use regex::Regex;
use serde_json::{Value, json};

use super::{items, of_kind, promtool, render, text};
use crate::support::Clouds;

/// The queries of the panels and of the variables, as Grafana would send them to Prometheus.
async fn queries() -> Vec<String> {
    let objects = render("dashboard: {enabled: true}").await.unwrap();
    let map = of_kind(&objects, "ConfigMap");
    assert_eq!(map["metadata"]["labels"]["grafana_dashboard"], "1");
    let dashboard: Value = serde_json::from_str(text(&map["data"]["queue-scaler.json"])).unwrap();
    let variables = items(&dashboard["templating"]["list"]);
    let listed = variables.iter().filter_map(|variable| {
        Some(text(&variable["query"]).strip_prefix("label_values(")?.rsplit_once(',')?.0)
    });
    let targets = items(&dashboard["panels"]).iter().flat_map(|panel| items(&panel["targets"]));
    let queries = targets.map(|target| text(&target["expr"])).chain(listed).map(|query| {
        let fill =
            |query: String, it: &Value| query.replace(&format!("${}", text(&it["name"])), "x");
        let query = variables.iter().fold(query.replace("$__rate_interval", "2m"), fill);
        assert!(!query.contains('$'), "{query} has an unknown variable");
        query
    });
    let queries: Vec<_> = queries.collect();
    assert!(queries.len() > items(&dashboard["panels"]).len());
    queries
}

#[tokio::test]
#[ignore = "needs helm and promtool"]
async fn every_query_parses() {
    let rule = |(index, query)| json!({ "record": format!("query{index}"), "expr": query });
    let rules: Value = queries().await.into_iter().enumerate().map(rule).collect();
    let file = json!({ "groups": [{ "name": "dashboard", "rules": rules }] });
    promtool(&["check", "rules", "rules.json"], &[("rules.json", &file)]).await;
}

#[tokio::test]
#[ignore = "needs helm"]
async fn every_query_names_only_metrics_that_the_scaler_has() {
    let clouds = Clouds::start().await;
    let scaler = clouds.serve().await;
    clouds.bus.set("orders", 1);
    scaler.poll(&clouds.queue("orders")).await.unwrap();
    let page = scaler.page("/metrics").await.1;
    let types = page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' '));
    let served = types.map(|(name, kind)| match kind {
        "counter" => format!("{name}_total"),
        "histogram" => format!("{name}_bucket"),
        _ => name.to_owned(),
    });
    // Prometheus itself adds `up`.
    let served: Vec<_> = served.chain(["up".to_owned()]).collect();
    let metric = Regex::new(r"(\w+)\{|(queue_scaler_\w+)").unwrap();
    for query in queries().await {
        assert!(metric.is_match(&query), "{query}");
        for (_, [name]) in metric.captures_iter(&query).map(|found| found.extract()) {
            assert!(served.iter().any(|it| it == name), "the scaler has no {name}");
        }
    }
}
