//! What a tenant or a server must not be able to make the scaler do.

use std::sync::Arc;

use futures::future::join_all;
use http::{HeaderMap, Method, Uri};
use parking_lot::Mutex;
use tonic::Code;

use super::*;
use crate::support::{assert_fails, objects::vault_at, sim::Fault};

fn with_token(address: &str) -> Value {
    vault_at(address, json!({ "authentication": "token", "credential": { "token": "hvs.own" } }))
}

/// CVE-2025-68476 and CVE-2026-77524
#[tokio::test]
async fn a_tenants_address_gets_no_token_and_no_file() {
    let clouds = Clouds::start().await;
    let stores = Stocked::new(&clouds).await;
    let (address, file) = (stores.key_vault.url(), clouds.file("token", "the scaler's own"));
    let login = json!({ "authentication": "kubernetes", "mount": "kubernetes", "role": "a" });
    let tempting = |launch: Launch| {
        launch.args(&["--vault-token-file", &file]).env("VAULT_TOKEN", "hvs.operator")
    };

    // `--allow-host` has this host, and another port is another store.
    for spec in [
        vault_at(&address, login.clone()),
        with_token(&address),
        stores.azure(identity("azure-workload")),
    ] {
        let launch = tempting(stores.launch()).args(&["--allow-store", "https://127.0.0.1:1"]);
        assert_refused(launch, &spec, "denied", "--allow-store").await;
    }
    for (login, class, words) in [
        (set(login.clone(), "credential.serviceAccount", file.as_str()), "denied", "never opens"),
        (set(login.clone(), "credential", json!({})), "invalid", "names no account"),
        (
            set(login.clone(), "credential.serviceAccountName", "default"),
            "denied",
            "--workload-identity",
        ),
        (json!({ "authentication": "token" }), "invalid", "VAULT_TOKEN is never read"),
    ] {
        assert_refused(tempting(stores.allowing()), &vault_at(&address, login), class, words).await;
    }
    assert_refused(
        stores.allowing(),
        &vault_at(&address, login),
        "unresolved",
        "--vault-token-file",
    )
    .await;
    let plain = with_token(&address.replace("https", "http"));
    assert_refused(stores.allowing(), &plain, "denied", "add http://").await;
    // It is listed as a Vault, and would get a token for every Key Vault.
    let launch = stores.allowing().env("QUEUE_SCALER_ALLOW_HOST", "bus.example");
    assert_refused(launch, &stores.azure(identity("azure-workload")), "denied", "--allow-host")
        .await;
    assert_eq!((stores.key_vault.wire.count(""), clouds.entra.wire.count("")), (0, 0));
}

#[tokio::test]
async fn a_name_cannot_leave_its_place_in_the_url_and_vault_is_only_read() {
    let clouds = Clouds::start().await;
    let stores = Stocked::new(&clouds).await;
    let url = stores.key_vault.url();
    let (vault, azure) = (with_token(&url), stores.azure(own_secret("azure")));
    for (spec, field, text, class, words) in [
        (&vault, "hashiCorpVault.secrets.0.type", "pki", "denied", "key-value engine"),
        (&vault, "hashiCorpVault.secrets.0.path", "/Auth/token/lookup-self", "denied", "own auth/"),
        (&vault, "hashiCorpVault.secrets.0.path", "//sys/mounts", "denied", "own sys/"),
        (
            &vault,
            "hashiCorpVault.secrets.0.path",
            "identity/oidc/token/a",
            "denied",
            "own identity/",
        ),
        (
            &vault,
            "hashiCorpVault.secrets.0.path",
            "secret/../auth/token",
            "invalid",
            "may not hold",
        ),
        (&vault, "hashiCorpVault.secrets.0.path", "%61uth/token", "invalid", "may not hold"),
        (&vault, "hashiCorpVault.secrets.0.path", "secret/a?list=true", "invalid", "may not hold"),
        (&vault, "hashiCorpVault.namespace", "auth/token", "denied", "own auth/"),
        (&vault, "hashiCorpVault.namespace", "a\r\nb: c", "invalid", "may not hold"),
        (
            &vault,
            "hashiCorpVault.address",
            &format!("{url}/v1/auth"),
            "invalid",
            "only a host and a port",
        ),
        (&vault, "hashiCorpVault.address", "unix:///a", "invalid", "only a host and a port"),
        (
            &azure,
            "azureKeyVault.vaultUri",
            &url.replace("//", "//a.vault.azure.net@"),
            "invalid",
            "only a host",
        ),
        (&azure, "azureKeyVault.secrets.0.name", "../keys/a", "invalid", "only letters"),
        (&azure, "azureKeyVault.credentials.tenantId", "a/b", "invalid", "not an ID"),
        (
            &google(own_secret("google")),
            "gcpSecretManager.secrets.0.version",
            "1:destroy#",
            "invalid",
            "only letters",
        ),
    ] {
        assert_refused(stores.allowing(), &set(spec.clone(), field, text), class, words).await;
    }
    assert_eq!((stores.key_vault.wire.count(""), clouds.google.wire.count("")), (0, 0));
}

