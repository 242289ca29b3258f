//! `check --offline`, and where in the files each report is.

use serde_json::{Value, json};

use super::{check, own, secret};
use crate::{
    migrate::{authentication, scaled_object, stream},
    support::{
        Cases, Clouds,
        objects::{from_secret, set, vault_at},
    },
};

const BUS: &str = "source=azure-servicebus connectionFromSecret=bus/connection";
const PUBSUB: &str = "source=gcp-pubsub credentialsFromEnv=KEY";

/// Its trigger starts on line 9. `keys` are `KEY: VALUE` lines.
fn manifest(name: &str, keys: &[&str]) -> String {
    format!(
        "---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{name: {name}, namespace: shop}}
spec:
  scaleTargetRef: {{name: {name}}}
  fallback: {{failureThreshold: 3, replicas: 1}}
  triggers:
    - type: external-push
      metadata:
        scalerAddress: queue-scaler.keda:9090
        source: azure-servicebus
        connectionFromSecret: bus/connection
        {}
",
        keys.join("\n        ")
    )
}

/// `keys` are `KEY=VALUE` pairs with spaces between them.
fn trigger(keys: &str) -> Value {
    own("external-push", keys.split(' ').filter_map(|pair| pair.split_once('=')).collect())
}

/// Checks that the first trigger has a fault with these words, or none if they are empty.
async fn judged(clouds: &Clouds, objects: &[Value], words: &str) {
    let (code, reports) = check(clouds.launch(), &["--offline", "-f", "-"], &stream(objects)).await;
    let fault = reports[0]["error"]["message"].as_str().unwrap_or_default();
    assert!(fault.contains(words) && fault.is_empty() == words.is_empty(), "{fault}");
    assert_eq!(code, i32::from(!words.is_empty()));
}

#[tokio::test]
async fn with_no_secret_at_hand_each_fault_is_named_by_file_and_line() {
    let clouds = Clouds::start().await;
    let input = [
        manifest("good", &["queueName: orders"]),
        manifest("target", &["queueName: orders", "messageCount: five"]),
        manifest("regex", &["queueName: orders-(", "useRegex: \"true\""]),
        manifest("no-queue", &["messageCount: \"5\""]),
    ]
    .concat();
    clouds.file("apps/all.yaml", &input);
    let launch = clouds.launch().folder(clouds.folder.path());
    let offline = launch.clone().args(&["--offline"]);

    let ended = offline.clone().args(&["-f", "apps"]).run("check", "").await;
    let lines: Vec<_> = ended.stdout.lines().collect();
    let expected = [
        ("apps/all.yaml:23", "messageCount \"five\" is not a number"),
        ("apps/all.yaml:38", "queueName \"orders-(\""),
        ("apps/all.yaml:53", "queueName is missing"),
        ("apps/all.yaml:9", " good "),
    ];
    for (line, (position, words)) in lines[1..5].iter().zip(expected) {
        assert!(line.contains(position) && line.contains(words), "{}", ended.stdout);
    }
    ended.assert_says(1, &["Triggers: 1 good, 0 warned, 3 failing."]);

    // Without --offline the Secret is needed, but it hides no fault that the manifest shows.
    let (code, reports) = check(launch, &["-f", "-"], &input).await;
    let causes = ["is not in the input", "\"five\"", "orders-(", "is not in the input"];
    for ((report, line), cause) in reports.iter().zip([9, 23, 38, 53]).zip(causes) {
        assert_eq!((&report["file"], &report["line"]), (&json!("standard input"), &json!(line)));
        assert!(report["error"]["message"].as_str().unwrap().contains(cause), "{report}");
    }
    assert_eq!((code, reports.len()), (1, 4));
}

