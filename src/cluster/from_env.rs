//! What a matched request's `FromEnv` values tell. They are never served, but they can show that a
//! fetched copy is old, and which of several like triggers is meant.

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
/// Any caller can send new values.
const MAX_REMEMBERED: u64 = 50_000;
/// How long a request that has been placed before waits for the API server.
const RECHECK_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct FromEnvHints {
    /// When a request first had a value that its variable did not.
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

    /// Another value in the request means that KEDA's copy or the scaler's is old. KEDA repeats an
    /// old value until the object changes, so each value is cause for one early fetch only.
    async fn checked_variable(self, name: &str, sent: Option<&String>) -> Result<Variable> {
        let variable = self.variable(None, name).await;
        if self.refetch != Refetch::Never || agrees(&variable, sent) {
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

    /// How many of the trigger's `FromEnv` keys KEDA would not send as the request has them.
    async fn disagreements(self, request: &Request) -> Result<usize> {
        let mut count = 0;
        let entries = self.matched.trigger().metadata.iter();
        for (key, name) in entries.filter(|(key, _)| is_from_env(key)) {
            let sent = request.metadata.get(key);
            match self.checked_variable(name, sent).await {
                Err(error) if error.is_transient() => return Err(error),
                variable => count += usize::from(!agrees(&variable, sent)),
            }
        }
        Ok(count)
    }
}

/// KEDA drops the key of a variable that is unset or empty.
fn agrees(variable: &Result<Variable>, sent: Option<&String>) -> bool {
    let value = match variable {
        Ok(Variable::Set(found)) => found.text.expose_secret(),
        _ => "",
    };
    value == sent.map_or("", String::as_str)
}

/// Keeps those of several matches whose variables hold the request's `FromEnv` values best. A
/// request whose values have grown old, or cannot be checked just now, stays with those it had.
pub(crate) async fn closest(matches: Vec<Match>, request: &Request) -> Result<Vec<Match>> {
    let [first, _, ..] = &matches[..] else {
        return Ok(matches);
    };
    let last_match = &first.cluster.from_env.last_match;
    let key = Fingerprint::of_map([&request.namespace, &request.name], &request.metadata);
    let mark = |matched: &Match| {
        Fingerprint::of_map([&*matched.object.kind, ""], &matched.trigger().metadata)
    };
    let marks = last_match.get(&key).unwrap_or_default();
    let earlier = matches.iter().filter(|matched| marks.contains(&mark(matched)));
    let earlier: Vec<_> = earlier.cloned().collect();

    let readers = matches.iter().map(|matched| matched.reader(Refetch::Never));
    let scores = try_join_all(readers.map(|reader| reader.disagreements(request)));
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
    let closest: Vec<_> = pairs.map(|(matched, _)| matched.clone()).collect();
    if best == Some(&0) {
        last_match.insert(key, closest.iter().map(mark).collect());
    }
    Ok(closest)
}
