//! A real Vault, with a token.

use super::*;
use crate::support::Vault;

#[tokio::test]
#[ignore = "needs vault"]
async fn a_token_reads_both_key_value_engines_and_nothing_else() {
    let (clouds, vault) = (Clouds::start().await, Vault::start().await);
    let connection = clouds.bus.connection();
    clouds.bus.set("orders", 4);
    vault.put("bus", &connection).await;
    vault.put("deleted", &connection).await;
    vault.write("secret/delete/deleted", json!({ "versions": [1] })).await;
    vault.write("old/bus", json!({ "value": connection, "number": 1 })).await;
    vault.write("sys/mounts/older", json!({ "type": "generic" })).await;
    vault.write("older/bus", json!({ "value": connection })).await;
    vault.write("sys/mounts/transit", json!({ "type": "transit" })).await;
    vault.write("transit/keys/a", json!({})).await;
    let token = vault.token().await;
    let spec = vault.store(json!({ "authentication": "token", "namespace": "team/shop", "credential": { "token": token + "\n" } }));
    let entry = |path: &str, key: &str, kind: &str| {
        let entry = json!({ "parameter": "connection", "path": path, "key": key, "type": kind });
        set(spec.clone(), "hashiCorpVault.secrets.0", entry)
    };
    let launch =
        || clouds.launch().args(&["--allow-store", &vault.url, "--trust-namespace", "other"]);

    for (path, kind) in [
        ("secret/data/bus", ""),
        ("/secret/data/bus", "secretV2"),
        ("old/bus", ""),
        ("old/bus", "secret"),
        ("secret//data/bus", ""),
        ("older/bus", ""),
    ] {
        assert_reads(launch(), &entry(path, "value", kind)).await;
    }
    for (path, key, kind, class, words) in [
        ("secret/data/absent", "value", "", "unresolved", "no such secret"),
        ("secret/data/deleted", "value", "", "unresolved", "deleted"),
        ("secret/bus", "value", "", "denied", "MOUNT/data/NAME"),
        ("secret/data/bus", "other", "", "unresolved", "no string under this key"),
        ("secret/data/bus", "value", "secret", "unresolved", "key and type"),
        ("old/bus", "number", "", "unresolved", "no string"),
        ("transit/keys/a", "name", "", "denied", "key-value engine"),
    ] {
        assert_refused(launch(), &entry(path, key, kind), class, words).await;
    }
    let wrong = set(spec.clone(), "hashiCorpVault.credential.token", "wrong");
    assert_refused(launch(), &wrong, "denied", "expired, revoked or wrong").await;
    vault.write("sys/seal", json!({})).await;
    assert_refused(launch(), &spec, "unavailable", "HTTP 503").await;
}
