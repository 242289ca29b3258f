//! The values that say what triggers may reach, and the notes that warn of wide ones.

use serde_json::{Value, json};

use super::{CHART, items, of_kind, offline, render, text};

const HARDENED: &str = include_str!("../../../deploy/helm/queue-scaler/values-hardened.yaml");

async fn pod(values: &str) -> Value {
    of_kind(&render(values).await.unwrap(), "Deployment")["spec"]["template"]["spec"].clone()
}

/// The arguments that the default values do not give.
async fn added_args(values: &str) -> Vec<String> {
    let [usual, own] = [pod("{}").await, pod(values).await];
    let [usual, own] = [&usual, &own].map(|pod| items(&pod["containers"][0]["args"]));
    own.iter().filter(|arg| !usual.contains(arg)).map(|arg| text(arg).to_owned()).collect()
}

#[tokio::test]
#[ignore = "needs helm"]
async fn stores_and_denied_keys_become_flags_only_when_they_are_given() {
    let values = "
trust: {allowStores: ['https://vault.example:8200', projects/shop], denyKeys: ['*FromSecret', podIdentity]}
vault: {audience: corp}
googleEndpoints: {secretManager: 'https://secrets.example'}";
    assert_eq!(
        added_args(values).await,
        [
            "--allow-store=https://vault.example:8200,projects/shop",
            "--deny-key=*FromSecret,podIdentity",
            "--secret-manager-endpoint=https://secrets.example",
            "--vault-audience=corp",
        ]
    );
    let usual = pod("{}").await;
    assert!(!usual.to_string().to_lowercase().contains("vault"), "{usual}");
}

#[tokio::test]
#[ignore = "needs helm"]
async fn the_token_for_vault_has_its_audience_and_lies_where_the_flag_says() {
    for (given, audience) in [("", "vault"), ("corp", "corp")] {
        let values = json!({ "vault": { "projectToken": true, "audience": given } }).to_string();
        let pod = pod(&values).await;
        let (volume, mount) = (&pod["volumes"][0], &pod["containers"][0]["volumeMounts"][0]);
        assert_eq!(volume["name"], mount["name"]);
        let token = json!({ "path": "token", "audience": audience, "expirationSeconds": 600 });
        assert_eq!(volume["projected"]["sources"], json!([{ "serviceAccountToken": token }]));
        let flag = format!("--vault-token-file={}/token", text(&mount["mountPath"]));
        assert!(added_args(&values).await.contains(&flag));
    }
}

#[tokio::test]
#[ignore = "needs helm"]
async fn the_hardened_values_grant_no_secret_and_trust_no_tenant() {
    let objects = render(HARDENED).await.unwrap();
    let rules = objects.iter().flat_map(|object| items(&object["rules"]));
    let resources: Vec<_> = rules.flat_map(|rule| items(&rule["resources"])).map(text).collect();
    assert!(resources.contains(&"scaledobjects") && !resources.contains(&"secrets"));
    let ingress = items(&of_kind(&objects, "NetworkPolicy")["spec"]["ingress"]);
    assert!(ingress.iter().all(|rule| rule["from"].is_array()));
    assert_eq!(
        added_args(HARDENED).await,
        [
            "--deny-key=clusterTriggerAuthentication,*FromSecret,*FromFile,podIdentity,identityOwner",
            "--log-format=json",
            "--trust-namespace=keda",
        ]
    );
}

#[tokio::test]
#[ignore = "needs helm"]
async fn the_notes_warn_of_tokens_without_a_limit_and_of_a_wildcard_over_azure() {
    for (values, warned) in [
        ("{}", None),
        (HARDENED, None),
        ("workloadIdentity: {enabled: true}", Some("workloadIdentity has no limit")),
        ("workloadIdentity: {enabled: true, namespaces: [shop]}", None),
        ("workloadIdentity: {enabled: true, serviceAccountNames: [worker]}", None),
        ("{workloadIdentity: {enabled: true}, kubernetes: {watchNamespaces: [shop]}}", None),
        ("trust: {allowHosts: ['*.servicebus.windows.net']}", Some("*.servicebus.windows.net")),
        ("trust: {allowHosts: [a.example, '*.ChinaCloudApi.cn']}", Some("*.ChinaCloudApi.cn")),
        ("trust: {allowHosts: ['*.net']}", Some("*.net")),
        (
            "trust: {allowHosts: [shop.servicebus.windows.net, '*.corp.example', '*.dows.net']}",
            None,
        ),
    ] {
        let install = ["install", "queue-scaler", CHART, "--dry-run=client"];
        let printed = offline(&install, values).await.unwrap();
        let warnings: Vec<_> =
            printed.lines().filter_map(|l| l.strip_prefix("WARNING: ")).collect();
        assert_eq!(warnings.len(), warned.iter().len(), "{values}: {warnings:?}");
        assert!(warned.is_none_or(|words| warnings[0].starts_with(words)), "{warnings:?}");
    }
}
