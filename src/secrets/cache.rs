//! The values that stores gave, and when to read them again.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use moka::sync::Cache;
use secrecy::SecretString;
use tokio::time::sleep;

use crate::base::{Cached, ErrorKind, Fingerprint, Loaded, Result, backoff_delay};

/// How long a value is kept. Each is kept up to a tenth longer, at random, so that values that were
/// read together at start-up do not expire together.
const TTL: Duration = Duration::from_mins(5);
/// If a cloud refuses a value, the store is read again as soon as the value is this old.
const REFUSED_TTL: Duration = Duration::from_secs(30);
const IDLE_TIMEOUT: Duration = Duration::from_mins(10);
/// The pauses before a read's retries. There are two, as in KEDA's Vault client.
const RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(1)];

type StoreRead = Arc<dyn Fn() -> BoxFuture<'static, Result<SecretString>> + Send + Sync>;

/// Values by the fingerprints of their secret and login. An entry keeps the `StoreRead` that it was
/// created with, so that later reads reuse its access token.
pub(super) struct StoreCache(Cache<[Fingerprint; 2], (StoreRead, Arc<Cached<SecretString>>)>);

impl Default for StoreCache {
    fn default() -> Self {
        Self(Cache::builder().time_to_idle(IDLE_TIMEOUT).build())
    }
}

impl StoreCache {
    /// Returns the cached value, also while it is being refreshed and throughout an outage of the
    /// store. A caller waits for the store only if there is no value, or if the value
    /// `was_refused`.
    pub(super) async fn get(
        &self,
        key: [Fingerprint; 2],
        read: StoreRead,
        was_refused: bool,
    ) -> Result<SecretString> {
        let (read, value) = self.0.get_with(key, || (read, Arc::default()));
        let newest = value.get(|last| is_expired(last, was_refused), || with_retries(read));
        match value.last_good() {
            Some(kept) if !was_refused => Ok(kept),
            _ => newest.await.or_else(|error| value.last_good().ok_or(error)),
        }
    }

    pub(super) fn evict_idle(&self) {
        self.0.run_pending_tasks();
    }
}

fn is_expired(last: &Loaded<SecretString>, was_refused: bool) -> bool {
    let ttl = match &last.outcome {
        Ok(_) if was_refused => REFUSED_TTL,
        Ok(_) => TTL.mul_f64(1.0 + last.jitter / 10.0),
        Err(error) => backoff_delay(last.failures, last.jitter, error.retry_after()),
    };
    last.ended.elapsed() >= ttl
}

async fn with_retries(read: StoreRead) -> Result<SecretString> {
    for pause in RETRY_PAUSES {
        match read().await {
            Err(error) if error.kind() == ErrorKind::Unavailable => sleep(pause).await,
            outcome => return outcome,
        }
    }
    read().await
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use parking_lot::Mutex;
    use secrecy::ExposeSecret;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// Gives the number of its reads, or fails.
    #[derive(Default)]
    struct Counting {
        cache: StoreCache,
        state: Arc<Mutex<(u32, Option<ErrorKind>)>>,
    }

    impl Counting {
        async fn get(&self, was_refused: bool) -> Result<String, ErrorKind> {
            let state = self.state.clone();
            let read = move || {
                let (reads, fault) = &mut *state.lock();
                *reads += 1;
                let outcome =
                    fault.map_or(Ok(reads.to_string().into()), |kind| Err(kind.error("no")));
                sleep(SECOND).map(|()| outcome).boxed()
            };
            let got = self.cache.get([Fingerprint::of([]); 2], Arc::new(read), was_refused).await;
            got.map(|value| value.expose_secret().into()).map_err(|error| error.kind())
        }

        /// The last answer, of one each second.
        async fn after(&self, seconds: u32, was_refused: bool) -> Result<String, ErrorKind> {
            for _ in 0..seconds {
                self.get(was_refused).await.ok();
                sleep(SECOND).await;
            }
            self.get(was_refused).await
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_value_is_read_again_after_five_minutes_or_thirty_seconds_if_refused() {
        let store = Counting::default();
        assert_eq!(store.after(299, false).await.unwrap(), "1");
        assert_eq!(store.after(35, false).await.unwrap(), "2");
        let store = Counting::default();
        assert_eq!(store.after(29, true).await.unwrap(), "1");
        assert_eq!(store.after(1, true).await.unwrap(), "2");
    }

    #[tokio::test(start_paused = true)]
    async fn a_value_outlasts_an_outage_but_not_a_refusal() {
        let store = Counting::default();
        store.get(false).await.unwrap();
        store.state.lock().1 = Some(ErrorKind::Unavailable);
        assert_eq!(store.after(3600, false).await.unwrap(), "1");
        assert_eq!(store.after(60, true).await.unwrap(), "1");
        store.state.lock().1 = Some(ErrorKind::Denied);
        assert_eq!(store.after(40, false).await, Err(ErrorKind::Denied));
        store.state.lock().1 = None;
        assert!(store.after(31, false).await.is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn an_outage_is_retried_twice_and_a_refusal_is_not() {
        for (kind, reads) in
            [(ErrorKind::Unavailable, 3), (ErrorKind::Denied, 1), (ErrorKind::Throttled, 1)]
        {
            let store = Counting::default();
            store.state.lock().1 = Some(kind);
            assert_eq!((store.get(false).await, store.get(false).await), (Err(kind), Err(kind)));
            assert_eq!(store.state.lock().0, reads);
        }
    }
}
