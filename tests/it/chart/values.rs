//! What values render to, and which are refused.

use std::collections::BTreeSet;

use regex::Regex;
use serde_json::json;

use super::{CHART, documents, everything, items, of_kind, offline, render, text};
use crate::support::{Clouds, sim::Google};

#[tokio::test]
#[ignore = "needs helm"]
async fn the_chart_lints_clean_and_has_the_version_of_the_binary() {
    let everything = everything(&Clouds::start().await);
    for values in [json!({}), everything] {
        let linted = offline(&["lint", "--strict", CHART], &values.to_string()).await;
        linted.unwrap_or_else(|report| panic!("{report}"));
    }
    let chart = documents(include_str!("../../../deploy/helm/queue-scaler/Chart.yaml"));
    assert_eq!(chart[0]["appVersion"], env!("CARGO_PKG_VERSION"));
}

#[tokio::test]
#[ignore = "needs helm"]
async fn by_default_one_replica_serves_keda_alone_and_a_roll_takes_none_away() {
    let objects = render("{}").await.unwrap();
    let spec = |kind| &of_kind(&objects, kind)["spec"];
    let deployment = spec("Deployment");
    assert_eq!(deployment["replicas"], 2);
    assert_eq!(deployment["strategy"]["rollingUpdate"]["maxUnavailable"], 0);
    assert_eq!(spec("Service")["sessionAffinity"], "ClientIP");
    let own = &deployment["selector"]["matchLabels"];
    for selector in [
        &spec("Service")["selector"],
        &spec("PodDisruptionBudget")["selector"]["matchLabels"],
        &spec("NetworkPolicy")["podSelector"]["matchLabels"],
    ] {
        assert_eq!(selector, own);
    }
    // One peer with both selectors. Two peers would admit either.
    let operator = json!({
        "namespaceSelector": { "matchLabels": { "kubernetes.io/metadata.name": "keda" } },
        "podSelector": { "matchLabels": { "app": "keda-operator" } },
    });
    assert_eq!(
        spec("NetworkPolicy")["ingress"],
        json!([{ "ports": [{ "port": 9090 }], "from": [operator] }, { "ports": [{ "port": 9091 }] }])
    );
}

#[tokio::test]
#[ignore = "needs helm"]
async fn the_grace_period_outlasts_the_pre_stop_sleep_and_the_servers_drain() {
    let source = include_str!("../../../src/base/timeouts.rs");
    let drain = Regex::new(r"const DRAIN: Duration = Duration::from_secs\((\d+)\)").unwrap();
    let drain: u64 = drain.captures(source).unwrap()[1].parse().unwrap();
    let objects = render("{}").await.unwrap();
    let pod = &of_kind(&objects, "Deployment")["spec"]["template"]["spec"];
    let sleep = pod["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"].as_u64().unwrap();
    assert!(pod["terminationGracePeriodSeconds"].as_u64().unwrap() > sleep + drain);
}

#[tokio::test]
#[ignore = "needs helm"]
async fn the_replicas_prefer_kedas_node_and_the_service_does_where_the_cluster_can() {
    let affinity = async |values| {
        let objects = render(values).await.unwrap();
        of_kind(&objects, "Deployment")["spec"]["template"]["spec"]["affinity"].clone()
    };
    let merged = affinity("{keda: {namespace: kube-system}, affinity: {nodeAffinity: {}}}").await;
    let term = json!({
        "topologyKey": "kubernetes.io/hostname", "namespaces": ["kube-system"],
        "labelSelector": { "matchLabels": { "app": "keda-operator" } },
    });
    let preferred = json!({ "preferredDuringSchedulingIgnoredDuringExecution": [{ "weight": 100, "podAffinityTerm": term }] });
    assert_eq!(merged, json!({ "nodeAffinity": {}, "podAffinity": preferred }));
    assert_eq!(affinity("affinity: {podAffinity: {}}").await, json!({ "podAffinity": {} }));

    for (version, expected) in [("1.33.5", None), ("1.34.1-gke.100", Some("PreferSameNode"))] {
        let args = ["template", "queue-scaler", CHART, "--kube-version", version];
        let objects = documents(&offline(&args, "{}").await.unwrap());
        assert_eq!(of_kind(&objects, "Service")["spec"]["trafficDistribution"].as_str(), expected);
    }
}

