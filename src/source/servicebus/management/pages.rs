//! List pages in place of single reads. A page carries 100 entities' counts for one request.
//!
//! Pages are explored in order to learn which one each wanted name is on. From then on a page that
//! holds two or more wanted names is read for them. A name that its page fails to serve, for whatever
//! reason, is read alone.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;
use tracing::trace;

use super::{
    Entities, ListPlanner, Selector,
    planner::{ListEntry, ListGroup},
};
use crate::{
    base::{Error, ErrorKind, Result, SharedTask, backoff_delay, spawn_shared},
    poller::{Demand, Due, Planner},
    source::servicebus::{Counts, Name, PAGE_LIMIT, PAGE_SIZE, Page},
};

/// How long a page is not searched again for names that it did not hold.
const EXPLORED_TTL: Duration = Duration::from_mins(5);
/// After a credential was refused the list, no page is requested with it for this long.
const REFUSAL_TTL: Duration = Duration::from_mins(1);

/// How long calls skip a page that was slow. This must expire, because with no stream open only a
/// call would read the page again.
const SLOW_TTL: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Pages {
    known: Vec<KnownPage>,
    page_of: HashMap<Name, usize>,
    /// The wanted names whose page is not known. The set starts afresh one refresh after `unplaced_since`.
    unplaced: HashSet<Name>,
    unplaced_since: Option<Instant>,
    /// How many pages have been explored for the `unplaced` names. It stays below the number of
    /// those names, so that exploring never costs much more than it can save.
    explored: usize,
    refused_until: Option<Instant>,
}

#[derive(Default)]
struct KnownPage {
    names: Vec<Name>,
    /// Whether another page follows it. `None` until it has been read.
    more: Option<bool>,
    read_at: Option<Instant>,
    explored_at: Option<Instant>,
    request: Option<(Instant, SharedTask<()>)>,
    slow_until: Option<Instant>,
    failures: u32,
    skip_until: Option<Instant>,
}

pub(super) fn share(
    group: &Arc<ListGroup>,
    entry: &Arc<ListEntry>,
    name: &Name,
    demand: Demand,
) -> Option<SharedTask<()>> {
    let now = Instant::now();
    let pages = &mut *group.planner.pages.lock();
    if pages.refused_until > Some(now) {
        return None;
    }
    let placed = pages.page_of.get(name).copied();
    let number = match placed {
        Some(number) => number,
        None if entry.has_failed_permanently() => return None,
        None => pages.next_to_explore(name, group.refresh, now)?,
    };
    let page = pages.page(number);
    if let Some((started, request)) = &page.request {
        // The page is already being read. A background poll waits for it only if it is known to
        // hold the name, since otherwise the poll might waste its turn. A call always waits,
        // because it shares the page with other calls.
        let may_wait = placed.is_some() || demand == Demand::Call;
        return (may_wait && !is_late(*started)).then(|| request.clone());
    }
    let served: Vec<_> = named(group, &page.names).collect();
    let wanted = served.iter().filter(|entry| entry.is_wanted(group.refresh)).take(2).count();
    // A call skips a slow page, unless it would have to queue for a read of its own.
    let needs_quick_reply = demand == Demand::Call && !group.queue.is_saturated();
    if let Some(why) = page.reason_to_skip(placed.map(|_| wanted), needs_quick_reply, group.refresh)
    {
        trace!(entry = entry.id, page = number, why, "not reading the page");
        return None;
    }
    trace!(entry = entry.id, page = number, is_exploring = placed.is_none(), "reading a page");
    served.iter().for_each(ListEntry::expect_shared);
    if placed.is_none() {
        entry.postpone(Duration::ZERO, None);
    }
    let reply = group.list(number * PAGE_SIZE, demand);
    let group = group.clone();
    let request = spawn_shared(async move {
        let reply = reply.await;
        let pages = &mut *group.planner.pages.lock();
        pages.page(number).request = None;
        let weight = match &reply {
            Ok(page) => {
                pages.learn(&group, number * PAGE_SIZE, page, now);
                Due::IDLE
            }
            Err(error) if pages.record_failure(number, error) => weight_of(&served),
            Err(_) => Due::IDLE,
        };
        for unserved in served.iter().filter(|entry| entry.read_at() < Some(now)) {
            unserved.postpone(Duration::ZERO, Some(weight));
        }
        Ok(())
    });
    page.request = Some((now, request.clone()));
    if placed.is_none() {
        pages.explored += 1;
    }
    Some(request)
}

fn named<'a>(group: &'a ListGroup, names: &'a [Name]) -> impl Iterator<Item = Arc<ListEntry>> {
    names.iter().filter_map(|name| group.entry(&Selector::Named(name.clone())))
}

fn weight_of<'a>(entries: impl IntoIterator<Item = &'a Arc<ListEntry>>) -> u32 {
    Due::weight_of(entries.into_iter().filter(|entry| entry.is_idle()).count().max(1))
}

fn is_late(started: Instant) -> bool {
    started.elapsed() >= ListPlanner::SHARE_TIMEOUT
}

impl KnownPage {
    /// Why the page should not be read now, if there is a reason. `wanted` is how many of its names
    /// are wanted, or `None` if it would be explored for a name.
    fn reason_to_skip(
        &self,
        wanted: Option<usize>,
        needs_quick_reply: bool,
        refresh: Duration,
    ) -> Option<&'static str> {
        let now = Instant::now();
        let is_fresh = self.read_at.is_some_and(|at| now < at + refresh);
        match wanted {
            Some(0 | 1) => Some("it holds no other wanted name"),
            Some(_) if is_fresh => Some("it has just been read, and did not serve this name"),
            _ if self.skip_until > Some(now) => Some("it keeps failing"),
            _ if self.slow_until > Some(now) && needs_quick_reply => {
                Some("it is too slow for a call")
            }
            _ => None,
        }
    }
}

