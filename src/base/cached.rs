//! One request that callers share, and its outcome, kept for a while.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Error, ErrorKind, Result};

/// A result that any number of callers can wait for, or give up on.
pub(crate) type SharedTask<T> = Shared<BoxFuture<'static, Result<T>>>;

/// Spawns `work`. It runs to its end even if nobody waits for it, so it needs its own time-out.
pub(crate) fn spawn_shared<T: Clone + Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> SharedTask<T> {
    tokio::spawn(work).map(|joined| joined.unwrap_or_else(panicked)).boxed().shared()
}

/// A value that is loaded on demand, by one load at a time. A load runs to its end even if its
/// callers leave, so it needs its own time-out.
pub(crate) struct Cached<T>(Arc<Mutex<CacheState<T>>>);

struct CacheState<T> {
    task: Option<SharedTask<T>>,
    /// `None` while a load runs.
    loaded: Option<Loaded<T>>,
    last_good: Option<T>,
    failures: u32,
}

pub(crate) struct Loaded<T> {
    pub(crate) started: Instant,
    pub(crate) ended: Instant,
    pub(crate) outcome: Result<T>,
    /// A random number in `0.0..1.0`, drawn once for each load. It lets values that were loaded
    /// together expire at different times.
    pub(crate) jitter: f64,
    /// How many loads have failed in a row, including this one.
    pub(crate) failures: u32,
}

/// Keeps a value for `ttl` and a failure for `failure_ttl`, from the start of the load.
pub(crate) fn ttl<T>(ttl: Duration, failure_ttl: Duration) -> impl FnOnce(&Loaded<T>) -> bool {
    move |last| last.started.elapsed() >= if last.outcome.is_ok() { ttl } else { failure_ttl }
}

impl<T> Default for Cached<T> {
    fn default() -> Self {
        let state = CacheState { task: None, loaded: None, last_good: None, failures: 0 };
        Self(Arc::new(Mutex::new(state)))
    }
}

impl<T: Clone + Send + Sync + 'static> Cached<T> {
    /// Joins the running load, if there is one. Otherwise returns the last outcome, or starts a new
    /// load if that has expired.
    pub(crate) fn get<F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        is_expired: impl FnOnce(&Loaded<T>) -> bool,
        load: impl FnOnce() -> F,
    ) -> SharedTask<T> {
        let mut state = self.0.lock();
        if state.loaded.take_if(|loaded| is_expired(loaded)).is_some() {
            state.task = None;
        }
        state.task.get_or_insert_with(|| self.spawn(load())).clone()
    }

    /// The value of the last successful load. It is kept during later loads and after a transient
    /// failure. A permanent failure clears it.
    pub(crate) fn last_good(&self) -> Option<T> {
        self.0.lock().last_good.clone()
    }

    fn spawn(&self, load: impl Future<Output = Result<T>> + Send + 'static) -> SharedTask<T> {
        let state = self.0.clone();
        let started = Instant::now();
        spawn_shared(async move {
            let outcome = AssertUnwindSafe(load).catch_unwind().await.unwrap_or_else(panicked);
            let mut state = state.lock();
            if !outcome.as_ref().is_err_and(Error::is_transient) {
                state.last_good = outcome.clone().ok();
            }
            state.failures = if outcome.is_ok() { 0 } else { state.failures.saturating_add(1) };
            state.loaded = Some(Loaded {
                started,
                ended: Instant::now(),
                outcome: outcome.clone(),
                jitter: fastrand::f64(),
                failures: state.failures,
            });
            outcome
        })
    }
}

fn panicked<T>(_: impl Sized) -> Result<T> {
    Err(ErrorKind::Unavailable.error("a task of the scaler failed; see its log"))
}

#[cfg(test)]
mod tests {
    use tokio::time::{advance, sleep};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    async fn get(cache: &Cached<u8>, outcome: Result<u8, ErrorKind>) -> Result<u8, ErrorKind> {
        let load = async move || {
            sleep(SECOND).await;
            outcome.map_err(|kind| kind.error("failed"))
        };
        cache.get(ttl(SECOND * 60, SECOND * 5), load).await.map_err(|error| error.kind())
    }

    #[tokio::test(start_paused = true)]
    async fn callers_share_a_load_and_a_failure_is_kept_for_less_time_than_a_value() {
        let cache = Cached::default();
        assert_eq!(tokio::join!(get(&cache, Ok(1)), get(&cache, Ok(2))), (Ok(1), Ok(1)));
        advance(SECOND * 58).await;
        assert_eq!(get(&cache, Ok(2)).await, Ok(1));
        advance(SECOND).await;
        assert_eq!(get(&cache, Err(ErrorKind::Denied)).await, Err(ErrorKind::Denied));
        assert_eq!(get(&cache, Ok(2)).await, Err(ErrorKind::Denied));
        advance(SECOND * 4).await;
        assert_eq!(get(&cache, Ok(2)).await, Ok(2));
    }

    #[tokio::test(start_paused = true)]
    async fn the_last_value_outlasts_an_outage_but_not_a_refusal() {
        let cache = Cached::default();
        get(&cache, Ok(1)).await.unwrap();
        for (kind, kept) in [(ErrorKind::Unavailable, Some(1)), (ErrorKind::Denied, None)] {
            advance(SECOND * 60).await;
            assert_eq!((get(&cache, Err(kind)).await, cache.last_good()), (Err(kind), kept));
        }
    }
}
