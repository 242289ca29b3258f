//! The Cloud Monitoring plan: many names in one call.
//!
//! Google bills each series returned, so a batch takes a name along only if it would soon be read
//! anyway. Names that were read together then fall due together.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{Decision, Plan, Slots, slot::Slot};
use crate::{
    error::{Class, Result},
    pubsub::{BatchReply, Query, Series},
};

/// The most strings that a filter's `one_of` takes.
const MAX_NAMES: usize = 100;
/// The names' share of a URL. Filters of about 11,000 characters are reported to be refused.
const MAX_ENCODED: usize = 7_500;
const GATHER: Duration = Duration::from_millis(100);
const ASKED_LATELY: Duration = Duration::from_mins(1);

#[derive(Default)]
pub(crate) struct Batches {
    /// The largest batch for each name that was in one that Google rejected. Halving it finds the
    /// name at fault, which is then read alone.
    suspects: HashMap<Arc<str>, usize>,
}

impl Plan for Batches {
    type Scope = Query;
    type Name = Arc<str>;
    type Value = Vec<Series>;
    type Request = Vec<Arc<str>>;
    type Reply = BatchReply;

    const THROTTLED: &'static str = "Cloud Monitoring is throttling the project, so reads are paused; \
                                     raise --pubsub-refresh or the project's quota";

    fn decide(
        &mut self,
        name: &Arc<str>,
        slot: &Arc<Slot<Vec<Series>>>,
        slots: &Slots<Self>,
        now: Instant,
    ) -> Decision<Self> {
        if let Some(ready) =
            slot.demand().map(|demand| demand.since() + GATHER).filter(|ready| now < *ready)
        {
            return Decision::Wait(ready);
        }
        let size = self.suspects.get(name);
        let mut others: Vec<_> = slots
            .iter()
            .filter(|(other, _)| *other != name && self.suspects.get(*other) == size)
            .filter_map(|(other, slot)| Some((urgency(slot, now)?, other, slot)))
            .collect();
        others.sort_unstable_by_key(|(urgency, ..)| *urgency);

        let mut encoded = 0;
        let (names, serves) = std::iter::once((name, slot))
            .chain(others.into_iter().map(|(_, name, slot)| (name, slot)))
            .take(size.copied().unwrap_or(MAX_NAMES))
            .take_while(|(name, _)| {
                encoded += encoded_length(name);
                encoded <= MAX_ENCODED
            })
            .map(|(name, slot)| (name.clone(), slot.clone()))
            .unzip();
        Decision::Send(names, serves)
    }

    fn settle(
        &mut self,
        names: Vec<Arc<str>>,
        reply: Result<BatchReply>,
        slots: &Slots<Self>,
        started: Instant,
    ) -> Result<()> {
        self.suspects.retain(|name, _| slots.contains_key(name));
        let outcomes = match reply {
            Err(error) if error.class() == Class::Invalid => {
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
            if let Some(slot) = slots.get(name) {
                slot.record(outcome, started, jitter);
            }
        }
        Ok(())
    }
}

/// A slot's claim to a place in a batch, lowest first: those that are due, then the oldest readings.
fn urgency(slot: &Slot<Vec<Series>>, now: Instant) -> Option<(bool, Instant)> {
    if let Some(due) = slot.demand().filter(|demand| demand.since() <= now) {
        return Some((false, due.since()));
    }
    let started = slot.last_good()?.started;
    let soon = now >= started + slot.refresh / 2 && slot.is_wanted(ASKED_LATELY, now);
    (soon && !slot.is_in_flight()).then_some((true, started))
}

fn encoded_length(name: &str) -> usize {
    url::form_urlencoded::byte_serialize(format!("\"{name}\",").as_bytes()).map(str::len).sum()
}