#[tokio::test]
async fn a_reference_neither_causes_a_fault_nor_hides_one() {
    let (clouds, mut cases) = (Clouds::start().await, Cases::default());
    let identity = "source=azure-servicebus queueName=q podIdentity=azure-workload";
    for (base, keys, words) in [
        (BUS, "queueName=%QUEUE% messageCountFromEnv=N countFromFile=count", ""),
        (BUS, "queueName=%QUEUE% activationMessageCount=few", "\"few\""),
        (BUS, "queueName=q messageAgeFromEnv=AGE activationMessageAge=2m", ""),
        (BUS, "queueName=q messageAgeFromEnv=AGE activationMessageAge=soon", "\"soon\""),
        (BUS, "queueName=q messageAgeFromEnv=AGE messageCount=5", "both given"),
        (BUS, "queueName=q-.* useRegexFromEnv=REGEX", ""),
        (BUS, "queueName=q sessionCount=2 useRegexFromEnv=REGEX", ""),
        (BUS, "queueName=q-( useRegexFromEnv=REGEX", "q-("),
        (BUS, "queueName=q useRegexFromEnv=REGEX operation=most", "\"most\""),
        (BUS, "topicNameFromEnv=TOPIC", "subscriptionName is missing"),
        (BUS, "queueName=q messageCount=%N%", "the HPA keeps its target"),
        (BUS, "queueNameFromSecret=no-key", "NAME/KEY"),
        (BUS, "queueName=q podIdentityFromEnv=PROVIDER", ""),
        (BUS, "queueName=${ENV}-orders messageCount=${COUNT}", ""),
        (BUS, "queueName=${ENV}-orders maxStale=long", "\"long\""),
        (BUS, "queueName=^a$(b useRegex=true", "^a$(b"),
        ("source=azure-servicebus", "queueName=q connectionFromSecret=${S}", ""),
        (
            "source=azure-servicebus",
            "queueName=q connectionFromSecret=${S}/k messageCount=x",
            "\"x\"",
        ),
        ("source=azure-servicebus", "queueName=q triggerAuthentication=bus-${ENV}", ""),
        (PUBSUB, "subscriptionName=orders wakeSubscription=orders", "own subscription"),
        (PUBSUB, "subscriptionName=sub-${ENV} topicName=events", "both given"),
        ("source=azure-servicebus", "queueName=q", "connection is missing"),
        ("source=azure-servicebus", "queueName=q connection=Endpoint=nowhere", "connection"),
        (identity, "namespace=%BUS% cloud=Private endpointSuffixFromEnv=SUFFIX", ""),
        (identity, "namespace=bus identityOwner=workload", ""),
        (identity, "namespace=bus identityOwner=me", "\"me\""),
        (identity, "namespace=%BUS% cloud=Mars", "\"Mars\""),
        (identity, "namespace=%BUS% identityTenantId=a/b", "not an ID"),
        (identity, "", "namespace is missing"),
        (PUBSUB, "topicName=events modeFromEnv=MODE projectIdFromEnv=PROJECT", ""),
        (PUBSUB, "topicName=events modeFromEnv=MODE aggregation=most", "\"most\""),
        (PUBSUB, "subscriptionName=%S% modeFromEnv=M wakeSubscription=%W% wakeCount=100", ""),
        (PUBSUB, "subscriptionName=%S% modeFromEnv=M wakeSubscription=%W% wakeCount=x", "\"x\""),
        (PUBSUB, "subscriptionName=%S% modeFromEnv=MODE replicaRateFromEnv=RATE", ""),
        (PUBSUB, "subscriptionName=%S% replicaRateFromEnv=RATE value=5", "both targets"),
        (identity, "connectionFromEnv=BUS", "displaces connection"),
        (PUBSUB, "subscriptionName=orders podIdentity=azure-workload", "does not fit"),
        ("source=gcp-pubsub", "subscriptionName=orders podIdentity=gcp", ""),
        ("source=gcp-pubsub", "subscriptionName=orders", "credentials is missing"),
    ] {
        let objects = [scaled_object([trigger(&format!("{base} {keys}"))])];
        cases.check(keys, judged(&clouds, &objects, words)).await;
    }
}