/// Only Vault's Enterprise edition has namespaces, so a stand-in shows what is sent.
#[tokio::test]
async fn vault_is_asked_for_the_engine_before_a_read_and_always_in_the_namespace() {
    let (clouds, seen) = (Clouds::start().await, Arc::new(Mutex::new(Vec::new())));
    clouds.bus.set("orders", 4);
    let (log, connection) = (seen.clone(), clouds.bus.connection());
    let answer = async move |method: Method, uri: Uri, headers: HeaderMap| {
        log.lock().push(format!("{method} {uri} in {:?}", headers["x-vault-namespace"]));
        let engine = if uri.path().contains("/creds/") { "database" } else { "kv" };
        json!({ "data": { "type": engine, "value": connection } }).to_string()
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());

    let launch = || clouds.launch().args(&["--allow-store", &url]);
    let spec = set(with_token(&url), "hashiCorpVault.namespace", "/team/shop/");
    assert_reads(launch(), &spec).await;
    let dynamic = set(spec, "hashiCorpVault.secrets.0.path", "database/creds/app");
    assert_refused(launch(), &dynamic, "denied", "key-value engine").await;
    let expected = [
        "GET /v1/sys/internal/ui/mounts/secret/data/bus",
        "GET /v1/secret/data/bus",
        "PUT /v1/auth/token/renew-self",
        "GET /v1/sys/internal/ui/mounts/database/creds/app",
        "PUT /v1/auth/token/renew-self",
    ];
    assert_eq!(*seen.lock(), expected.map(|request| format!("{request} in \"team/shop\"")));
}

#[tokio::test]
async fn a_servers_challenge_picks_no_scope() {
    let clouds = Clouds::start().await;
    let stores = Stocked::new(&clouds).await;
    let challenge = format!(
        r#"Bearer authorization="{}other", resource="https://servicebus.azure.net/""#,
        clouds.entra.url()
    );
    stores.key_vault.wire.fail(Fault::Reply(
        401,
        vec![("www-authenticate", challenge)],
        String::new(),
    ));
    let spec = set(
        stores.azure(identity("azure-workload")),
        "azureKeyVault.cloud",
        json!({ "type": "Private", "keyVaultResourceURL": "https://servicebus.azure.net/" }),
    );
    assert_refused(stores.allowing(), &spec, "denied", "does not take the token").await;
    assert_eq!(clouds.entra.scopes(), [KeyVault::SCOPE]);
    assert_eq!(clouds.entra.wire.requests(), ["/tenant/oauth2/v2.0/token"]);
}

#[tokio::test]
async fn one_identity_has_a_token_for_each_scope() {
    let clouds = Clouds::start().await;
    let stores = Stocked::new(&clouds).await;
    let entry = json!({ "parameter": "queueName", "name": "queue" });
    let spec = set(stores.azure(identity("azure-workload")), "azureKeyVault.secrets.0", entry);
    let keys = [("namespace", &*clouds.bus.tls_address()), ("podIdentity", "azure-workload")];
    assert_eq!(report(stores.allowing(), "auth", &spec, &keys).await["reading"]["value"], 4.0);
    assert_eq!(clouds.entra.scopes().len(), 2);
}

