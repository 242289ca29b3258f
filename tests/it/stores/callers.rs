//! What each caller of Key Vault and Secret Manager may read, and `filePath`.

use super::*;
use crate::support::{objects::from_secret, sim::Fault};

#[tokio::test]
async fn key_vault_takes_a_client_secret_and_a_host_outside_azure_must_be_listed() {
    let clouds = Clouds::start().await;
    let stores = Stocked::new(&clouds).await;
    let spec = stores.azure(own_secret("azure"));
    let fix = format!("add {} to its --allow-store", stores.key_vault.url());
    assert_refused(stores.launch(), &spec, "denied", &fix).await;
    assert_eq!(clouds.entra.wire.count(""), 0);

    let found =
        report(stores.allowing().args(&["--trust-namespace", "other"]), "shop/auth", &spec, ORDERS)
            .await;
    assert_eq!(found["reading"]["value"], 4.0, "{found}");
    let origin = json!({ "key": "connection", "value": null, "from": "TriggerAuthentication \"auth\", azureKeyVault secret \"bus\"" });
    assert!(found["settings"].as_array().unwrap().contains(&origin), "{found}");

    assert_refused(
        stores.allowing(),
        &stores.azure(own_secret("wrong")),
        "denied",
        "wrong or expired",
    )
    .await;
    let plain = set(spec.clone(), "azureKeyVault.vaultUri", "http://127.0.0.1:1");
    assert_refused(stores.allowing(), &plain, "invalid", "use https").await;
    stores.key_vault.put("bus", "mangled");
    assert_refused(stores.allowing(), &spec, "invalid", "azureKeyVault secret").await;
    assert_reads(stores.allowing(), &set(spec.clone(), "azureKeyVault.secrets.0.version", "1"))
        .await;
    let missing = set(spec, "azureKeyVault.secrets.0.name", "absent");
    assert_refused(stores.allowing(), &missing, "unresolved", "no such secret").await;
}

#[tokio::test]
async fn the_scalers_identity_needs_the_store_listed_and_the_namespace_trusted() {
    let clouds = Clouds::start().await;
    let stores = Stocked::new(&clouds).await;
    // An identity wins over credentials.
    let azure = stores.azure(set(own_secret("wrong"), "podIdentity.provider", "azure-workload"));
    for (spec, entry) in [
        (azure, stores.key_vault.url()),
        (google(identity("gcp")), "projects/example-project".into()),
    ] {
        assert_refused(
            stores.launch(),
            &spec,
            "denied",
            &format!("add {entry} to its --allow-store"),
        )
        .await;
        assert_refused(
            stores.allowing().args(&["--trust-namespace", "other"]),
            &spec,
            "denied",
            "--trust-namespace",
        )
        .await;
        assert_reads(stores.allowing(), &spec).await;
    }
    assert_eq!((stores.key_vault.wire.count(""), clouds.google.wire.count(":access")), (1, 1));

    clouds.entra.federate("tenant", "roleless", "system:serviceaccount:keda:queue-scaler");
    let other = stores.azure(set(identity("azure-workload"), "podIdentity.identityId", "roleless"));
    assert_refused(stores.allowing(), &other, "denied", "Key Vault Secrets User").await;
}

#[tokio::test]
async fn secret_manager_takes_a_key_with_no_entry_and_checks_the_checksum() {
    let clouds = Clouds::start().await;
    let stores = Stocked::new(&clouds).await;
    let spec = google(own_secret("google"));
    assert_reads(stores.launch().args(&["--trust-namespace", "other"]), &spec).await;
    assert_eq!(
        clouds.google.wire.requests(),
        ["/v1/projects/example-project/secrets/bus/versions/latest:access"]
    );
    assert_refused(
        stores.launch(),
        &google(own_secret("stranger")),
        "denied",
        "roles/secretmanager.secretAccessor",
    )
    .await;
    assert_refused(
        stores.launch(),
        &google(own_secret("azure")),
        "invalid",
        "clientSecret is not JSON",
    )
    .await;

    // CRC-32C's published check value is that of "123456789".
    let payload = |checksum: &str| {
        Fault::reply(
            200,
            json!({ "payload": { "data": "MTIzNDU2Nzg5", "dataCrc32c": checksum } }).to_string(),
        )
    };
    for (fault, class, words) in [
        (payload("3808858755"), "invalid", "connection (from"),
        (payload("3808858756"), "unavailable", "checksum"),
        (Google::error(400, "FAILED_PRECONDITION", "x"), "unresolved", "disabled or destroyed"),
    ] {
        clouds.google.wire.fail(fault);
        assert_refused(stores.launch(), &spec, class, words).await;
    }
}

