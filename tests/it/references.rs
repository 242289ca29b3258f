//! Where a value comes from when there is no cluster, as in a sidecar.

use std::{fs, os::unix::fs::symlink};

use base64::{Engine, prelude::BASE64_STANDARD};
use tonic::Code;

use crate::support::{
    Clouds, Launch, assert_fails,
    sim::{Google, Role, Rule, ServiceBus},
};

/// With `--secrets-dir` at the folder `secrets` of [`Clouds::file`].
pub(crate) fn with_files(clouds: &Clouds) -> Launch {
    let folder = clouds.folder.path().join("secrets");
    fs::create_dir_all(&folder).unwrap();
    clouds.launch().quick().args(&["--secrets-dir", folder.to_str().unwrap()])
}

/// Writes `secrets/bus/KEY` as the kubelet does: a link through `..data`, which is swapped whole.
fn mount(clouds: &Clouds, version: u32, key: &str, value: &str) {
    clouds.file(&format!("secrets/bus/..{version}/{key}"), value);
    let folder = clouds.folder.path().join("secrets/bus");
    symlink(format!("..{version}"), folder.join("..next")).unwrap();
    fs::rename(folder.join("..next"), folder.join("..data")).unwrap();
    if !folder.join(key).exists() {
        symlink(format!("..data/{key}"), folder.join(key)).unwrap();
    }
}

/// kedacore/keda#753
#[tokio::test]
async fn a_literal_wins_over_a_file_and_a_file_over_from_env() {
    let clouds = Clouds::start().await;
    let scaler = with_files(&clouds).serve().await;
    for (queue, count) in [("literal", 1), ("filed", 2), ("sent", 3)] {
        clouds.bus.set(queue, count);
    }
    clouds.file("secrets/queue", "\u{feff}filed\r\n");
    clouds.file("secrets/empty", "\n");
    let all = clouds
        .queue("literal")
        .and(&[("QUEUENAMEfromfile", "queue"), ("queuenameFromEnv", "sent")]);
    assert_eq!(scaler.value(&all).await.unwrap(), 1.0);
    let filed = all.with("queueName", " ");
    assert_eq!(scaler.value(&filed).await.unwrap(), 2.0);
    let file = |name| filed.clone().with("QUEUENAMEfromfile", name);
    assert_eq!(scaler.value(&file("empty")).await.unwrap(), 3.0);
    assert_fails(
        scaler.value(&file("gone")).await,
        Code::FailedPrecondition,
        &["queueNameFromFile \"gone\"", "cannot be read"],
    );

    let misspelt = clouds.queue("").with("queueNameFromENV", "Q");
    assert_fails(
        scaler.value(&misspelt).await,
        Code::InvalidArgument,
        &["spell it queueNameFromEnv"],
    );
}

#[tokio::test]
async fn a_variable_is_the_scalers_own_only_if_allowed() {
    let clouds = Clouds::start().await;
    let scaler = (clouds.launch().args(&["--allow-env", "STAGE", "APP_*", "Bus__Connection"]))
        .env("STAGE", "eu")
        .env("STAGE_TWO", "eu")
        .env("APP_QUEUE", "orders")
        .env("APP_NESTED", "%STAGE%")
        .env("Bus__Connection", clouds.bus.connection())
        .serve()
        .await;
    clouds.bus.set("orders-eu", 4);
    clouds.google.set("a%STAGE%", 5);
    let trigger = clouds
        .queue("%APP_QUEUE%-%STAGE%")
        .without("connectionFromEnv")
        .with("connection", "%Bus:Connection%");
    assert_eq!(scaler.value(&trigger).await.unwrap(), 4.0);
    assert_eq!(scaler.spec(&trigger).await.unwrap().metric_name, "azure-servicebus");
    for unexpanded in [
        clouds.subscription("a%%STAGE%%"),
        clouds.subscription("a%APP_NESTED%"),
        clouds.subscription("").with("subscriptionNameFromEnv", "a%STAGE%"),
    ] {
        assert_eq!(scaler.value(&unexpanded).await.unwrap(), 5.0);
    }
    for (name, words) in
        [("%STAGE_TWO%", ["STAGE_TWO", "--allow-env"]), ("%APP_GONE%", ["APP_GONE", "unset"])]
    {
        assert_fails(scaler.value(&clouds.queue(name)).await, Code::FailedPrecondition, &words);
    }

    // Inside a credential, percent signs are its own.
    let rule = Rule { key: "a%STAGE%%%b".into(), ..Rule::new("odd") };
    let literal = trigger.with("connection", clouds.bus.add_rule(rule));
    assert_eq!(scaler.value(&literal).await.unwrap(), 4.0);
}

