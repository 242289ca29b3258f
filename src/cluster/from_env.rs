//! Uses the `FromEnv` values in a matched request as hints. The scaler reads those variables from
//! the cluster itself. But KEDA's values can show that the scaler's copy is old, and which of
//! several similar triggers is meant.

use std::time::Duration;

use futures::future::try_join_all;
use moka::sync::Cache;
use secrecy::ExposeSecret;
use tokio::time::{Instant, timeout};

use super::{Match, Reader, Refetch, Variable};
use crate::{
    base::{Fingerprint, Result, text},
    trigger::{Request, ResolvedText, is_from_env},
};

const IDLE_TIMEOUT: Duration = Duration::from_mins(10);
/// The hints are bounded, since any caller can send new values.
const MAX_REMEMBERED: u64 = 50_000;
/// How long a request that has been matched before waits for the API server.
const RECHECK_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct FromEnvHints {
    /// When a request first came with a value that differed from the scaler's copy of its variable.
    first_mismatch_at: Cache<Fingerprint, Instant>,
    /// The triggers whose variables last held all of a request's values.
    last_match: Cache<Fingerprint, Vec<Fingerprint>>,
}

impl Default for FromEnvHints {
    fn default() -> Self {
        fn cache<V: Clone + Send + Sync + 'static>() -> Cache<Fingerprint, V> {
            let builder = Cache::builder().max_capacity(MAX_REMEMBERED);
            builder.time_to_idle(IDLE_TIMEOUT).build()
        }
        Self { first_mismatch_at: cache(), last_match: cache() }
    }
}

impl Reader<'_> {
    /// The variable `name`, which one of the trigger's `FromEnv` keys names.
    pub(crate) async fn sent_variable(self, request: &Request, name: &str) -> Result<ResolvedText> {
        let mut entries = self.matched.trigger().metadata.iter();
        let entry = entries.find(|(key, given)| is_from_env(key) && text::trim(given) == name);
        let sent = entry.and_then(|(key, _)| request.metadata.get(key));
        self.checked_variable(name, sent).await?.required()
    }

    /// Reads a variable, and fetches it again if the request has another value for it. That means
    /// that either KEDA's copy or the scaler's is old. KEDA repeats an old value until the object
    /// changes, so each value causes only one early fetch.
    async fn checked_variable(self, name: &str, sent: Option<&String>) -> Result<Variable> {
        let variable = self.variable(None, name).await;
        if self.refetch != Refetch::Never || matches_sent(&variable, sent) {
            return variable;
        }
        let object = self.matched.to_string();
        let key = Fingerprint::of([object.as_str(), name, sent.map_or("", String::as_str)]);
        let since = self.cluster().from_env.first_mismatch_at.get_with(key, Instant::now);
        let refetching = self.matched.reader(Refetch::IfOlderThan(since));
        match refetching.variable(None, name).await {
            Err(error) if error.is_transient() => variable,
            fresh => fresh,
        }
    }

    /// How many of the trigger's `FromEnv` keys have another value in the request than in the
    /// cluster.
    async fn count_mismatches(self, request: &Request) -> Result<usize> {
        let mut count = 0;
        let entries = self.matched.trigger().metadata.iter();
        for (key, name) in entries.filter(|(key, _)| is_from_env(key)) {
            let sent = request.metadata.get(key);
            match self.checked_variable(name, sent).await {
                Err(error) if error.is_transient() => return Err(error),
                variable => count += usize::from(!matches_sent(&variable, sent)),
            }
        }
        Ok(count)
    }
}

/// Whether KEDA would send `sent` for this variable. It drops the key of one that is unset or
/// empty: <https://github.com/kedacore/keda/blob/v2.20.2/pkg/scalers/external_scaler.go#L127-L137>
fn matches_sent(variable: &Result<Variable>, sent: Option<&String>) -> bool {
    let value = match variable {
        Ok(Variable::Set(found)) => found.text.expose_secret(),
        _ => "",
    };
    value == sent.map_or("", String::as_str)
}

/// Narrows several matches down to those whose variables agree best with the request's `FromEnv`
/// values. If those values have grown old, or cannot be checked just now, the request keeps the
/// matches that it had last time.
pub(crate) async fn best_matches(matches: Vec<Match>, request: &Request) -> Result<Vec<Match>> {
    let [first, _, ..] = &matches[..] else {
        return Ok(matches);
    };
    let last_match = &first.cluster.from_env.last_match;
    let key = Fingerprint::of_map([&request.namespace, &request.name], &request.metadata);
    let trigger_id = |matched: &Match| {
        Fingerprint::of_map([&*matched.object.kind, ""], &matched.trigger().metadata)
    };
    let last_ids = last_match.get(&key).unwrap_or_default();
    let earlier = matches.iter().filter(|matched| last_ids.contains(&trigger_id(matched)));
    let earlier: Vec<_> = earlier.cloned().collect();

    let readers = matches.iter().map(|matched| matched.reader(Refetch::Never));
    let scores = try_join_all(readers.map(|reader| reader.count_mismatches(request)));
    let scores = if earlier.is_empty() {
        scores.await?
    } else {
        match timeout(RECHECK_TIMEOUT, scores).await {
            Ok(Ok(scores)) if scores.contains(&0) => scores,
            _ => return Ok(earlier),
        }
    };
    let best = scores.iter().min();
    let pairs = matches.iter().zip(&scores).filter(|(_, score)| Some(*score) == best);
    let best_matches: Vec<_> = pairs.map(|(matched, _)| matched.clone()).collect();
    if best == Some(&0) {
        last_match.insert(key, best_matches.iter().map(trigger_id).collect());
    }
    Ok(best_matches)
}
