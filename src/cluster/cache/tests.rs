//! Expiry and early fetches, on a paused clock.

use std::collections::BTreeMap;

use futures::future::join_all;
use secrecy::SecretString;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::*;
use crate::{base::ErrorKind, keda::Kind};

const SECOND: Duration = Duration::from_secs(1);
const LATENCY: Duration = Duration::from_millis(10);

/// Has every Secret but those named `missing-…`. Each holds the present version.
struct Secrets {
    version: Mutex<Result<u8>>,
    fetched: Mutex<Vec<Instant>>,
}

#[async_trait::async_trait]
impl Objects for Secrets {
    async fn get(&self, location: &Location) -> Result<Option<Value>> {
        self.fetched.lock().push(Instant::now());
        sleep(LATENCY).await;
        let version = self.version.lock().clone()?;
        Ok((!location.path.contains("missing-")).then(|| version.into()))
    }

    async fn mint_token(&self, account: &Location, _: &str) -> Result<SecretString> {
        Err(account.missing())
    }
}

fn start() -> (Arc<Secrets>, ObjectCache) {
    let secrets = Arc::new(Secrets { version: Mutex::new(Ok(1)), fetched: Mutex::default() });
    (secrets.clone(), ObjectCache::new(secrets))
}

async fn read(cache: &ObjectCache, namespace: &str, name: &str, refetch: Refetch) -> Option<u8> {
    let location = Kind::SECRET.object(Some(namespace), name).unwrap();
    cache.get(&location, refetch).await.ok()?.as_deref().copied()
}

#[tokio::test(start_paused = true)]
async fn secrets_that_were_read_together_expire_apart() {
    let ((secrets, cache), start) = (start(), Instant::now());
    let locate = |number: u32| Kind::SECRET.object(Some("shop"), &number.to_string()).unwrap();
    let locations: Vec<_> = (0..10_000).map(locate).collect();
    for _ in 0..=16 {
        join_all(locations.iter().map(|location| cache.get::<u8>(location, Refetch::Never))).await;
        sleep(SECOND * 5).await;
    }
    let mut by_second = BTreeMap::new();
    for time in &secrets.fetched.lock()[locations.len()..] {
        *by_second.entry((*time - start).as_secs()).or_insert(0) += 1;
    }
    assert_eq!(by_second.values().sum::<usize>(), locations.len());
    assert!(
        by_second.iter().all(|(second, count)| *second >= 60 && *count < 3_000),
        "{by_second:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn the_old_copy_serves_during_a_fetch_and_an_outage_but_not_after_a_refusal() {
    let (secrets, cache) = start();
    let read = async || read(&cache, "shop", "bus", Refetch::Never).await;
    assert_eq!(read().await, Some(1));
    for (version, during, after) in [
        (Ok(2), 1, Some(2)),
        (Err(ErrorKind::Unavailable.error("away")), 2, Some(2)),
        (Err(ErrorKind::Unresolved.error("refused")), 2, None),
    ] {
        *secrets.version.lock() = version;
        sleep(TTL * 4 / 3).await;
        let asked = Instant::now();
        assert_eq!((read().await, asked.elapsed()), (Some(during), Duration::ZERO));
        sleep(SECOND).await;
        assert_eq!(read().await, after);
    }
}

#[tokio::test(start_paused = true)]
async fn a_namespace_of_missing_secrets_does_not_hold_up_anothers_rotation() {
    let (secrets, cache) = start();
    let missing: Vec<_> = (0..50).map(|number| format!("missing-{number}")).collect();
    for version in 1..=10 {
        *secrets.version.lock() = Ok(version);
        let refetch = Refetch::now();
        let careless = join_all(missing.iter().map(|name| read(&cache, "careless", name, refetch)));
        careless.await;
        assert_eq!(read(&cache, "shop", "bus", refetch).await, Some(version));
        sleep(SECOND * 2).await;
    }
    assert!(secrets.fetched.lock().len() < 350, "the careless namespace is still limited");
}

/// Has one Secret, or none.
#[derive(Default)]
struct OneSecret {
    secret: Mutex<Option<Value>>,
    fetches: Mutex<usize>,
}

#[async_trait::async_trait]
impl Objects for OneSecret {
    async fn get(&self, _: &Location) -> Result<Option<Value>> {
        *self.fetches.lock() += 1;
        sleep(LATENCY).await;
        Ok(self.secret.lock().clone())
    }

    async fn mint_token(&self, account: &Location, _: &str) -> Result<SecretString> {
        Err(account.missing())
    }
}

fn with_secret(secret: Value) -> (Arc<OneSecret>, ObjectCache) {
    let objects = Arc::new(OneSecret { secret: Mutex::new(Some(secret)), ..OneSecret::default() });
    (objects.clone(), ObjectCache::new(objects))
}

async fn kept(cache: &ObjectCache, key: &str) -> Option<Arc<KeptKeys>> {
    let location = Kind::SECRET.object(Some("shop"), "bus").unwrap();
    cache.key(&location, key, Refetch::Never).await.unwrap()
}

async fn value(cache: &ObjectCache, key: &str) -> Option<String> {
    kept(cache, key).await?.value(key).map(Into::into)
}

#[tokio::test(start_paused = true)]
async fn only_wanted_keys_are_kept_and_one_fetch_renews_them_all() {
    let (objects, cache) = with_secret(json!({ "data": { "a": "1", "b": "2", "unused": "3" } }));
    let values = async || join_all(["a", "absent"].map(|key| value(&cache, key))).await;
    assert_eq!((values().await, *objects.fetches.lock()), (vec![Some("1".into()), None], 1));
    assert_eq!((value(&cache, "b").await, *objects.fetches.lock()), (Some("2".into()), 2));

    *objects.secret.lock() = Some(json!({ "data": { "absent": "4", "b": "5", "unused": "3" } }));
    sleep(TTL * 4 / 3).await;
    values().await;
    sleep(SECOND).await;
    assert_eq!(values().await, [None, Some("4".into())]);
    let kept = kept(&cache, "b").await.unwrap();
    assert_eq!((kept.value("b"), kept.covers("unused")), (Some("5"), false));
    assert_eq!(*objects.fetches.lock(), 3);
}

#[tokio::test(start_paused = true)]
async fn only_a_secret_of_the_csi_driver_outlasts_its_deletion() {
    let plain = |value: &str| Some(json!({ "data": { "a": value } }));
    let synced = |value: &str| {
        let labels = json!({ "secrets-store.csi.k8s.io/managed": "true" });
        Some(json!({ "metadata": { "labels": labels }, "data": { "a": value } }))
    };
    let (objects, cache) = with_secret(json!({}));
    for (secret, expected) in [
        (synced("1"), Some("1")),
        (None, Some("1")),
        (None, Some("1")),
        (synced("2"), Some("2")),
        (None, Some("2")),
        (plain("3"), Some("3")),
        (None, None),
    ] {
        *objects.secret.lock() = secret;
        // As after a pollingInterval that is longer than a copy's life.
        cache.entries.invalidate_all();
        assert_eq!(value(&cache, "a").await.as_deref(), expected);
        if objects.secret.lock().is_none() {
            assert!(kept(&cache, "never read").await.is_none());
        }
    }
}
