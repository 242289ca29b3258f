//! The manifests that users copy: `deploy/examples/`, `deploy/sidecar/`, the README and the docs.

use std::{
    fs,
    path::{Path, PathBuf},
};

use regex::Regex;
use serde_json::json;

use crate::{
    chart::{
        Release, assert_quiet, create_namespaces, install_other_crds, items, render, secret, text,
    },
    support::{
        Clouds, ControlPlane, Trigger,
        objects::documents,
        sim::{Google, Role},
    },
};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(Path::new(ROOT).join(folder)).unwrap();
    let paths = entries.map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|own| own == extension)).collect()
}

/// Where each example is, and its text.
fn examples() -> Vec<(String, String)> {
    let read = |path: PathBuf| (path.display().to_string(), fs::read_to_string(path).unwrap());
    files("deploy/examples", "yaml").into_iter().map(read).collect()
}

/// Where each fenced YAML block of the README and the docs is, and its text.
fn blocks() -> Vec<(String, String)> {
    let mut blocks = Vec::new();
    for page in [files(".", "md"), files("docs", "md")].concat() {
        let contents = fs::read_to_string(&page).unwrap();
        let mut lines = contents.lines().zip(1..);
        while let Some((line, number)) = lines.next() {
            let Some(indent) = line.strip_suffix("```yaml") else {
                continue;
            };
            let body = lines.by_ref().map(|(line, _)| line.strip_prefix(indent).unwrap_or(line));
            let body: Vec<_> = body.take_while(|line| *line != "```").collect();
            blocks.push((format!("{}:{number}", page.display()), body.join("\n") + "\n"));
        }
    }
    blocks
}

#[tokio::test]
#[ignore = "needs helm, etcd, kube-apiserver and kubectl"]
async fn the_api_server_accepts_every_manifest_in_the_examples_and_the_docs() {
    let plane = ControlPlane::with_keda().await;
    create_namespaces(&plane, &["keda", "shop"]).await;
    install_other_crds(&plane).await;
    let check = async |manifests: &str| {
        let args = ["apply", "--dry-run=server", "--validate=strict", "-f", "-"];
        plane.try_kubectl(&args, manifests).await
    };
    let typo = "{apiVersion: v1, kind: ConfigMap, metadata: {name: typo}, dota: {}}";
    assert!(check(&format!("---\n{typo}")).await.unwrap_err().contains("dota"));

    let is_manifest = Regex::new("(?m)^apiVersion:").unwrap();
    let (mut manifests, mut values) = (0, 0);
    for (place, yaml) in [examples(), blocks()].concat() {
        let outcome = if is_manifest.is_match(&yaml) {
            manifests += 1;
            check(&yaml).await
        } else if yaml.starts_with("# values.yaml\n") {
            values += 1;
            let objects = render(&yaml).await;
            let objects = objects.unwrap_or_else(|error| panic!("{place}: {error}"));
            check(&objects.iter().map(ToString::to_string).collect::<String>()).await
        } else {
            continue;
        };
        outcome.unwrap_or_else(|error| panic!("{place}: {error}"));
    }
    assert!(manifests > examples().len() && values > 0);
}

#[tokio::test]
#[ignore = "needs helm, etcd, kube-apiserver and kubectl"]
async fn the_chart_serves_every_example_with_no_warning() {
    let (clouds, plane) = (Clouds::start().await, ControlPlane::with_keda().await);
    create_namespaces(&plane, &["keda", "shop"]).await;
    clouds.bus.set("orders", 7);
    clouds.bus.set("invoices", 7);
    clouds.google.set("events", 7);
    clouds.google.grant(Google::NODE_ACCOUNT, Role::MonitoringViewer);
    let connection = json!({ "connection": clouds.bus.connection() });
    plane.apply(&secret("shop", "bus", &connection)).await;
    let release = Release(&plane);
    let values = json!({ "trust": { "allowHosts": ["127.0.0.1"] } });
    let notes = release.install(&values).await;
    let scaler = release.run(&clouds).await;

    for (place, yaml) in examples() {
        plane.apply(&yaml).await;
        let object = documents(&yaml).pop().unwrap();
        let metadata = &object["spec"]["triggers"][0]["metadata"];
        assert_eq!(items(&object["spec"]["triggers"]).len(), 1, "{place}");
        assert!(notes.contains(text(&metadata["scalerAddress"])), "{place}");
        let request = Trigger {
            namespace: text(&object["metadata"]["namespace"]).into(),
            name: text(&object["metadata"]["name"]).into(),
            scaler_metadata: serde_json::from_value(metadata.clone()).unwrap(),
        };
        assert_eq!(scaler.poll(&request).await.unwrap(), (7.0, true), "{place}");
    }
    assert_quiet(scaler).await;
}

#[tokio::test]
async fn the_sidecar_serves_on_loopback_with_its_arguments_and_passes_its_probes() {
    let values = documents(include_str!("../../deploy/sidecar/values.yaml"));
    let container = &values[0]["operator"]["extraInitContainers"][0];
    assert!(text(&container["image"]).ends_with(env!("CARGO_PKG_VERSION")));
    let mut args: Vec<_> = items(&container["args"]).iter().map(text).collect();
    assert_eq!(args.remove(0), "serve");
    assert!(args.contains(&"--listen=127.0.0.1:9090"));
    args.retain(|arg| !arg.contains("listen="));

    let clouds = Clouds::start().await;
    clouds.bus.set("orders", 7);
    let scaler = clouds.launch().args(&args).serve().await;
    for probe in ["startupProbe", "livenessProbe"] {
        let path = text(&container[probe]["httpGet"]["path"]);
        assert_eq!(scaler.page(path).await.0, 200);
    }
    assert_eq!(scaler.value(&clouds.queue("orders")).await.unwrap(), 7.0);
}