#[tokio::test]
async fn source_is_literal_and_a_target_is_literal_or_from_env() {
    let clouds = Clouds::start().await;
    let scaler = with_files(&clouds).args(&["--allow-env", "N"]).env("N", "7").serve().await;
    clouds.bus.set("orders", 1);
    clouds.file("secrets/n", "7");
    let sent = clouds.queue("orders").with("messageCountFromEnv", "7");
    assert_eq!(scaler.spec(&sent).await.unwrap().target_size, 7);
    assert_eq!(scaler.value(&sent).await.unwrap(), 1.0);
    for (key, value, words) in [
        ("messageCount", "%N%", "the HPA keeps its target"),
        ("messageCountFromFile", "n", "the HPA keeps its target"),
        ("messageCountFromSecret", "bus/n", "the HPA keeps its target"),
        ("sourceFromEnv", "gcp-pubsub", "source must be literal"),
    ] {
        let trigger = clouds.queue("orders").with(key, value);
        assert_eq!(scaler.spec(&trigger).await.unwrap().target_size, 5);
        assert_fails(scaler.value(&trigger).await, Code::InvalidArgument, &[key, words]);
    }
}

#[tokio::test]
async fn nothing_outside_the_secrets_folder_is_read() {
    let clouds = Clouds::start().await;
    let scaler = with_files(&clouds).serve().await;
    clouds.bus.set("orders", 4);
    let outside = clouds.file("secrets-old/queue", "orders");
    let inside = clouds.file("secrets/bus/queue", "orders");
    clouds.file("secrets/large", vec![b' '; (256 << 10) + 1]);
    let folder = clouds.folder.path();
    symlink(&outside, folder.join("secrets/link")).unwrap();
    symlink(folder, folder.join("secrets/up")).unwrap();
    let read =
        async |path: &str| scaler.value(&clouds.queue("").with("queueNameFromFile", path)).await;
    for path in [
        &outside,
        "../secrets-old/queue",
        "../absent",
        "bus/../../secrets-old/queue",
        "link",
        "up/secrets-old/queue",
    ] {
        assert_fails(read(path).await, Code::PermissionDenied, &["outside --secrets-dir"]);
    }
    assert_fails(read("bus").await, Code::FailedPrecondition, &["not a file"]);
    assert_fails(read("large").await, Code::ResourceExhausted, &["256 KiB"]);
    assert!(clouds.bus.wire.requests().is_empty());
    for path in ["bus/queue", "./bus/queue", &inside] {
        assert_eq!(read(path).await.unwrap(), 4.0);
    }
}

#[tokio::test]
async fn a_mounted_secret_is_read_and_its_rotation_reaches_calls_and_open_streams() {
    let clouds = Clouds::start().await;
    let scaler = with_files(&clouds).serve().await;
    let rotate = |version: u32| {
        let rule = Rule { key: format!("key-{version}"), ..ServiceBus::root() };
        mount(&clouds, version, "connection", &clouds.bus.add_rule(rule));
    };
    let trigger = clouds
        .queue("orders")
        .without("connectionFromEnv")
        .with("connectionFromFile", "bus/connection");
    rotate(1);
    clouds.bus.set("orders", 0);
    assert_eq!(scaler.value(&trigger).await.unwrap(), 0.0);
    let mut stream = scaler.stream(&trigger).await.unwrap();
    rotate(2);
    clouds.bus.set("orders", 4);
    assert_eq!(stream.next().await, Some(true));
    rotate(3);
    clouds.bus.set("orders", 5);
    assert_eq!(scaler.value(&trigger).await.unwrap(), 5.0);
}