#[tokio::test]
#[ignore = "needs helm"]
async fn the_repair_of_hpas_and_its_right_are_on_unless_they_are_turned_off() {
    for (values, flag, is_granted) in [
        ("{}", Some("--repair-hpa=true"), true),
        ("repairHpa: false", Some("--repair-hpa=false"), false),
        ("kubernetes: {enabled: false}", None, false),
    ] {
        let objects = render(values).await.unwrap();
        let pod = &of_kind(&objects, "Deployment")["spec"]["template"]["spec"];
        let mut args = items(&pod["containers"][0]["args"]).iter().map(text);
        assert_eq!(args.find(|arg| arg.starts_with("--repair-hpa")), flag);
        assert_eq!(json!(objects).to_string().contains("horizontalpodautoscalers"), is_granted);
    }
}

#[tokio::test]
#[ignore = "needs helm"]
async fn events_and_their_right_are_on_unless_they_are_turned_off() {
    for (values, flag, is_granted) in [
        ("{}", Some("--events=true"), true),
        ("kubernetes: {watchNamespaces: [shop]}", Some("--events=true"), true),
        ("events: false", Some("--events=false"), false),
        ("kubernetes: {enabled: false}", None, false),
    ] {
        let objects = render(values).await.unwrap();
        let pod = &of_kind(&objects, "Deployment")["spec"]["template"]["spec"];
        let mut args = items(&pod["containers"][0]["args"]).iter().map(text);
        assert_eq!(args.find(|arg| arg.starts_with("--events")), flag);
        assert_eq!(json!(objects).to_string().contains("events.k8s.io"), is_granted);
    }
    assert!(render("events: \"off\"").await.is_err());
}

#[tokio::test]
#[ignore = "needs helm"]
async fn a_map_or_list_that_is_left_blank_is_empty() {
    let blank = "podLabels:\npodAnnotations:\nextraObjects:\nserviceAccount:\n  annotations:\ntrust:\n  files:\n";
    assert_eq!(render(blank).await.unwrap().len(), render("{}").await.unwrap().len());
}

/// `helm upgrade --reuse-values` renders the new templates with the old chart's defaults.
#[tokio::test]
#[ignore = "needs helm"]
async fn a_switch_that_is_missing_from_the_values_has_its_default() {
    let missing = "{repairHpa: null, events: null, tls: {allowPlaintext: null}}";
    assert_eq!(render(missing).await.unwrap(), render("{}").await.unwrap());
}

#[tokio::test]
#[ignore = "needs helm"]
async fn common_labels_reach_every_object_and_the_pods_but_no_selector() {
    let mut values = everything(&Clouds::start().await);
    values["commonLabels"] =
        json!({ "cost-centre": "42", "release": "other", "app.kubernetes.io/name": "other" });
    let objects = render(&values.to_string()).await.unwrap();
    let deployment = of_kind(&objects, "Deployment");
    for object in objects.iter().chain([&deployment["spec"]["template"]]) {
        let labels = &object["metadata"]["labels"];
        assert_eq!(labels["cost-centre"], "42", "{object}");
        assert_eq!(labels["app.kubernetes.io/name"], "queue-scaler", "{object}");
    }
    assert_eq!(of_kind(&objects, "ServiceMonitor")["metadata"]["labels"]["release"], "prometheus");
    // A Deployment's selector cannot be changed, so another one would fail every upgrade.
    assert_eq!(
        deployment["spec"]["selector"]["matchLabels"],
        json!({ "app.kubernetes.io/name": "queue-scaler", "app.kubernetes.io/instance": "queue-scaler" })
    );
}

#[tokio::test]
#[ignore = "needs helm"]
async fn the_deployments_annotations_roll_no_pod() {
    let annotated = render("deploymentAnnotations: {team: platform}").await.unwrap();
    let usual = render("{}").await.unwrap();
    let [annotated, usual] = [&annotated, &usual].map(|all| of_kind(all, "Deployment"));
    assert_eq!(annotated["metadata"]["annotations"], json!({ "team": "platform" }));
    assert_eq!(annotated["spec"], usual["spec"]);
}

#[tokio::test]
#[ignore = "needs helm"]
async fn outgoing_traffic_is_limited_only_when_there_are_rules() {
    let rules =
        json!([{ "to": [{ "ipBlock": { "cidr": "10.0.0.0/8" } }], "ports": [{ "port": 443 }] }]);
    for (egress, types) in [(json!([]), json!(["Ingress"])), (rules, json!(["Ingress", "Egress"]))]
    {
        let objects = render(&json!({ "networkPolicy": { "egress": egress } }).to_string()).await;
        let policy = &of_kind(objects.as_ref().unwrap(), "NetworkPolicy")["spec"];
        assert_eq!(policy["policyTypes"], types);
        assert_eq!(items(&policy["egress"]), items(&egress));
    }
}

