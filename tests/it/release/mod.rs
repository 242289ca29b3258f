//! What `.ci/try-release` has built into the folder `DIST`, as its users would get and run it.

mod pod;
mod registry;

use std::{collections::BTreeSet, env, fs, path::PathBuf};

use regex::bytes::Regex;
use serde_json::{Value, json};
use tokio::process::Command;

use self::registry::Registry;
use crate::{
    chart::{Release, create_namespaces, items, secret, text},
    support::{
        Clouds, ControlPlane,
        objects::{bus, scaled},
        sim::ServiceBus,
    },
};

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn dist() -> PathBuf {
    env::var_os("DIST").expect(".ci/try-release sets DIST").into()
}

/// The program's output, or its error output if it fails.
async fn run(command: &mut Command) -> Result<String, String> {
    let program = command.as_std().get_program().to_owned();
    let output = command.output().await;
    let output = output.unwrap_or_else(|error| panic!("{} is needed: {error}", program.display()));
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

/// Checks an SBOM against the binary itself, which has the path of each source file that can panic.
fn assert_describes(sbom: &Value, binary: &[u8]) {
    let name = |it: &Value| Some(format!("{}-{}", it["name"].as_str()?, it["version"].as_str()?));
    let components = items(&sbom["components"]);
    let listed: BTreeSet<_> = components.iter().filter_map(name).collect();
    let paths = Regex::new(r"registry/src/[\w.-]+/([\w.+-]+)/src/").unwrap();
    let linked = paths.captures_iter(binary).map(|it| String::from_utf8(it[1].into()).unwrap());
    let linked: BTreeSet<_> = linked.collect();
    assert!(linked.len() > 50, "{linked:?}");
    assert_eq!(linked.difference(&listed).collect::<Vec<_>>(), [""; 0]);

    let find = |name| components.iter().find(|it| it["name"] == name);
    assert!(find("libc6").is_some(), "the base image's packages are missing");
    assert!(find("tokio").unwrap()["licenses"].to_string().contains("MIT"));
    // Cargo.lock has these for the tests, the build script and an unused feature.
    for unlinked in ["proptest", "protox", "ring"] {
        assert_eq!(find(unlinked), None);
    }
}

#[tokio::test]
#[ignore = "needs what .ci/try-release builds, and its programs"]
async fn a_published_release_verifies_installs_and_answers_a_count() {
    let registry = Registry::start().await;
    registry.publish().await;

    let (image, chart) = (registry.path("queue-scaler"), registry.path("charts/queue-scaler"));
    let (index, own) = (format!("{image}:{VERSION}"), registry.own_image().await);
    for signed in [&index, &own, &format!("{chart}:{VERSION}")] {
        // An attestation would pass too, so look for the signature among what passed.
        let verified = registry.verify("release", &["verify", signed]).await.unwrap();
        assert!(verified.contains("/cosign/sign/v1"), "{verified}");
        registry.verify("stranger", &["verify", signed]).await.unwrap_err();
    }
    let sums = ["verify-blob", "--bundle=SHA256SUMS.sigstore.json", "SHA256SUMS"];
    registry.verify("release", &sums).await.unwrap();
    let checked = registry.run("sha256sum", &["--check", "SHA256SUMS"]).await.unwrap();
    assert!(checked.contains(".tar.gz: OK"), "{checked}");
    let binary = registry.file(&own, "usr/local/bin/queue-scaler").await;
    assert_describes(&registry.sbom(&own).await, &binary);

    let (clouds, plane) = (Clouds::start().await, ControlPlane::with_keda().await);
    create_namespaces(&plane, &["keda", "shop"]).await;
    let (release, chart) = (Release(&plane), format!("oci://{chart}"));
    let install = async |values: Value| {
        let args = ["upgrade", "--install", "queue-scaler", &chart, "--version", VERSION];
        let args = [&args[..], &["--plain-http", "--values=-"]].concat();
        release.helm(&args, &values.to_string()).await;
        release.get("deployment/queue-scaler").await["spec"]["template"]["spec"].take()
    };
    let digest = registry.run("crane", &["digest", &index]).await.unwrap();
    for (values, expected) in [
        (json!({ "tag": "own" }), format!("{image}:own")),
        (json!({ "repository": "own" }), format!("own:{VERSION}")),
        (json!({}), format!("{index}@{}", digest.trim())),
    ] {
        let pod = install(json!({ "image": values })).await;
        assert_eq!(text(&pod["containers"][0]["image"]), expected);
    }

    clouds.bus.set("orders", 12);
    let connection = json!({ "string": clouds.bus.tls_connection_of(&ServiceBus::root()) });
    let trigger = bus("worker", &[("queueName", "orders"), ("connectionFromSecret", "bus/string")]);
    plane.apply(&format!("{}{}", secret("shop", "bus", &connection), scaled(&trigger, ""))).await;
    let spec = install(json!({ "trust": { "allowHosts": ["127.0.0.1"] } })).await;
    let pod = pod::start(&spec, &plane, &clouds).await;
    assert_eq!(pod.scaler.poll(&trigger).await.unwrap(), (12.0, true));
    pod.assert_confined().await;
    let status = pod.exec(&["queue-scaler", "status", "--admin", &pod.scaler.admin]).await;
    assert!(status.contains("worker"), "{status}");
    pod.stop().await;
    assert_eq!(registry.outside.wire.requests(), [""; 0]);
}

#[tokio::test]
#[ignore = "needs what .ci/try-release builds"]
async fn the_command_from_the_archive_from_git_and_from_the_package_serves_a_count() {
    let clouds = Clouds::start().await;
    clouds.bus.set("orders", 12);
    let mut files = fs::read_dir(dist()).unwrap().map(|entry| entry.unwrap().path());
    let archive = files.find(|path| path.extension().is_some_and(|it| it == "gz")).unwrap();
    run(Command::new("tar").arg("-xzf").arg(archive).current_dir(&clouds.folder)).await.unwrap();
    for folder in
        [clouds.folder.path().into(), dist().join("from-git/bin"), dist().join("from-package/bin")]
    {
        let scaler = clouds.launch().program(folder.join("queue-scaler")).serve().await;
        assert_eq!(scaler.poll(&clouds.queue("orders")).await.unwrap(), (12.0, true));
        scaler.stop().await;
    }
}
