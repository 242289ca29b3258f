//! The Helm chart, through the real helm. No pod runs on the test control plane, so the tests do
//! the kubelet's part: they start the binary as the installed Deployment describes it.

mod alerts;
mod dashboard;
mod extra_objects;
mod install;
mod trust;
mod values;

use std::process::Stdio;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tokio::{io::AsyncWriteExt, process::Command};

use crate::support::{
    Clouds, ControlPlane, Scaler, eventually,
    objects::{documents, object},
    sim::Google,
};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/helm/queue-scaler");

/// Runs a helm command that needs no cluster, with `values` in YAML or JSON.
async fn offline(args: &[&str], values: &str) -> Result<String, String> {
    let home = tempfile::tempdir().unwrap();
    let mut child = Command::new("helm")
        .args(args)
        .args(["--namespace=keda", "--values=-"])
        .env("HOME", home.path())
        .env("KUBECONFIG", home.path().join("none"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("helm is needed on PATH");
    let mut stdin = child.stdin.take().unwrap();
    stdin.write_all(values.as_bytes()).await.unwrap();
    drop(stdin);
    let output = child.wait_with_output().await.unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|b| String::from_utf8(b).unwrap());
    match output.status.success() {
        true => Ok(stdout),
        false => Err(stdout + &stderr),
    }
}

/// The objects of the release `queue-scaler` in the namespace `keda`.
pub(crate) async fn render(values: &str) -> Result<Vec<Value>, String> {
    let text = offline(&["template", "queue-scaler", CHART], values).await?;
    Ok(documents(&text))
}

/// Runs promtool in a folder that holds these files, and fails with its report.
async fn promtool(args: &[&str], files: &[(&str, &Value)]) {
    let folder = tempfile::tempdir().unwrap();
    for (name, contents) in files {
        std::fs::write(folder.path().join(name), contents.to_string()).unwrap();
    }
    let output = Command::new("promtool").args(args).current_dir(&folder).output().await;
    let output = output.expect("promtool is needed on PATH");
    let report = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&report));
}

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    let found = objects.iter().find(|object| object["kind"] == kind);
    found.unwrap_or_else(|| panic!("there is no {kind}"))
}

pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

pub(crate) async fn create_namespaces(plane: &ControlPlane, names: &[&str]) {
    let namespace = |name| {
        json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name } }).to_string()
    };
    plane.apply(&names.iter().map(namespace).collect::<String>()).await;
}

/// Stand-ins, which take any fields, for the CRDs of cert-manager and the Prometheus Operator.
pub(crate) async fn install_other_crds(plane: &ControlPlane) {
    let crds = [
        ("cert-manager.io", "Certificate"),
        ("cert-manager.io", "Issuer"),
        ("monitoring.coreos.com", "PodMonitor"),
        ("monitoring.coreos.com", "PrometheusRule"),
        ("monitoring.coreos.com", "ServiceMonitor"),
    ];
    let crds = crds.map(|(group, kind)| ControlPlane::crd(group, "v1", kind, "Namespaced"));
    plane.apply(&crds.concat()).await;
    // kubectl fails, and does not wait, while a CRD has no conditions yet.
    let wait = ["wait", "--for=condition=Established", "crd", "--all"];
    eventually("the CRDs", async || plane.try_kubectl(&wait, "").await.is_ok()).await;
}

/// The release `queue-scaler` in the namespace `keda`.
pub(crate) struct Release<'a>(pub(crate) &'a ControlPlane);

