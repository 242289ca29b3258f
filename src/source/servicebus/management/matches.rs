//! Which entities there are, and which regexes each matches. A name is tested only when it is new.
//!
//! A list can leave out an entity, by a fault or because a deletion shifts the pages. So a known
//! match that is missing from a listing is not assumed to be deleted. It is *confirmed*, by reading
//! it alone.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use parking_lot::Mutex;
use regex::bytes::Regex;
use tokio::time::{Instant, timeout};

use super::{
    Entities, ListPlanner,
    planner::{ListEntry, ListGroup},
};
use crate::{
    base::{Error, ErrorKind, Incomplete, Pool, Quality, Result},
    poller::{Demand, Planner},
    source::servicebus::{Count, Counts, Name, Page},
};

/// Missing matches are confirmed this many at a time, largest backlog first. If a whole batch is
/// deleted, the others probably are too, and are left to later listings. That keeps a mass deletion
/// from causing a throttle.
const CONFIRM_AT_ONCE: usize = 10;
/// If confirming takes longer than this, a backlog that the list did show answers as a lower bound.
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(1);
const UNCONFIRMED: Quality = Quality::LowerBound(Incomplete::Unconfirmed);

/// Each regex's last complete reading under any credential, so that a rotated key knows which names to
/// ask for. Only the names are used.
pub(super) type LastMatches = Pool<String, Mutex<Option<Arc<Entities>>>>;

#[derive(Default)]
pub(super) struct Inventory {
    /// Each name's counts, with the number of the listing that last showed it.
    listed: HashMap<Name, (u64, Result<Counts>)>,
    patterns: BTreeMap<String, Pattern>,
    /// How many names the last complete listing had.
    last_length: Option<usize>,
}

struct Pattern {
    regex: Regex,
    entry: Arc<ListEntry>,
    /// The matching names, each with its priority for being confirmed. That is its last known size,
    /// plus one if a listing has left it out before although it existed.
    matches: HashMap<Name, u64>,
    last: Arc<Mutex<Option<Arc<Entities>>>>,
}

/// One regex's result from a complete listing, until its missing matches have been confirmed.
struct PendingReading {
    entry: Arc<ListEntry>,
    last: Arc<Mutex<Option<Arc<Entities>>>>,
    entities: Entities,
    /// When the listing began.
    started: Instant,
    took: Duration,
}

impl Inventory {
    pub(super) fn add(
        &mut self,
        regex: &Regex,
        entry: &Arc<ListEntry>,
        last_matches: &LastMatches,
    ) {
        let last = last_matches.share(regex.as_str().into(), Mutex::default);
        let earlier = last.lock().clone();
        let earlier = earlier.iter().flat_map(|entities| &entities.found);
        let listed = self.listed.keys().filter(|name| regex.is_match(name.as_str().as_bytes()));
        let matches = listed
            .map(|name| (name.clone(), 0))
            .chain(earlier.map(|(name, counts)| (name.clone(), counts.total())));
        let pattern = Pattern {
            regex: regex.clone(),
            entry: entry.clone(),
            matches: matches.collect(),
            last,
        };
        self.patterns.insert(regex.as_str().into(), pattern);
    }