#[tokio::test]
#[ignore = "needs helm"]
async fn every_flag_of_serve_has_a_value() {
    let clouds = Clouds::start().await;
    let flag = Regex::new(r"(?m)^ *(--[a-z-]+)(?:$|\[?=| <|  )").unwrap();
    let flags = |text: &str| -> BTreeSet<_> {
        let found = flag.captures_iter(text);
        found.map(|found| found[1].to_owned()).collect()
    };
    let mut rendered = BTreeSet::new();
    let outside_gke = json!({ "workloadIdentity": { "gcpIdentityProvider": Google::PROVIDER } });
    for values in [everything(&clouds), outside_gke] {
        let objects = render(&values.to_string()).await.unwrap();
        let pod = &of_kind(&objects, "Deployment")["spec"]["template"]["spec"];
        let args = items(&pod["containers"][0]["args"]).iter();
        rendered.extend(args.flat_map(|arg| flags(text(arg))));
    }
    // A pod reads the cluster that it runs in.
    rendered.extend(["--context", "--kubeconfig"].map(String::from));
    let help = clouds.launch().args(&["--help"]).run("serve", "").await;
    assert_eq!(rendered, flags(&help.stdout));
}

#[tokio::test]
#[ignore = "needs helm"]
async fn a_command_in_the_pod_finds_the_servers_flags_in_variables() {
    let values = json!({
        "repairHpa": true,
        "trust": { "allowHosts": ["127.0.0.1"] },
        "readings": { "refresh": "5s", "servicebusRate": 2.5 },
        "extraArgs": ["--allow-host", "a.example", "b.example", "--allow-env=A=B", "--trigger-metrics"],
        "extraEnv": [{ "name": "QUEUE_SCALER_REFRESH", "value": "9s" }],
    });
    let objects = render(&values.to_string()).await.unwrap();
    let container = &of_kind(&objects, "Deployment")["spec"]["template"]["spec"]["containers"][0];
    let variables = items(&container["env"]).iter().filter_map(|variable| {
        let name = text(&variable["name"]).strip_prefix("QUEUE_SCALER_")?;
        Some(format!("{name}={}", text(&variable["value"])))
    });
    assert_eq!(
        variables.collect::<Vec<_>>(),
        [
            // The user's own, since a name may not be given twice.
            "REFRESH=9s",
            "ADMIN_LISTEN=0.0.0.0:9091",
            "ALLOW_ENV=A=B",
            "ALLOW_HOST=127.0.0.1,a.example,b.example",
            "CLUSTER_OBJECT_NAMESPACE=keda",
            "EVENTS=true",
            "KUBERNETES=true",
            "LISTEN=0.0.0.0:9090",
            "LOG_FORMAT=text",
            "REPAIR_HPA=true",
            "SERVICEBUS_RATE=2.5",
            "TRIGGER_METRICS=true",
        ]
    );
}

#[tokio::test]
#[ignore = "needs helm"]
async fn an_identity_marks_the_account_and_the_pods_and_a_new_one_rolls_them() {
    let with = async |client| {
        let azure = json!({ "enabled": true, "clientId": client, "tenantId": "tenant" });
        let identity = json!({ "azure": azure, "gcp": { "serviceAccount": "scaler@example.com" } });
        render(&json!({ "podIdentity": identity }).to_string()).await
    };
    let (first, second) = (with("first").await.unwrap(), with("second").await.unwrap());
    assert_eq!(
        of_kind(&first, "ServiceAccount")["metadata"]["annotations"],
        json!({
            "azure.workload.identity/client-id": "first",
            "azure.workload.identity/tenant-id": "tenant",
            "iam.gke.io/gcp-service-account": "scaler@example.com",
        })
    );
    let [first, second] =
        [&first, &second].map(|all| &of_kind(all, "Deployment")["spec"]["template"]);
    assert_eq!(first["metadata"]["labels"]["azure.workload.identity/use"], "true");
    assert_ne!(first, second);
}

