//! What a matched request's `FromEnv` values tell. They are never served, but they can show that a
//! fetched copy is old, and which of several like triggers is meant.

use std::{collections::BTreeMap, time::Duration};

use futures::future::try_join_all;
use moka::sync::Cache;
use secrecy::ExposeSecret;
use tokio::time::{Instant, timeout};

use super::{Freshness, Match, Reader, container::required, matching::is_from_env};
use crate::{
    error::Result,
    fingerprint::Fingerprint,
    resolve::{Found, Request},
    text,
};

const FORGOTTEN_AFTER: Duration = Duration::from_mins(10);
/// Any caller can send new values.
const MAX_REMEMBERED: u64 = 50_000;
/// How long a request that has been placed before waits for the API server.
const PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Memory {
    /// When a request first had a value that its variable did not.
    contradictions: Cache<Fingerprint, Instant>,
    /// The triggers whose variables last held all of a request's values.
    placements: Cache<Fingerprint, Vec<Fingerprint>>,
}

impl Default for Memory {
    fn default() -> Self {
        fn cache<V: Clone + Send + Sync + 'static>() -> Cache<Fingerprint, V> {
            let builder = Cache::builder().max_capacity(MAX_REMEMBERED);
            builder.time_to_idle(FORGOTTEN_AFTER).build()
        }
        Self { contradictions: cache(), placements: cache() }
    }
}

impl Memory {
    pub(super) fn forget(&self) {
        self.contradictions.run_pending_tasks();
        self.placements.run_pending_tasks();
    }
}

impl Reader<'_> {
    /// The variable `name`, which one of the trigger's `FromEnv` keys names.
    pub(crate) async fn sent_variable(self, request: &Request, name: &str) -> Result<Found> {
        let mut entries = self.trigger().metadata.iter();
        let entry = entries.find(|(key, given)| is_from_env(key) && text::trim(given) == name);
        let sent = entry.and_then(|(key, _)| request.metadata.get(key));
        required(self.checked_variable(name, sent).await?)
    }

    /// Another value in the request means that KEDA's copy or the scaler's is old. KEDA repeats an
    /// old value until the object changes, so each value is cause for one early fetch only.
    async fn checked_variable(
        self,
        name: &str,
        sent: Option<&String>,
    ) -> Result<Result<Found, String>> {
        let variable = self.variable(None, name).await;
        if self.freshness != Freshness::Cached || agrees(&variable, sent) {
            return variable;
        }
        let object = self.matched.to_string();
        let key = Fingerprint::of([object.as_str(), name, sent.map_or("", String::as_str)]);
        let since = self.cluster().sent.contradictions.get_with(key, Instant::now);
        let afresh = self.matched.reader(Freshness::Afresh(since));
        match afresh.variable(None, name).await {
            Err(error) if error.is_passing() => variable,
            fresh => fresh,
        }
    }

    /// How many of the trigger's `FromEnv` keys KEDA would not send as the request has them.
    async fn disagreements(self, request: &Request) -> Result<usize> {
        let mut count = 0;
        let entries = self.trigger().metadata.iter();
        for (key, name) in entries.filter(|(key, _)| is_from_env(key)) {
            let sent = request.metadata.get(key);
            match self.checked_variable(name, sent).await {
                Err(error) if error.is_passing() => return Err(error),
                variable => count += usize::from(!agrees(&variable, sent)),
            }
        }
        Ok(count)
    }
}

/// KEDA drops the key of a variable that is unset or empty.
fn agrees(variable: &Result<Result<Found, String>>, sent: Option<&String>) -> bool {
    let value = match variable {
        Ok(Ok(found)) => found.text.expose_secret(),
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
    let placements = &first.cluster.sent.placements;
    let key = fingerprint([&request.namespace, &request.name], &request.metadata);
    let mark = |matched: &Match| fingerprint([matched.kind(), ""], &matched.trigger().metadata);
    let marks = placements.get(&key).unwrap_or_default();
    let earlier = matches.iter().filter(|matched| marks.contains(&mark(matched)));
    let earlier: Vec<_> = earlier.cloned().collect();

    let readers = matches.iter().map(|matched| matched.reader(Freshness::Cached));
    let scores = try_join_all(readers.map(|reader| reader.disagreements(request)));
    let scores = if earlier.is_empty() {
        scores.await?
    } else {
        match timeout(PATIENCE, scores).await {
            Ok(Ok(scores)) if scores.contains(&0) => scores,
            _ => return Ok(earlier),
        }
    };
    let best = scores.iter().min();
    let pairs = matches.iter().zip(&scores).filter(|(_, score)| Some(*score) == best);
    let closest: Vec<_> = pairs.map(|(matched, _)| matched.clone()).collect();
    if best == Some(&0) {
        placements.insert(key, closest.iter().map(mark).collect());
    }
    Ok(closest)
}

fn fingerprint(head: [&str; 2], metadata: &BTreeMap<String, String>) -> Fingerprint {
    let entries = metadata.iter().flat_map(|(key, value)| [key.as_str(), value]);
    Fingerprint::of(head.into_iter().chain(entries))
}