impl Release<'_> {
    pub(crate) async fn helm(&self, args: &[&str], input: &str) -> String {
        let args = [args, &["--namespace=keda"]].concat();
        let outcome = self.0.run("helm", &args, input).await;
        outcome.unwrap_or_else(|error| panic!("helm {args:?}: {error}"))
    }

    /// Returns what helm prints, which ends with the chart's notes.
    pub(crate) async fn install(&self, values: &Value) -> String {
        let args = ["install", "queue-scaler", CHART, "--values=-"];
        self.helm(&args, &values.to_string()).await
    }

    async fn upgrade(&self, values: &Value) {
        let args = ["upgrade", "queue-scaler", CHART, "--values=-"];
        self.helm(&[&args[..], &["--reset-values"]].concat(), &values.to_string()).await;
    }

    /// Also checks that nothing of the release is left.
    pub(crate) async fn uninstall(&self) {
        self.helm(&["uninstall", "queue-scaler"], "").await;
        assert_eq!(self.objects().await, [""; 0]);
    }

    /// What the release has in the cluster, as `Kind` or `Kind namespace`, in order.
    async fn objects(&self) -> Vec<String> {
        let kinds = "deployments,services,serviceaccounts,networkpolicies,poddisruptionbudgets,\
                     roles,rolebindings,clusterroles,clusterrolebindings";
        let own = "--selector=app.kubernetes.io/instance=queue-scaler";
        let list = ["get", kinds, own, "--all-namespaces", "--output=json"];
        let list: Value = serde_json::from_str(&self.0.kubectl(&list, "").await).unwrap();
        let name = |object: &Value| match object["metadata"]["namespace"].as_str() {
            Some(namespace) => format!("{} {namespace}", text(&object["kind"])),
            None => text(&object["kind"]).to_owned(),
        };
        let mut names: Vec<_> = items(&list["items"]).iter().map(name).collect();
        names.sort();
        names
    }

    pub(crate) async fn get(&self, object: &str) -> Value {
        let args = ["get", object, "--namespace=keda", "--output=json"];
        serde_json::from_str(&self.0.kubectl(&args, "").await).unwrap()
    }

    /// Starts the binary with the Deployment's arguments, variables, volumes and token.
    /// Only the listen addresses and the root of the mounts differ from a pod's.
    pub(crate) async fn run(&self, clouds: &Clouds) -> Scaler {
        let deployment = self.get("deployment/queue-scaler").await;
        let pod = &deployment["spec"]["template"]["spec"];
        let container = &pod["containers"][0];
        let account = text(&pod["serviceAccountName"]);
        for mount in items(&container["volumeMounts"]) {
            let mut volumes = items(&pod["volumes"]).iter();
            let volume = volumes.find(|volume| volume["name"] == mount["name"]);
            let (volume, folder) = (volume.unwrap(), text(&mount["mountPath"]));
            match &volume["projected"]["sources"][0]["serviceAccountToken"] {
                Value::Null => self.mount(clouds, &volume["secret"], folder).await,
                token => self.project(clouds, token, account, folder).await,
            }
        }
        let (subcommand, args) = items(&container["args"]).split_first().unwrap();
        assert_eq!(subcommand, "serve");
        let args = args.iter().map(|arg| match text(arg).split_once('=') {
            Some((flag @ ("--listen" | "--admin-listen"), _)) => format!("{flag}=127.0.0.1:0"),
            Some((flag, path)) if path.starts_with('/') => {
                format!("{flag}={}{path}", clouds.folder.path().display())
            }
            _ => text(arg).to_owned(),
        });
        let mut launch = clouds
            .launch()
            .args(&args.collect::<Vec<_>>())
            // The chart's values must allow the simulated namespace themselves.
            .env("QUEUE_SCALER_ALLOW_HOST", "");
        for variable in items(&container["env"]) {
            launch = launch.env(text(&variable["name"]), text(&variable["value"]));
        }
        if pod["automountServiceAccountToken"] == true {
            launch = launch.env("KUBECONFIG", self.0.kubeconfig("keda", account).await);
        }
        let scaler = launch.serve().await;
        scaler.ready().await;
        scaler
    }

    async fn project(&self, clouds: &Clouds, source: &Value, account: &str, folder: &str) {
        let audience = format!("--audience={}", text(&source["audience"]));
        let duration = format!("--duration={}s", source["expirationSeconds"]);
        let args = ["create", "token", account, "--namespace=keda", &audience, &duration];
        let token = self.0.kubectl(&args, "").await;
        clouds.file(&format!(".{folder}/{}", text(&source["path"])), token);
    }

    async fn mount(&self, clouds: &Clouds, source: &Value, folder: &str) {
        let secret = format!("secret/{}", text(&source["secretName"]));
        let chosen = items(&source["items"]);
        for (key, value) in self.get(&secret).await["data"].as_object().unwrap() {
            let path = match chosen.iter().find(|item| item["key"] == **key) {
                Some(item) => text(&item["path"]),
                None if chosen.is_empty() => key,
                None => continue,
            };
            let contents = BASE64_STANDARD.decode(text(value)).unwrap();
            clouds.file(&format!(".{folder}/{path}"), contents);
        }
    }
}