#[tokio::test]
async fn an_authentication_is_judged_if_it_is_in_the_input_and_trusted_if_not() {
    let (clouds, mut cases) = (Clouds::start().await, Cases::default());
    let token = json!({ "authentication": "token", "credential": { "token": "t" } });
    let identity = json!({ "podIdentity": { "provider": "azure-workload" } });
    let aws = json!({ "awsSecretManager": { "secrets": [{ "parameter": "connection" }] } });
    for (keys, spec, words) in [
        ("queueName=q", None, ""),
        ("queueName=q namespace=bus", None, ""),
        ("queueName=q namespace=bus cloud=Mars", None, "\"Mars\""),
        ("", None, "TriggerAuthentication \"auth\" gives it"),
        ("", Some(from_secret("bus", &["connection", "queueName"])), ""),
        ("queueName=q", Some(from_secret("bus", &["connectionString"])), "was connection meant"),
        ("queueName=q", Some(identity), "namespace is missing"),
        ("queueName=q", Some(vault_at(&clouds.google.url(), token)), ""),
        ("queueName=q", Some(vault_at(&clouds.google.url(), json!({}))), "authentication is"),
        ("queueName=q", Some(from_secret("bus-${ENV}", &["connection"])), ""),
        ("queueName=q", Some(aws), "not supported"),
        ("queueName=q", Some(json!({ "secretTargetRef": "bus" })), "unexpected shape"),
    ] {
        let referring = trigger(&format!("source=azure-servicebus {keys}"));
        let object = scaled_object([set(referring, "authenticationRef.name", "auth")]);
        let given = spec.as_ref().map(|spec| authentication("auth", spec));
        let objects: Vec<_> = [object].into_iter().chain(given).collect();
        cases.check((keys, &spec), judged(&clouds, &objects, words)).await;
    }
    assert_eq!(clouds.google.wire.count(""), 0);
}

#[tokio::test]
async fn no_trigger_is_judged_by_another_environments_authentication() {
    let referring =
        set(trigger("source=azure-servicebus queueName=q"), "authenticationRef.name", "auth");
    let identity = json!({ "podIdentity": { "provider": "azure-workload" } });
    let [dev, prod] =
        [from_secret("bus", &["connection"]), identity].map(|it| authentication("auth", &it));
    judged(&Clouds::start().await, &[scaled_object([referring]), dev, prod], "").await;
}

#[tokio::test]
async fn what_the_api_server_or_keda_would_refuse_is_a_fault() {
    let (clouds, mut cases) = (Clouds::start().await, Cases::default());
    let good = trigger(&format!("{BUS} queueName=q"));
    let built_in = json!({ "type": "azure-servicebus", "metadata": { "queueName": "q", "connectionFromEnv": "BUS" } });
    for (base, field, value, words) in [
        (&good, "metadata.messageCount", json!(5), "put it in quotes"),
        (&built_in, "metadata.useRegex", json!(false), "put it in quotes"),
        (&good, "type", json!("external-Push"), "no trigger of type \"external-Push\""),
        (&good, "type", Value::Null, "write external-push or external"),
        (&built_in, "type", json!("Azure-ServiceBus"), "write azure-servicebus"),
        (&good, "metricType", json!("Utilization"), "refuses metricType"),
        (&good, "metricType", json!("Value"), ""),
        (&good, "authenticationRef", json!("bus"), "authenticationRef has an unexpected shape"),
    ] {
        let objects = [scaled_object([set(base.clone(), field, value.clone())])];
        cases.check((field, &value), judged(&clouds, &objects, words)).await;
    }
    for (field, value, words) in [
        ("metadata.name", json!(2024), "name has an unexpected shape"),
        ("metadata", json!("worker"), "metadata has an unexpected shape"),
        ("spec.scaleTargetRef", json!("worker"), "scaleTargetRef has an unexpected shape"),
    ] {
        let objects = [set(scaled_object([good.clone()]), field, value)];
        cases.check(field, judged(&clouds, &objects, words)).await;
    }
}