#[tokio::test]
async fn a_store_has_its_own_caller_and_never_the_authentications() {
    let clouds = Clouds::start().await;
    let stores = Stocked::new(&clouds).await;
    for (spec, class, words) in [
        (stores.azure(json!({})), "invalid", "has no caller"),
        (stores.azure(identity("gcp")), "invalid", "use azure-workload"),
        (
            google(set(identity("gcp"), "podIdentity.serviceAccountName", "a")),
            "unresolved",
            "serviceAccountName",
        ),
        (
            google(set(identity("gcp"), "podIdentity.identityOwner", "workload")),
            "denied",
            "--workload-identity",
        ),
    ] {
        assert_refused(stores.allowing(), &spec, class, words).await;
    }
}

#[tokio::test]
async fn the_strongest_source_wins_and_only_a_key_that_is_needed_is_read() {
    let clouds = Clouds::start().await;
    let stores = Stocked::new(&clouds).await;
    let mut all = from_secret("absent", &["connection"]);
    all["hashiCorpVault"] = json!({ "secrets": [{ "parameter": "connection" }] });
    all["azureKeyVault"] = stores.azure(own_secret("azure"))["azureKeyVault"].take();
    assert_reads(stores.allowing(), &all).await;
    all["gcpSecretManager"] = google(own_secret("google"))["gcpSecretManager"].take();
    assert_reads(stores.allowing(), &all).await;

    let keys = [
        ("queueName", "orders"),
        ("namespace", &clouds.bus.tls_address()),
        ("podIdentity", "azure-workload"),
    ];
    assert_eq!(report(stores.allowing(), "shop/auth", &all, &keys).await["reading"]["value"], 4.0);
    assert_eq!((stores.key_vault.wire.count(""), clouds.google.wire.count(":access")), (1, 1));

    let entries = json!([{ "parameter": "connection" }]);
    all["awsSecretManager"] = json!({ "secrets": entries });
    assert_refused(stores.allowing(), &all, "unresolved", "awsSecretManager is not supported")
        .await;
    all["boundServiceAccountToken"] = entries;
    assert_refused(
        stores.allowing(),
        &all,
        "unresolved",
        "boundServiceAccountToken is not supported",
    )
    .await;
}

#[tokio::test]
async fn a_file_path_is_for_the_cluster_wide_kind_and_replaces_the_other_sources() {
    let clouds = Clouds::start().await;
    let stores = Stocked::new(&clouds).await;
    let parameters = json!({ "Connection": clouds.bus.connection(), "queueName": "orders" });
    clouds.file("files/bus.json", format!("\u{feff}{parameters}\r\n"));
    clouds.file("files/list.json", json!([clouds.bus.connection()]).to_string());
    clouds.file("files/empty.json", "{}");
    clouds.file("outside.json", parameters.to_string());
    let launch = stores
        .launch()
        .args(&["--secrets-dir", clouds.folder.path().join("files").to_str().unwrap()]);
    let with = |path: &str| set(stores.azure(own_secret("azure")), "filePath", path);

    assert_eq!(
        report(launch.clone(), "auth", &with("bus.json"), &[]).await["reading"]["value"],
        4.0
    );
    assert_refused(
        launch.clone(),
        &with("bus.json"),
        "denied",
        "only a ClusterTriggerAuthentication",
    )
    .await;
    for (launch, path, class, words) in [
        (stores.launch(), "bus.json", "unresolved", "--secrets-dir"),
        (
            launch.clone().args(&["--trust-namespace", "other"]),
            "bus.json",
            "denied",
            "--trust-namespace",
        ),
        (launch.clone(), "../outside.json", "denied", "outside --secrets-dir"),
        (launch.clone(), "list.json", "unresolved", "not a JSON object of strings"),
        (launch, "empty.json", "invalid", "connection is missing"),
    ] {
        assert_error(&report(launch, "auth", &with(path), ORDERS).await, class, words);
    }
    assert_eq!(stores.key_vault.wire.count(""), 0);
}
