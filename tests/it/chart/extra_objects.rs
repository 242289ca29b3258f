//! `extraObjects`, which may be of kinds that the same release brings.

use std::{fs, os::unix::fs::symlink, process::Stdio};

use serde_json::{Value, json};
use tokio::process::{Child, Command};

use super::{CHART, Release, create_namespaces, render};
use crate::support::ControlPlane;

const AUTHENTICATION: &str = "clustertriggerauthentication/bus";

/// A parent of this chart and of one that, like KEDA's, has CRDs among its templates.
fn umbrella() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let write = |path: &str, contents: &str| {
        let path = folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    };
    let kind = "ClusterTriggerAuthentication";
    let crd = match std::env::var("KEDA_CRDS") {
        Ok(crds) => {
            fs::read_to_string(format!("{crds}/keda.sh_clustertriggerauthentications.yaml"))
                .unwrap()
        }
        Err(_) => ControlPlane::crd("keda.sh", "v1alpha1", kind, "Cluster"),
    };
    write(
        "Chart.yaml",
        "{apiVersion: v2, name: platform, version: 1.0.0, dependencies: \
         [{name: keda, version: '*', condition: keda.enabled}, {name: queue-scaler, version: '*'}]}",
    );
    write("charts/keda/Chart.yaml", "{apiVersion: v2, name: keda, version: 1.0.0}");
    write("charts/keda/templates/crd.yaml", &crd);
    // With no node, only a Deployment of no pods gets ready.
    write("values.yaml", "queue-scaler: {replicaCount: 0}");
    symlink(CHART, folder.path().join("charts/queue-scaler")).unwrap();
    folder
}

/// What `--wait` needs to see a Deployment get ready. It comes with kube-apiserver.
fn controllers(plane: &ControlPlane) -> Child {
    Command::new("kube-controller-manager")
        .args(["--kubeconfig", &plane.admin_kubeconfig()])
        .args(["--secure-port=0", "--leader-elect=false"])
        .arg("--controllers=deployment,replicaset,disruption")
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .expect("kube-controller-manager is needed on PATH")
}

fn with_authentication(secret: &str) -> String {
    let object = json!({
        "apiVersion": "keda.sh/v1alpha1", "kind": "ClusterTriggerAuthentication",
        "metadata": { "name": "bus", "labels": { "team": "platform" } },
        "spec": { "secretTargetRef": [{ "parameter": "connection", "name": secret, "key": "string" }] },
    });
    json!({ "global": { "team": "platform" }, "queue-scaler": { "extraObjects": [object] } })
        .to_string()
}

fn secret_of(authentication: &Value) -> &Value {
    &authentication["spec"]["secretTargetRef"][0]["name"]
}

/// A fault reported against KEDA's own chart.
#[tokio::test]
#[ignore = "needs helm, etcd, kube-apiserver and kubectl"]
async fn one_install_brings_a_crd_and_its_object_and_an_upgrade_keeps_the_uid() {
    let (plane, umbrella) = (ControlPlane::start().await, umbrella());
    create_namespaces(&plane, &["keda"]).await;
    let (release, chart) = (Release(&plane), umbrella.path().to_str().unwrap());
    let _controllers = controllers(&plane);
    let helm = async |verb, values: &str| {
        // Without --wait, the hook races the API server's first serving of the new kind.
        let args = [verb, "platform", chart, "--wait", "--timeout=90s", "--values=-"];
        release.helm(&args, values).await;
    };

    helm("install", &with_authentication("first")).await;
    let installed = release.get(AUTHENTICATION).await;
    assert_eq!(secret_of(&installed), "first");
    assert_eq!(installed["metadata"]["labels"]["team"], "platform");

    helm("upgrade", &with_authentication("second")).await;
    let upgraded = release.get(AUTHENTICATION).await;
    assert_eq!(secret_of(&upgraded), "second");
    assert_eq!(upgraded["metadata"]["uid"], installed["metadata"]["uid"]);

    release.helm(&["rollback", "platform", "1"], "").await;
    assert_eq!(secret_of(&release.get(AUTHENTICATION).await), "first");

    // Once adopted, it goes when it leaves the values, as any object of a release does.
    helm("upgrade", &with_authentication("third")).await;
    helm("upgrade", r#"{"queue-scaler": {"extraObjects": []}}"#).await;
    let left = ["get", "clustertriggerauthentications", "--output=name"];
    assert_eq!(plane.kubectl(&left, "").await, "");

    // KEDA may also join a release that is there already.
    helm("upgrade", r#"{"keda": {"enabled": false}}"#).await;
    let gone = ["wait", "--for=delete", "crd/clustertriggerauthentications.keda.sh"];
    plane.kubectl(&gone, "").await;
    helm("upgrade", &with_authentication("fourth")).await;
    assert_eq!(secret_of(&release.get(AUTHENTICATION).await), "fourth");
    release.helm(&["uninstall", "platform"], "").await;
}

#[tokio::test]
#[ignore = "needs helm"]
async fn maps_and_strings_are_templates_and_only_an_unknown_kind_becomes_a_hook() {
    let values = r#"
extraObjects:
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: "extra-{{ .Release.Namespace }}"}}
  - |
    # A comment before the first document.
    {{- range list "a" "b" }}
    ---
    apiVersion: v1
    kind: ConfigMap
    metadata:
      name: extra-{{ . }}
    data:
      text: |
        ---
    {{- end }}
  - "{{ if false }}nothing{{ end }}"
  - {apiVersion: example.com/v1, kind: Late, metadata: {name: extra-late}}
  - {apiVersion: example.com/v1, kind: Late, metadata: {name: extra-own, annotations: {helm.sh/hook: test}}}
"#;
    let objects = render(values).await.unwrap();
    let mut hooks: Vec<_> = objects
        .iter()
        .map(|object| &object["metadata"])
        .filter_map(|metadata| {
            let name = metadata["name"].as_str()?.strip_prefix("extra-")?;
            Some((name, metadata["annotations"]["helm.sh/hook"].as_str()))
        })
        .collect();
    hooks.sort_unstable();
    assert_eq!(
        hooks,
        [
            ("a", None),
            ("b", None),
            ("keda", None),
            ("late", Some("post-install,post-upgrade,post-rollback")),
            ("own", Some("test")),
        ]
    );

    for broken in ["'kind: [unclosed'", "{kind: ConfigMap}"] {
        let error = render(&format!("extraObjects: [{broken}]")).await;
        assert!(error.unwrap_err().contains("extraObjects[0] is not a manifest"));
    }
}