/// Stops the scaler, and checks that it warned of nothing, such as a refused watch or an unknown key.
pub(crate) async fn assert_quiet(scaler: Scaler) {
    let log = scaler.stop().await;
    // The API server may turn away the first watch of a new kind, while it fills its cache.
    let mut lines = log.lines().filter(|line| !line.contains("TooManyRequests"));
    assert!(!lines.any(|line| line.contains("WARN")), "{log}");
}

pub(crate) fn secret(namespace: &str, name: &str, data: &Value) -> String {
    object("v1", "Secret", &format!("{namespace}/{name}"), json!({ "stringData": data }))
        .to_string()
}

/// Values that turn on everything the chart has. Google's endpoints are the simulated ones.
fn everything(clouds: &Clouds) -> Value {
    let google = clouds.google.url();
    let prometheus = json!({ "namespaceSelector": { "matchLabels": { "team": "monitoring" } } });
    json!({
        "image": { "digest": format!("sha256:{}", "0".repeat(64)) },
        "imagePullSecrets": [{ "name": "registry" }],
        "kubernetes": { "watchNamespaces": ["shop", "keda"] },
        "rbac": { "extraWorkloads": [{ "apiGroup": "argoproj.io", "resource": "rollouts" }] },
        "serviceAccount": { "annotations": { "team": "platform" } },
        "trust": {
            "allowHosts": ["127.0.0.1", "*.corp.example"],
            "allowStores": ["https://vault.example:8200", "projects/example-project"],
            "denyKeys": ["clusterTriggerAuthentication", "*FromSecret"],
            "allowEnv": ["SHARED_*"],
            "files": { "bus": { "secret": { "secretName": "shared-bus" } } },
            "namespaces": ["shop"],
        },
        "vault": { "audience": "vault.example", "projectToken": true },
        "podIdentity": {
            "azure": { "enabled": true, "clientId": "client", "tenantId": "tenant" },
            "gcp": { "serviceAccount": "scaler@example-project.iam.gserviceaccount.com" },
        },
        "workloadIdentity": { "enabled": true, "gkeCluster": Google::CLUSTER },
        "readings": {
            "refresh": "1s", "pubsubRefresh": "1m30s", "maxStale": "0s", "servicebusRate": 2.5, "wakeHold": "5m",
            "amqpPort": clouds.bus.amqp.port,
        },
        "googleEndpoints": {
            "monitoring": google, "pubsub": google, "sts": google, "iamCredentials": google, "secretManager": google,
        },
        "log": { "format": "json", "filter": "debug" },
        "tls": {
            "enabled": true,
            "allowPlaintext": true,
            "certManager": { "enabled": true, "issuerRef": { "name": "ca" }, "extraDnsNames": ["scaler.example"] },
            "mutual": { "enabled": true, "caSecretName": "clients" },
        },
        "service": { "port": 443, "annotations": { "team": "platform" } },
        "networkPolicy": {
            "extraGrpcFrom": [{ "ipBlock": { "cidr": "10.1.0.0/16" } }],
            "adminFrom": [prometheus],
            "egress": [{ "ports": [{ "port": 443 }] }],
        },
        "serviceMonitor": { "enabled": true, "labels": { "release": "prometheus" } },
        "alerts": { "enabled": true, "labels": { "release": "prometheus" } },
        "dashboard": { "enabled": true, "annotations": { "grafana_folder": "KEDA" } },
        "repairHpa": true,
        "events": true,
        "triggerMetrics": true,
        "commonLabels": { "cost-centre": "42" },
        "deploymentAnnotations": { "team": "platform" },
        "podLabels": { "team": "platform" },
        "podAnnotations": { "team": "platform" },
        "priorityClassName": "system-cluster-critical",
        "tolerations": [{ "key": "system", "operator": "Exists" }],
        "affinity": { "podAntiAffinity": {} },
        "topologySpreadConstraints": [
            { "topologyKey": "topology.kubernetes.io/zone", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule" },
        ],
        "extraArgs": ["--allow-env=REGION"],
        "extraEnv": [{ "name": "SHARED_QUEUE", "value": "orders" }],
        "extraEnvFrom": [{ "configMapRef": { "name": "proxy" } }],
        "extraVolumes": [{ "name": "more", "secret": { "secretName": "clients" } }],
        "extraVolumeMounts": [{ "name": "more", "mountPath": "/more" }],
    })
}
