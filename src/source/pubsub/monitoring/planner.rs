//! The Cloud Monitoring planner: many names in one call.
//!
//! Google bills each series returned, so a batch takes a name along only if it would soon be read
//! anyway. Names that were read together then fall due together.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{BatchReply, Query, Series};
use crate::{
    base::{ErrorKind, Result},
    poller::{Decision, Entries, Entry, Planner},
};

/// The most strings that a filter's `one_of` takes.
const MAX_NAMES: usize = 100;
/// The names' share of a URL. Filters of about 11,000 characters are reported to be refused.
const MAX_ENCODED: usize = 7_500;
const GATHER: Duration = Duration::from_millis(100);
const ASKED_LATELY: Duration = Duration::from_mins(1);

#[derive(Default)]
pub(crate) struct BatchPlanner {
    /// The largest batch for each name that was in one that Google rejected. Halving it finds the
    /// name at fault, which is then read alone.
    suspects: HashMap<Arc<str>, usize>,
}

impl Planner for BatchPlanner {
    type Scope = Query;
    type Name = Arc<str>;
    type Value = Vec<Series>;
    type Request = Vec<Arc<str>>;
    type Reply = BatchReply;

    const THROTTLED: &'static str = "Cloud Monitoring is throttling the project, so reads are paused; \
                                     raise --pubsub-refresh or the project's quota";

    fn next_request(
        &mut self,
        name: &Arc<str>,
        entry: &Arc<Entry<Vec<Series>>>,
        entries: &Entries<Self>,
        now: Instant,
    ) -> Decision<Self> {
        if let Some(ready) =
            entry.due().map(|due| due.since() + GATHER).filter(|ready| now < *ready)
        {
            return Decision::Wait(ready);
        }
        let size = self.suspects.get(name);
        let mut others: Vec<_> = entries
            .iter()
            .filter(|(other, _)| *other != name && self.suspects.get(*other) == size)
            .filter_map(|(other, entry)| Some((urgency(entry, now)?, other, entry)))
            .collect();
        others.sort_unstable_by_key(|(urgency, ..)| *urgency);

        let mut encoded = 0;
        let (names, serves) = std::iter::once((name, entry))
            .chain(others.into_iter().map(|(_, name, entry)| (name, entry)))
            .take(size.copied().unwrap_or(MAX_NAMES))
            .take_while(|(name, _)| {
                encoded += encoded_length(name);
                encoded <= MAX_ENCODED
            })
            .map(|(name, entry)| (name.clone(), entry.clone()))
            .unzip();
        Decision::Send(names, serves)
    }

    fn apply_reply(
        &mut self,
        names: Vec<Arc<str>>,
        reply: Result<BatchReply>,
        entries: &Entries<Self>,
        started: Instant,
    ) -> Result<()> {
        self.suspects.retain(|name, _| entries.contains_key(name));
        let outcomes = match reply {
            Err(error) if error.kind() == ErrorKind::Invalid => {
                self.suspects
                    .extend(names.iter().map(|name| (name.clone(), names.len().div_ceil(2))));
                return if names.len() == 1 { Err(error) } else { Ok(()) };
            }
            Err(error) if names.len() > 1 => return Err(error.without_cloud_text()),
            reply => reply?,
        };
        let jitter = fastrand::f64();
        for (name, outcome) in names.iter().zip(outcomes) {
            self.suspects.remove(name);
            if let Some(entry) = entries.get(name) {
                entry.record(outcome, started, jitter);
            }
        }
        Ok(())
    }
}

/// An entry's claim to a place in a batch, lowest first: those that are due, then the oldest readings.
fn urgency(entry: &Entry<Vec<Series>>, now: Instant) -> Option<(bool, Instant)> {
    if let Some(due) = entry.due().filter(|due| due.since() <= now) {
        return Some((false, due.since()));
    }
    let started = entry.last_good()?.started;
    let soon = now >= started + entry.refresh / 2 && entry.is_wanted(ASKED_LATELY, now);
    (soon && !entry.is_in_flight()).then_some((true, started))
}

fn encoded_length(name: &str) -> usize {
    url::form_urlencoded::byte_serialize(format!("\"{name}\",").as_bytes()).map(str::len).sum()
}
