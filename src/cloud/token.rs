//! Access tokens of federated identities: a Kubernetes token goes in, and an access token comes out.

use std::time::Duration;

use secrecy::SecretString;
use tokio::time::Instant;

use crate::base::{Cached, Error, Loaded, Result, chain};

/// Both clouds' SDKs renew about this early.
const RENEW_EARLY: Duration = Duration::from_mins(4);
/// The least time between two exchanges, whether the first failed or gave a short-lived token.
const MIN_INTERVAL: Duration = Duration::from_secs(2);
/// How long a token endpoint may take. A call must still have time to use the token.
pub(crate) const TOKEN_TIMEOUT: Duration = Duration::from_secs(5);

/// Finds the scaler's own error inside an SDK's, when minting a token was what failed.
pub(crate) fn own_error(error: &(dyn std::error::Error + 'static)) -> Option<Error> {
    chain(error).find_map(|error| error.downcast_ref::<Error>().cloned())
}

#[derive(Clone)]
pub(crate) struct Token {
    pub(crate) secret: SecretString,
    pub(crate) expires: Instant,
}

/// Keeps an access token, renews it early, and rides out a token endpoint's outage on it.
#[derive(Default)]
pub(crate) struct TokenCache(Cached<Token>);

impl TokenCache {
    pub(crate) async fn get<F: Future<Output = Result<Token>> + Send + 'static>(
        &self,
        exchange: impl FnOnce() -> F,
    ) -> Result<SecretString> {
        let is_due = |last: &Loaded<Token>| {
            let margin = if last.ended.elapsed() < MIN_INTERVAL { None } else { Some(RENEW_EARLY) };
            match &last.outcome {
                Ok(token) => token.expires <= Instant::now() + margin.unwrap_or_default(),
                Err(_) => margin.is_some(),
            }
        };
        let token = self.0.get(is_due, exchange).await.or_else(|error| {
            self.0.last_good().filter(|token| Instant::now() < token.expires).ok_or(error)
        });
        token.map(|token| token.secret)
    }
}

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;
    use tokio::time::advance;

    use super::*;
    use crate::base::ErrorKind;

    async fn get(
        cache: &TokenCache,
        outcome: Result<&str, ErrorKind>,
    ) -> Result<String, ErrorKind> {
        let token = outcome.map_err(|kind| kind.error("no token")).map(|text| Token {
            secret: text.into(),
            expires: Instant::now() + Duration::from_hours(1),
        });
        let got = cache.get(async || token).await;
        got.map(|secret| secret.expose_secret().into()).map_err(|error| error.kind())
    }

    #[tokio::test(start_paused = true)]
    async fn a_token_is_kept_and_then_renewed_before_it_expires() {
        let cache = TokenCache::default();
        assert_eq!(get(&cache, Ok("first")).await.unwrap(), "first");
        advance(Duration::from_mins(55)).await;
        assert_eq!(get(&cache, Ok("second")).await.unwrap(), "first");
        advance(Duration::from_mins(2)).await;
        assert_eq!(get(&cache, Ok("second")).await.unwrap(), "second");
    }

    #[tokio::test(start_paused = true)]
    async fn an_outage_is_ridden_out_but_a_refusal_ends_the_token() {
        let cache = TokenCache::default();
        get(&cache, Ok("first")).await.unwrap();
        advance(Duration::from_mins(57)).await;
        assert_eq!(get(&cache, Err(ErrorKind::Unavailable)).await.unwrap(), "first");
        advance(MIN_INTERVAL).await;
        assert_eq!(get(&cache, Err(ErrorKind::Denied)).await, Err(ErrorKind::Denied));
        assert_eq!(get(&cache, Ok("too soon")).await, Err(ErrorKind::Denied));
        advance(MIN_INTERVAL).await;
        assert_eq!(get(&cache, Ok("second")).await.unwrap(), "second");
    }
}