impl Pages {
    /// Gives a page's counts to the named entries, and notes where the names are.
    pub(super) fn learn(
        &mut self,
        group: &ListGroup,
        skip: usize,
        page: &Page<Result<Counts>>,
        started: Instant,
    ) {
        let served = page.entries.iter().filter_map(|(name, counts)| {
            Some((group.entry(&Selector::Named(name.clone()))?, name, *counts.as_ref().ok()?))
        });
        let served: Vec<_> = served.collect();
        let took = started.elapsed();
        let weight = weight_of(served.iter().map(|(entry, ..)| entry));
        for (entry, name, counts) in served {
            entry.record_shared(
                Ok(Arc::new(Entities::one(name.clone(), counts))),
                started,
                took,
                Some(weight),
            );
        }
        if skip.is_multiple_of(PAGE_SIZE) {
            self.place(group, skip / PAGE_SIZE, page, started);
        }
    }

    fn place(
        &mut self,
        group: &ListGroup,
        number: usize,
        page: &Page<Result<Counts>>,
        started: Instant,
    ) {
        self.refused_until = None;
        let known = self.page(number);
        known.read_at = Some(started);
        known.explored_at = Some(started);
        known.more = Some(page.more);
        known.slow_until = is_late(started).then(|| Instant::now() + SLOW_TTL);
        known.failures = 0;
        known.skip_until = None;
        let names = page.entries.iter().map(|(name, _)| name);
        if !known.names.iter().eq(names.clone()) {
            let mut left = std::mem::replace(&mut known.names, names.clone().cloned().collect());
            let stayed: HashSet<_> = names.clone().collect();
            left.retain(|name| !stayed.contains(name) && self.page_of.get(name) == Some(&number));
            for name in &left {
                self.page_of.remove(name);
            }
            // Two wanted names that leave a page mean that the list has shifted. They may now be on a
            // page that was already explored, so explore those again.
            if named(group, &left).nth(1).is_some() {
                for other in &mut self.known {
                    other.explored_at.take_if(|at| *at + group.refresh < started);
                }
            }
        }
        for name in names {
            if self.page_of.get(name) != Some(&number) {
                self.page_of.insert(name.clone(), number);
            }
        }
    }

    /// Records that a page could not be read, and returns whether it is worth retrying at once.
    fn record_failure(&mut self, number: usize, error: &Error) -> bool {
        let now = Instant::now();
        if !error.is_transient() {
            self.refused_until = Some(now + REFUSAL_TTL);
            return false;
        }
        // Skip a page only from its second failure on, because skipping costs up to 100 single
        // reads. A throttle is not counted, since it applies to the whole namespace, and single
        // reads would be throttled too.
        let page = self.page(number);
        if error.kind() != ErrorKind::Throttled {
            page.failures = page.failures.saturating_add(1);
        }
        if page.failures > 1 {
            page.skip_until = Some(now + backoff_delay(page.failures - 1, fastrand::f64(), None));
        }
        page.failures <= 1
    }

    /// The next page to explore for a name whose page is not known. `None` if there is none, or if
    /// too few names are sought to make exploring cheaper than single reads.
    fn next_to_explore(&mut self, name: &Name, refresh: Duration, now: Instant) -> Option<usize> {
        if self.unplaced_since.is_none_or(|since| now > since + refresh) {
            self.unplaced = HashSet::new();
            self.unplaced_since = Some(now);
            self.explored = 0;
        }
        self.unplaced.insert(name.clone());
        let can_afford = self.unplaced.len() > self.explored + 1;
        if can_afford && self.should_explore_ahead() {
            return Some(self.known.len());
        }
        // Step over a page that fails or hangs. Stop after two in a row that have never been read,
        // since the list may have ended.
        let mut unknown = 0;
        for number in 0..PAGE_LIMIT {
            let Some(page) = self.known.get(number) else {
                return can_afford.then_some(number);
            };
            let is_stuck = page.skip_until > Some(now)
                || page.request.as_ref().is_some_and(|(at, _)| is_late(*at));
            if !is_stuck && page.explored_at.is_none_or(|at| now > at + EXPLORED_TTL) {
                return (can_afford || page.request.is_some()).then_some(number);
            }
            unknown = if page.more.is_none() { unknown + 1 } else { 0 };
            if page.more == Some(false) || unknown == 2 {
                break;
            }
        }
        None
    }

    /// Whether to request the next page before the earlier ones have answered. Hundreds of sought
    /// names must be on several pages. If replies are slow, reading those one at a time would be
    /// too late for their calls.
    fn should_explore_ahead(&self) -> bool {
        let under_way = self.known.iter().filter(|page| page.request.is_some()).count();
        (1..self.unplaced.len().div_ceil(PAGE_SIZE)).contains(&under_way)
            && self.known.len() < PAGE_LIMIT
            && self.known.iter().all(|page| page.more != Some(false) && page.failures == 0)
    }

    fn page(&mut self, number: usize) -> &mut KnownPage {
        if self.known.len() <= number {
            self.known.resize_with(number + 1, KnownPage::default);
        }
        &mut self.known[number]
    }
}