    /// Removes a regex, and returns whether it was the last.
    pub(super) fn remove(&mut self, regex: &Regex, entry: &Arc<ListEntry>) -> bool {
        // Remove the pattern only if it still belongs to this entry. A new entry with the same
        // regex may have replaced it.
        if self
            .patterns
            .get(regex.as_str())
            .is_some_and(|pattern| Arc::ptr_eq(&pattern.entry, entry))
        {
            self.patterns.remove(regex.as_str());
        }
        if self.patterns.is_empty() {
            *self = Self::default();
        }
        self.patterns.is_empty()
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = &Arc<ListEntry>> {
        self.patterns.values().map(|pattern| &pattern.entry)
    }

    /// Returns whether the page has a name that this listing had not shown.
    pub(super) fn add_page(&mut self, page: Page<Result<Counts>>, listing: u64) -> bool {
        let mut has_new_names = false;
        let mut new = Vec::new();
        for (name, counts) in page.entries {
            let earlier = self.listed.insert(name.clone(), (listing, counts));
            has_new_names |= earlier.as_ref().is_none_or(|(seen_in, _)| *seen_in != listing);
            if earlier.is_none() {
                new.push(name);
            }
        }
        if new.is_empty() {
            return has_new_names;
        }
        for pattern in self.patterns.values_mut() {
            for name in new.iter().filter(|name| pattern.regex.is_match(name.as_str().as_bytes())) {
                pattern.matches.entry(name.clone()).or_default();
            }
        }
        has_new_names
    }

    /// Whether the `length` names that this listing has shown so far are exactly those of the last
    /// complete listing.
    pub(super) fn is_same_as_last_listing(&self, listing: u64, length: usize) -> bool {
        self.last_length == Some(length)
            && self.listed.values().all(|(seen_in, _)| *seen_in == listing)
            && self.listed.len() == length
    }

    /// Gives each regex its reading: at once if the listing had all its matches, else once those are confirmed.
    pub(super) fn publish(
        &mut self,
        group: &Arc<ListGroup>,
        listing: u64,
        started: Instant,
        took: Duration,
        has_several_pages: bool,
    ) {
        let gone: HashSet<_> = self
            .listed
            .extract_if(|_, (seen_in, _)| *seen_in != listing)
            .map(|(name, _)| name)
            .collect();
        let listed = self.listed.len();
        // A first listing of several pages is unconfirmed: a deletion may have shifted a match from
        // one page to the one before, and no earlier listing shows that it is missing.
        let is_first = self.last_length.is_none() && has_several_pages;
        self.last_length = Some(listed);
        for pattern in self.patterns.values_mut() {
            let quality = if is_first { UNCONFIRMED } else { Quality::Exact };
            let mut entities = Entities { found: Vec::new(), listed, quality };
            let mut missing = Vec::new();
            for (name, size) in &mut pattern.matches {
                match self.listed.get(name) {
                    Some((_, Ok(counts))) => {
                        *size = counts.total();
                        entities.found.push((name.clone(), *counts));
                    }
                    Some((_, Err(_))) | None => missing.push((Reverse(*size), name.clone())),
                }
            }
            let pending = PendingReading {
                entry: pattern.entry.clone(),
                last: pattern.last.clone(),
                entities,
                started,
                took,
            };
            if missing.is_empty() {
                pending.publish();
            } else {
                missing.sort_by_key(|(size, _)| *size);
                let missing: Vec<_> = missing.into_iter().map(|(_, name)| name).collect();
                let is_newly_missing = missing.iter().any(|name| gone.contains(name));
                tokio::spawn(pending.confirm(
                    group.clone(),
                    pattern.regex.clone(),
                    missing,
                    is_newly_missing,
                ));
            }
        }
    }

    /// Records the outcome of reading a missing match alone.
    fn record_confirmation(&mut self, regex: &Regex, name: &Name, outcome: &Result<Counts>) {
        let Some(pattern) = self.patterns.get_mut(regex.as_str()) else { return };
        match outcome {
            Ok(counts) => {
                pattern.matches.insert(name.clone(), counts.total().saturating_add(1));
            }
            // Keep a name that has been listed again since. Only new names are tested against the
            // regex, so it would never come back.
            Err(error) if is_gone(error) && !self.listed.contains_key(name) => {
                pattern.matches.remove(name);
            }
            Err(_) => {}
        }
    }
}

/// Whether the error means that the entity is deleted, or that a topic now has its name.
fn is_gone(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::WrongEntity)
}

impl PendingReading {
    /// Reads the `missing` matches alone, and then publishes the reading. `is_newly_missing` says
    /// that the previous listing still had some of them.
    async fn confirm(
        mut self,
        group: Arc<ListGroup>,
        regex: Regex,
        missing: Vec<Name>,
        is_newly_missing: bool,
    ) {
        let has_backlog = |(_, counts): &(Name, Counts)| counts.measure(&[Count::Active]).0 > 0.0;
        let began = Instant::now();
        let mut may_answer_early = self.entities.found.iter().any(has_backlog);
        let mut chunks = missing.chunks(CONFIRM_AT_ONCE);
        for names in chunks.by_ref() {
            let mut reads =
                join_all(names.iter().map(|name| group.get(name.clone(), Demand::Call)));
            let quick = timeout(CONFIRM_TIMEOUT.saturating_sub(began.elapsed()), &mut reads).await;
            if quick.is_err() && may_answer_early {
                may_answer_early = false;
                let Entities { found, listed, .. } = &self.entities;
                self.record(Arc::new(Entities {
                    found: found.clone(),
                    listed: *listed,
                    quality: UNCONFIRMED,
                }));
            }
            let outcomes = match quick {
                Ok(outcomes) => outcomes,
                Err(_) => reads.await,
            };
            self.entry.record_progress();
            let before = self.entities.found.len();
            for (name, outcome) in names.iter().zip(outcomes) {
                group.planner.lister.lock().inventory.record_confirmation(&regex, name, &outcome);
                match outcome {
                    Ok(counts) => self.entities.found.push((name.clone(), counts)),
                    Err(error) if is_gone(&error) => {}
                    Err(error) => {
                        self.entities.quality = Quality::lower_bound(error.without_cloud_text());
                    }
                }
            }
            if self.entities.found.len() == before {
                break;
            }
        }
        // The remaining names were not read. They are probably deleted, but deletions shift the pages,
        // so one may only have been skipped.
        if chunks.len() > 0 && is_newly_missing && self.entities.quality.is_exact() {
            self.entities.quality = UNCONFIRMED;
        }
        self.took += began.elapsed();
        self.publish();
    }

    fn publish(self) {
        let Self { entry, last, entities, started, took } = self;
        let entities = Arc::new(entities);
        if ListPlanner::is_complete(&entities) || last.lock().is_none() {
            *last.lock() = Some(entities.clone());
        }
        entry.record_shared(Ok(entities), started, took, None);
    }

    fn record(&self, entities: Arc<Entities>) {
        self.entry.record_shared(Ok(entities), self.started, self.took, None);
    }
}