#[tokio::test]
async fn no_redirect_is_followed_no_large_reply_taken_and_no_stores_text_passed_on() {
    let clouds = Clouds::start().await;
    let (stores, elsewhere) = (Stocked::new(&clouds).await, KeyVault::start(&clouds.entra).await);
    let telling = json!({ "errors": [CLIENT_SECRET], "error": { "code": CLIENT_SECRET, "message": CLIENT_SECRET } });
    let specs = [
        with_token(&stores.key_vault.url()),
        stores.azure(own_secret("azure")),
        google(own_secret("google")),
    ];
    for (fault, class, words) in [
        (
            Fault::Reply(307, vec![("location", elsewhere.url())], String::new()),
            "denied",
            "never followed",
        ),
        (Fault::reply(200, " ".repeat(300 << 10)), "limit", "256 KiB"),
        (Fault::reply(403, telling.to_string()), "denied", "HTTP 403"),
        (Fault::reply(400, telling.to_string()), "unresolved", "HTTP 400"),
        (Fault::reply(200, CLIENT_SECRET), "unavailable", "held no secret"),
        (Fault::reply(429, ""), "throttled", "quota"),
    ] {
        stores.key_vault.wire.fail(fault.clone());
        clouds.google.wire.fail(fault);
        let launch = stores.allowing().args(&["--allow-store", &elsewhere.url()]);
        join_all(specs.iter().map(|spec| assert_refused(launch.clone(), spec, class, words))).await;
    }
    assert_eq!(elsewhere.wire.count(""), 0);

    let leased =
        json!({ "lease_id": "database/creds/a/1", "data": { "value": clouds.bus.connection() } });
    stores.key_vault.wire.fail(Fault::reply(200, leased.to_string()));
    assert_refused(stores.allowing(), &specs[0], "denied", "key-value engine").await;
}

#[tokio::test]
async fn a_secret_read_with_the_scalers_identity_cannot_become_a_queues_name() {
    let clouds = Clouds::start().await;
    let stores = Stocked::new(&clouds).await;
    let naming = |mut spec: Value| {
        let store = spec.as_object_mut().unwrap().values_mut().next().unwrap();
        let entry = json!({ "parameter": "queueName", "name": "queue", "id": "queue", "path": "a", "key": "b" });
        store["secrets"].as_array_mut().unwrap().push(entry);
        spec
    };
    let vault = vault_at(
        &stores.key_vault.url(),
        json!({ "authentication": "kubernetes", "mount": "a", "role": "b" }),
    );
    let own =
        [stores.azure(identity("azure-workload")), google(identity("gcp")), vault].map(naming);
    for spec in &own {
        assert_error(
            &report(stores.allowing(), "shop/auth", spec, &[]).await,
            "denied",
            "may fill only a credential",
        );
    }
    assert_eq!(
        (
            stores.key_vault.wire.count("/queue") + clouds.google.wire.count("/queue"),
            clouds.bus.wire.count("")
        ),
        (0, 0)
    );

    for (path, spec) in
        [("auth", &own[0]), ("auth", &own[1]), ("shop/auth", &naming(google(own_secret("google"))))]
    {
        let found = report(stores.allowing(), path, spec, &[]).await;
        assert!(
            found["reading"]["value"] == 4.0 && !found.to_string().contains("orders"),
            "{found}"
        );
    }
}

#[tokio::test]
async fn a_denied_key_is_refused_in_any_form_case_or_alias() {
    let clouds = Clouds::start().await;
    clouds.bus.set("orders", 4);
    let denied =
        "clusterTriggerAuthentication,*fromsecret,podIdentity,credentials,countFromFile,podIdentiy";
    let scaler = clouds.launch().args(&["--deny-key", denied]).serve().await;
    for trigger in [
        "ClusterTriggerAuthentication",
        "queueNameFromSecret",
        " PODIDENTITY",
        "podIdentityFromEnv",
        "countFromFile",
    ]
    .map(|key| clouds.queue("orders").with(key, "a"))
    .into_iter()
    .chain([clouds
        .subscription("orders")
        .without("credentialsFromEnv")
        .with("GoogleApplicationCredentials", "a")])
    {
        assert_fails(scaler.value(&trigger).await, Code::PermissionDenied, &["--deny-key"]);
    }
    let allowed = clouds.queue("orders").and(&[("count", "active"), ("podIdentity", "")]);
    assert_eq!(scaler.value(&allowed).await.unwrap(), 4.0);
    assert_eq!(scaler.log().matches("is no key that the scaler reads").count(), 1);
}

#[tokio::test]
async fn serve_warns_of_a_wildcard_over_azures_hosts() {
    let hosts =
        "*.servicebus.windows.net,*.usgovcloudapi.net,*.corp.example,shop.servicebus.windows.net";
    let scaler = Clouds::start().await.launch().args(&["--allow-host", hosts]).serve().await;
    assert_eq!(scaler.log().matches("that anyone can own").count(), 2, "{}", scaler.log());
}
