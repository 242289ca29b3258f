//! Access tokens of federated identities: a Kubernetes token goes in, and an access token comes out.

use std::{sync::Arc, time::Duration};

use futures::TryFutureExt;
use parking_lot::Mutex;
use secrecy::SecretString;
use tokio::time::Instant;

use crate::base::{Cached, Error, ErrorKind, Loaded, Result, backoff_delay, chain};

/// How long before its end a token is renewed. Both clouds' SDKs renew about this early.
const RENEW_EARLY: Duration = Duration::from_mins(4);
/// A token is not sent this close to its end, since it could arrive expired.
const EXPIRY_MARGIN: Duration = Duration::from_secs(10);
/// The least time between two exchanges, if the first gave a short-lived token.
const MIN_INTERVAL: Duration = Duration::from_secs(2);
/// How long a failed exchange is remembered while calls have no token, after one, two and more
/// failures in a row. Each is shorter than the pause before a call's next retry, so that the retry
/// gets a new exchange.
const OUTAGE_PAUSES: [Duration; 3] =
    [Duration::from_millis(500), Duration::from_secs(1), Duration::from_secs(2)];
/// A token that is rejected is replaced, but not more often than this.
pub(super) const REPLACE_INTERVAL: Duration = Duration::from_secs(30);
/// How long a token endpoint may take. A call must still have time to use the token.
pub(crate) const TOKEN_TIMEOUT: Duration = Duration::from_secs(5);