#[tokio::test]
async fn no_cloud_cluster_variable_or_secret_is_read() {
    let clouds = Clouds::start().await;
    let keys = format!("{BUS} queueNameFromSecret=bus/queue messageCountFromEnv=TARGET");
    let stored = json!({ "connection": clouds.bus.connection(), "queue": "not a name" });
    let input = stream(&[scaled_object([trigger(&keys)]), secret("bus", &stored)]);
    let launch = (clouds.launch().env("TARGET", "five"))
        .env("QUEUE_SCALER_KUBERNETES", "true")
        .env("KUBECONFIG", clouds.file("kubeconfig", "["))
        .env("SSL_CERT_FILE", clouds.file("none.pem", ""));
    let ended = launch.args(&["--offline", "-f", "-"]).run("check", input).await;
    ended.assert_says(0, &["standard input:1: ScaledObject shop/worker", "(not read), from"]);
    assert_eq!(clouds.bus.wire.count(""), 0);
}

#[tokio::test]
async fn strict_also_fails_on_a_warning_or_on_what_is_not_checked() {
    let clouds = Clouds::start().await;
    let good = manifest("good", &["queueName: orders"]);
    let built_in = good
        .replace(
            "type: external-push",
            "type: azure-servicebus\n      authenticationRef: {name: a}",
        )
        .lines()
        .filter(|line| {
            !["scalerAddress", "source", "FromSecret"].iter().any(|it| line.contains(it))
        })
        .collect::<Vec<_>>()
        .join("\n");
    for (input, outcome, code) in [
        (good.clone(), "good", 0),
        (built_in, "good", 0),
        (manifest("typo", &["queueName: orders", "messageCont: \"5\""]), "warned", 1),
        (good.replace("shop", "\"${NAMESPACE}\""), "good", 0),
        (manifest("flux", &["queueName: orders", "podIdentity: ${PROVIDER}"]), "notChecked", 1),
    ] {
        for (flags, code) in [(&[][..], 0), (&["--strict"], code)] {
            let launch = clouds.launch().args(flags);
            let (ended, reports) = check(launch, &["--offline", "-f", "-"], &input).await;
            assert_eq!((ended, &reports[0]["outcome"]), (code, &json!(outcome)), "{reports:?}");
        }
    }
}

#[tokio::test]
async fn triggers_in_helm_values_are_named_and_templates_with_none_share_a_line() {
    let clouds = Clouds::start().await;
    clouds.file("repo/values.yaml", "keda:\n  triggers:\n    - type: azure-servicebus\n");
    clouds.file("repo/prod.yaml", "# source: gcp-pubsub\nmetadata:\n  source: gcp-pubsub\n");
    for number in 0..53 {
        clouds.file(
            &format!("repo/templates/{number}.yaml"),
            "{{- if .Values.a }}\na: 1\n{{- end }}\n",
        );
    }
    let launch = clouds.launch().folder(clouds.folder.path());
    let skipped = "53 templates that show no trigger are skipped";

    let ended = launch.clone().args(&["-f", "repo"]).run("check", "").await;
    let expected =
        ["repo/prod.yaml:3: not checked", "repo/values.yaml:3: not checked", skipped, "rendered"];
    assert_eq!((ended.code, ended.stderr.lines().count()), (Some(2), 4), "{ended:?}");
    assert!(ended.stderr.lines().zip(expected).all(|(it, words)| it.contains(words)), "{ended:?}");

    let migrate = launch.clone().args(&["--address", "127.0.0.1:9090", "--in-place", "repo"]);
    let ended = migrate.run("migrate", "").await;
    let expected = ["repo/values.yaml:3: not handled", skipped, "Files skipped: 53."];
    assert_eq!((ended.code, ended.stderr.lines().count()), (Some(0), 3), "{ended:?}");
    assert!(ended.stderr.lines().zip(expected).all(|(it, words)| it.contains(words)), "{ended:?}");

    let good = manifest("good", &["queueName: orders"]);
    clouds.file("repo/good.yaml", &good);
    let offline = launch.args(&["--offline", "-f", "repo"]);
    offline.run("check", "").await.assert_says(0, &["1 good, 0 warned, 0 failing, 2 not checked."]);
    offline.clone().args(&["--strict"]).run("check", "").await.assert_says(1, &[]);

    clouds.file("repo/broken.yaml", good.replace("  triggers:", "  triggers: ["));
    let ended = offline.run("check", "").await;
    let first = ended.stderr.lines().next().unwrap();
    assert!(ended.code == Some(1) && first.contains("broken.yaml is skipped"), "{ended:?}");
}