#[tokio::test]
async fn a_reference_whose_flag_is_off_names_the_flag() {
    let clouds = Clouds::start().await;
    let scaler = clouds.serve().await;
    for (key, value, flag) in [
        ("countFromFile", "count", "--secrets-dir"),
        ("countFromSecret", "bus/count", "--kubernetes"),
        ("triggerAuthentication", "bus", "--kubernetes"),
        ("clusterTriggerAuthentication", "bus", "--kubernetes"),
        ("identityOwner", "workload", "--kubernetes"),
    ] {
        let trigger = clouds.queue("orders").with(key, value);
        assert_fails(scaler.value(&trigger).await, Code::FailedPrecondition, &[key, flag]);
    }
    for flags in [&["--workload-identity"][..], &["--watch-namespace", "shop"]] {
        let ended = clouds.launch().args(flags).run("serve", "").await;
        assert_eq!(ended.code, Some(2));
        assert!(ended.stderr.contains("needs --kubernetes"), "{ended:?}");
    }
}

#[tokio::test]
async fn only_trusted_namespaces_use_the_scalers_variables_files_and_identity() {
    let clouds = Clouds::start().await;
    let flags = ["--trust-namespace", "shop", "--allow-env", "Q"];
    let scaler = with_files(&clouds).args(&flags).env("Q", "orders").serve().await;
    clouds.google.set("orders", 4);
    clouds.google.grant(Google::NODE_ACCOUNT, Role::MonitoringViewer);
    clouds.file("secrets/name", "orders");
    for (trigger, asset) in [
        (clouds.subscription("%Q%"), "variables"),
        (clouds.subscription("").with("subscriptionNameFromFile", "name"), "files"),
        (clouds.subscription("orders").with("podIdentity", "gcp"), "identity"),
    ] {
        // The trusted one goes first, so that there is a reading to be had.
        assert_eq!(scaler.value(&trigger).await.unwrap(), 4.0);
        let stranger = scaler.value(&trigger.of("other", "worker")).await;
        assert_fails(stranger, Code::PermissionDenied, &["\"other\"", asset, "--trust-namespace"]);
    }
    let own_values = clouds.subscription("orders").of("other", "worker");
    assert_eq!(scaler.value(&own_values).await.unwrap(), 4.0);
}

#[tokio::test]
async fn a_from_env_key_that_keda_dropped_is_explained() {
    let clouds = Clouds::start().await;
    let scaler = clouds.serve().await;
    for trigger in [
        clouds.queue("orders").without("connectionFromEnv"),
        clouds.subscription("orders").without("credentialsFromEnv"),
        clouds.queue(""),
    ] {
        assert_fails(
            scaler.value(&trigger).await,
            Code::InvalidArgument,
            &["is missing", "KEDA drops a FromEnv key"],
        );
    }
}

#[tokio::test]
async fn a_credential_that_is_only_a_variables_name_is_passed_over_with_a_warning() {
    let clouds = Clouds::start().await;
    let scaler = clouds.serve().await;
    clouds.bus.set("orders", 4);
    clouds.google.set("orders", 4);
    let queue = clouds.queue("orders").with("connection", "SB_CONN");
    for trigger in [&queue, &clouds.subscription("orders").with("credentials", "GOOGLE_KEY")] {
        assert_eq!(scaler.value(trigger).await.unwrap(), 4.0);
    }
    scaler.logs("The literal connection is only a variable's name").await;
    let alone = queue.without("connectionFromEnv");
    assert_fails(
        scaler.value(&alone).await,
        Code::InvalidArgument,
        &["KEDA 1", "use connectionFromEnv"],
    );
}

/// GoogleCloudPlatform/k8s-config-connector#573
#[tokio::test]
async fn a_mangled_key_is_named_by_its_reference_and_not_shown() {
    let clouds = Clouds::start().await;
    let scaler = with_files(&clouds).serve().await;
    let key = Google::key();
    for (mangled, mistake) in [
        (key.replace('"', "'"), "like a Python dict from a template"),
        (BASE64_STANDARD.encode(&key), "still in base64"),
        ("/var/secrets/hidden.json".into(), "looks like a path"),
    ] {
        clouds.file("secrets/key", &mangled);
        let bare = clouds.subscription("orders").without("credentialsFromEnv");
        for (form, value, reference) in [
            ("credentialsFromFile", "key", "credentialsFromFile \"key\""),
            ("credentialsFromEnv", &mangled, "credentialsFromEnv"),
            ("credentials", &mangled, "credentials"),
        ] {
            let outcome = scaler.value(&bare.clone().with(form, value)).await;
            let message = assert_fails(outcome, Code::InvalidArgument, &[reference, mistake]);
            let mut parts = mangled.as_bytes().windows(12).map(String::from_utf8_lossy);
            assert!(!parts.any(|part| message.contains(&*part)), "{message}");
        }
    }
}