/// Finds the scaler's own error inside an SDK's, when minting a token was what failed.
pub(crate) fn own_error(error: &(dyn std::error::Error + 'static)) -> Option<Error> {
    chain(error).find_map(|error| error.downcast_ref::<Error>().cloned())
}

/// Whether it is too soon after this exchange for another. Every entity that a credential reads
/// asks for its token, so a failure must answer them all from memory.
pub(super) fn is_too_soon<T>(last: &Loaded<T>, has_token: bool) -> bool {
    let pause = match &last.outcome {
        Ok(_) => MIN_INTERVAL,
        Err(error) if error.kind() == ErrorKind::Unavailable && !has_token => {
            OUTAGE_PAUSES[(last.failures as usize).clamp(1, OUTAGE_PAUSES.len()) - 1]
        }
        Err(error) => backoff_delay(last.failures, last.jitter, error.retry_after()),
    };
    last.ended.elapsed() < pause
}

#[derive(Clone)]
pub(crate) struct Token {
    pub(crate) secret: SecretString,
    pub(crate) expires: Instant,
}

/// Keeps an access token, and renews it early in the background. The token is used until it expires
/// even if the renewal is refused, because token endpoints report some of their own faults as
/// refusals.
#[derive(Default)]
pub(crate) struct TokenCache {
    exchanges: Cached<Token>,
    state: Arc<Mutex<TokenState>>,
}

#[derive(Default)]
struct TokenState {
    newest: Option<Token>,
    /// Whether a server has rejected `newest`.
    is_rejected: bool,
    /// When a rejection was last acted on.
    rejected_at: Option<Instant>,
}

impl TokenCache {
    pub(crate) async fn get<F: Future<Output = Result<Token>> + Send + 'static>(
        &self,
        exchange: impl FnOnce() -> F,
    ) -> Result<SecretString> {
        let lasts = |token: &Token, time| Instant::now() + time < token.expires;
        let (valid, is_rejected) = {
            let state = self.state.lock();
            (state.newest.clone().filter(|token| lasts(token, EXPIRY_MARGIN)), state.is_rejected)
        };
        let is_due = |last: &Loaded<Token>| {
            let is_fresh = last.outcome.as_ref().is_ok_and(|token| lasts(token, RENEW_EARLY));
            !is_too_soon(last, valid.is_some()) && (is_rejected || !is_fresh)
        };
        let next = self.exchanges.get(is_due, || {
            let state = self.state.clone();
            exchange().inspect_ok(move |token| {
                let mut state = state.lock();
                state.newest = Some(token.clone());
                state.is_rejected = false;
            })
        });
        match valid {
            // A rejected token may still be good elsewhere, so it serves if no new one comes.
            Some(token) if is_rejected => Ok(next.await.unwrap_or(token).secret),
            Some(token) => Ok(token.secret),
            None => Ok(next.await?.secret),
        }
    }

    /// Has the token replaced before its end, because a server answered 401 to it.
    pub(crate) fn invalidate(&self) {
        let mut state = self.state.lock();
        let may_replace = state.rejected_at.is_none_or(|at| at.elapsed() >= REPLACE_INTERVAL);
        if may_replace && state.newest.is_some() {
            state.is_rejected = true;
            state.rejected_at = Some(Instant::now());
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use secrecy::ExposeSecret;
    use tokio::time::{advance, sleep};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// The exchange, if there is one, takes a second.
    async fn get(
        cache: &TokenCache,
        outcome: Result<&str, ErrorKind>,
    ) -> Result<String, ErrorKind> {
        let token = outcome.map_err(|kind| kind.error("no token")).map(|text| Token {
            secret: text.into(),
            expires: Instant::now() + Duration::from_hours(1),
        });
        let got = cache.get(|| sleep(SECOND).map(|()| token)).await;
        got.map(|secret| secret.expose_secret().into()).map_err(|error| error.kind())
    }

    #[tokio::test(start_paused = true)]
    async fn a_token_serves_at_once_while_its_successor_is_fetched() {
        let cache = TokenCache::default();
        assert_eq!(get(&cache, Ok("first")).await.unwrap(), "first");
        advance(Duration::from_mins(55)).await;
        assert_eq!(get(&cache, Ok("too early")).await.unwrap(), "first");
        advance(Duration::from_mins(2)).await;
        let asked = Instant::now();
        assert_eq!(get(&cache, Ok("second")).await.unwrap(), "first");
        assert_eq!(asked.elapsed(), Duration::ZERO);
        sleep(SECOND * 2).await;
        assert_eq!(get(&cache, Ok("third")).await.unwrap(), "second");
    }

    #[tokio::test(start_paused = true)]
    async fn a_token_outlasts_any_failed_renewal_until_it_is_about_to_expire() {
        for kind in [ErrorKind::Unavailable, ErrorKind::Denied] {
            let (cache, start) = (TokenCache::default(), Instant::now());
            get(&cache, Ok("first")).await.unwrap();
            while get(&cache, Err(kind)).await.is_ok() {
                sleep(SECOND).await;
            }
            let left = Duration::from_hours(1).saturating_sub(start.elapsed());
            assert!(left.abs_diff(EXPIRY_MARGIN) <= SECOND, "{left:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_rejected_token_is_replaced_at_most_every_thirty_seconds() {
        let cache = TokenCache::default();
        get(&cache, Ok("first")).await.unwrap();
        for (seconds, exchange, expected) in [
            (5, Ok("second"), "second"),
            (20, Ok("too soon"), "second"),
            (10, Err(ErrorKind::Unavailable), "second"),
            (5, Ok("third"), "third"),
        ] {
            advance(SECOND * seconds).await;
            cache.invalidate();
            assert_eq!(get(&cache, exchange).await.unwrap(), expected);
        }
    }

    /// Asks ten times a second for three minutes. Gives the milliseconds between exchanges.
    async fn pauses(cache: &TokenCache, kind: ErrorKind) -> Vec<u128> {
        let mut exchanges = Vec::new();
        for _ in 0..1800 {
            let exchange = || {
                exchanges.push(Instant::now());
                async move { Err(kind.error("no token")) }
            };
            cache.get(exchange).await.ok();
            sleep(SECOND / 10).await;
        }
        exchanges.windows(2).map(|two| (two[1] - two[0]).as_millis()).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn a_refusal_or_a_failed_renewal_backs_off_up_to_thirty_seconds() {
        let (empty, expiring) = (TokenCache::default(), TokenCache::default());
        get(&expiring, Ok("first")).await.unwrap();
        advance(Duration::from_mins(56)).await;
        for (cache, kind) in [(expiring, ErrorKind::Unavailable), (empty, ErrorKind::Denied)] {
            let pauses = pauses(&cache, kind).await;
            assert!((2_000..=3_100).contains(&pauses[0]), "{pauses:?}");
            assert!(pauses[4..].iter().all(|pause| (20_000..=30_100).contains(pause)));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn with_no_token_an_outage_is_forgotten_before_a_calls_next_retry() {
        let pauses = pauses(&TokenCache::default(), ErrorKind::Unavailable).await;
        assert_eq!(pauses[..2], [500, 1_000]);
        assert!(pauses[2..].iter().all(|pause| *pause == 2_000), "{pauses:?}");
    }
}
