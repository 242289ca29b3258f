//! Expiry and early fetches, on a paused clock.

use std::collections::BTreeMap;

use futures::future::join_all;
use secrecy::SecretString;
use serde_json::Value;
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
    let names: Vec<_> = (0..10_000).map(|number| number.to_string()).collect();
    for _ in 0..=16 {
        join_all(names.iter().map(|name| read(&cache, "shop", name, Refetch::Never))).await;
        sleep(SECOND * 5).await;
    }
    let mut by_second = BTreeMap::new();
    for time in &secrets.fetched.lock()[names.len()..] {
        *by_second.entry((*time - start).as_secs()).or_insert(0) += 1;
    }
    assert_eq!(by_second.values().sum::<usize>(), names.len());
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