#[tokio::test]
#[ignore = "needs helm"]
async fn each_alert_is_documented_and_can_be_left_out() {
    let alerts = async |disabled: &[String]| -> Vec<String> {
        let values = json!({ "alerts": { "enabled": true, "disabled": disabled } });
        let objects = render(&values.to_string()).await.unwrap();
        let rules = items(&of_kind(&objects, "PrometheusRule")["spec"]["groups"][0]["rules"]);
        for rule in rules {
            assert!(text(&rule["expr"]).contains(r#"{job="queue-scaler",namespace="keda""#));
        }
        rules.iter().map(|rule| text(&rule["alert"]).into()).collect()
    };
    let all = alerts(&[]).await;
    for alert in &all {
        assert!(include_str!("../../../docs/monitoring.md").contains(alert), "{alert}");
    }
    assert_eq!(alerts(&all[1..]).await, all[..1]);
    assert_eq!(alerts(&all[..1]).await, all[1..]);
}

#[tokio::test]
#[ignore = "needs helm"]
async fn a_typo_or_a_contradiction_is_refused_by_name() {
    for (values, named) in [
        ("replicas: 3", "replicas"),
        ("kubernetes: {watchNamespace: [shop]}", "watchNamespace"),
        ("kubernetes: {watchNamespaces: shop}", "watchNamespaces"),
        // Either would otherwise widen a Role to the whole cluster.
        ("kubernetes: {watchNamespaces: ['']}", "watchNamespaces"),
        ("workloadIdentity: {namespace: [shop]}", "namespace"),
        ("workloadIdentity: {enabled: 'false'}", "enabled"),
        ("networkPolicy: {enabled: null}", "enabled"),
        ("networkPolicy: {adminFrom: [{podselector: {}}]}", "podselector"),
        // Dropped as unknown, it would leave a rule that allows everything.
        ("networkPolicy: {egress: [{port: [{port: 443}]}]}", "port"),
        ("networkPolicy: {enabled: false, egress: [{}]}", "needs networkPolicy.enabled"),
        ("commonLabels: {cost-centre: 42}", "cost-centre"),
        ("tls: {mutual: {enable: true}}", "enable"),
        ("rbac: {extraWorkloads: [{apiGroup: '*', resource: '*'}]}", "extraWorkloads"),
        ("trust: {allowHosts: ['https://bus.example']}", "allowHosts"),
        ("trust: {allowStores: ['https://*.vault.azure.net']}", "allowStores"),
        ("trust: {allowStores: [vault.example]}", "allowStores"),
        ("trust: {denyKeys: ['a,b']}", "denyKeys"),
        ("rbac: {secrets: None}", "secrets"),
        ("rbac: {secretNames: ['']}", "secretNames"),
        ("rbac: {secrets: none, secretNames: [bus]}", "all or clusterObjects"),
        ("rbac: {create: false, secrets: none}", "rbac.create is off"),
        ("{rbac: {secrets: clusterObjects}, kubernetes: {watchNamespaces: [shop]}}", "in keda"),
        ("{kubernetes: {enabled: false}, vault: {projectToken: true}}", "need kubernetes.enabled"),
        ("readings: {maxStale: 0}", "maxStale"),
        ("readings: {refresh: '2'}", "refresh"),
        ("readings: {servicebusRate: 0}", "servicebusRate"),
        ("alerts: {disabled: [QueueScalerGone]}", "disabled"),
        ("tls: {mutual: {enabled: true}}", "need tls.enabled"),
        ("tls: {enabled: true, mutual: {caSecretName: ca}}", "needs tls.mutual.enabled"),
        ("tls: {enabled: true, certManager: {enabled: true}}", "issuerRef.name"),
        ("serviceAccount: {create: false}", "serviceAccount.name"),
        (
            "{serviceAccount: {create: false, name: own}, podIdentity: {gcp: {serviceAccount: a@b}}}",
            "cannot annotate",
        ),
        (
            "{kubernetes: {enabled: false}, workloadIdentity: {enabled: true}}",
            "need kubernetes.enabled",
        ),
        ("podIdentity: {azure: {clientId: id}}", "podIdentity.azure.enabled"),
        (
            "{kubernetes: {enabled: false}, workloadIdentity: {enabled: true}}",
            "need kubernetes.enabled",
        ),
        (
            "{kubernetes: {watchNamespaces: [shop]}, workloadIdentity: {namespaces: [other]}}",
            "has other",
        ),
    ] {
        let Err(error) = render(values).await else {
            panic!("{values} was accepted");
        };
        assert!(error.contains(named), "{values}: {error}");
    }
}
