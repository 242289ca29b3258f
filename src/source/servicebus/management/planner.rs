//! The Service Bus planner: a list page or a single read, whichever takes fewer requests.
//!
//! Pages are explored in order to learn which one each wanted name is on. From then on a page that
//! holds two or more wanted names is read in place of them. A name that is not on its page is never
//! taken for deleted, because long lists have been seen to drop entries: it is read alone.

use std::{
    collections::HashMap,
    hash::{Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use regex::bytes::Regex;
use tokio::time::Instant;

use super::{ManagementReply, ManagementRequest, scan::RegexScan};
use crate::{
    base::{Error, ErrorKind, Result},
    poller::{Decision, Due, Entries, Entry, Planner},
    source::servicebus::{Counts, Name, Page, Parent},
};

/// How long a call waits for a page that may hold its name before it reads alone.
const CALL_GRACE: Duration = Duration::from_secs(1);
/// The same for a stream, and for waits that the end of a request ends anyway.
pub(super) const LONG_GRACE: Duration = Duration::from_secs(10);
/// How long an explored page is not explored again.
const EXPLORED_FOR: Duration = Duration::from_mins(1);
/// How long fruitless exploring counts against more of it.
const WASTE_COUNTS_FOR: Duration = Duration::from_mins(5);
/// Single reads serve for this long after each failed list beyond the first, up to `MAX_REST`.
const REST_STEP: Duration = Duration::from_secs(15);
const MAX_REST: Duration = Duration::from_mins(1);

/// The entities that an entry counts.
#[derive(Clone)]
pub(crate) enum Selector {
    Named(Name),
    Matching(Regex),
}

pub(crate) type Entities = Vec<(Name, Counts)>;

#[derive(Clone)]
pub(crate) struct PlannedRequest {
    pub(crate) request: ManagementRequest,
    purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Read,
    Explore,
    RegexScan,
}

#[derive(Default)]
pub(crate) struct ListPlanner {
    pages: Vec<KnownPage>,
    page_of: HashMap<Name, usize>,
    exploring: bool,
    /// Pages explored, less the wanted names that they held, and since when.
    waste: Option<(usize, Instant)>,
    list_failures: u32,
    skip_lists_until: Option<Instant>,
    listing: RegexScan,
}

#[derive(Default)]
struct KnownPage {
    names: Vec<Name>,
    seen: Option<Instant>,
    last: bool,
    in_flight: bool,
}

impl Planner for ListPlanner {
    type Scope = Parent;
    type Name = Selector;
    type Value = Entities;
    type Request = PlannedRequest;
    type Reply = ManagementReply;

    const THROTTLED: &'static str = "Service Bus is throttling the namespace, so reads are paused; \
                                     lower the load on it, raise --refresh, or move to the Premium tier";

    fn next_request(
        &mut self,
        selector: &Selector,
        entry: &Arc<Entry<Entities>>,
        entries: &Entries<Self>,
        now: Instant,
    ) -> Decision<Self> {
        let Selector::Named(name) = selector else {
            let Some(request) = self.listing.next(now) else {
                return Decision::Wait(now + LONG_GRACE);
            };
            let patterns =
                entries.iter().filter(|(selector, _)| matches!(selector, Selector::Matching(_)));
            let step = PlannedRequest { request, purpose: Purpose::RegexScan };
            return Decision::Send(step, patterns.map(|(_, entry)| entry.clone()).collect());
        };
        let patient_until = match entry.due() {
            Some(Due::Caller(since)) => since + CALL_GRACE,
            _ => now + LONG_GRACE,
        };
        let by_list = match self.page_of.get(name) {
            _ if self.skip_lists_until > Some(now) => None,
            Some(page) => self.read_page(*page, entries, now, patient_until),
            None if now < patient_until => self.explore(entries, now, patient_until),
            None => None,
        };
        by_list.unwrap_or_else(|| {
            let step = PlannedRequest {
                request: ManagementRequest::Entity(name.clone()),
                purpose: Purpose::Read,
            };
            Decision::Send(step, vec![entry.clone()])
        })
    }

    fn apply_reply(
        &mut self,
        step: PlannedRequest,
        reply: Result<ManagementReply>,
        entries: &Entries<Self>,
        started: Instant,
    ) -> Result<()> {
        if let (ManagementRequest::Page(number), Purpose::Read) = (&step.request, step.purpose) {
            self.page(*number).in_flight = false;
        }
        self.exploring &= step.purpose != Purpose::Explore;
        if let (ManagementRequest::Page(number), Ok(ManagementReply::Page(page))) =
            (&step.request, &reply)
        {
            let placed = self.learn(*number, page, entries, started);
            if step.purpose == Purpose::Explore {
                let (waste, _) = self.waste.get_or_insert((0, started));
                *waste = (*waste + 1).saturating_sub(placed);
            }
        }
        match (step.purpose, step.request, reply) {
            (Purpose::RegexScan, request, reply) => {
                self.listing.apply_reply(request, reply, entries)
            }
            (_, ManagementRequest::Entity(name), Ok(ManagementReply::Entity(counts))) => {
                record(entries, &name, Ok(counts), started, 0.0);
                Ok(())
            }
            (_, ManagementRequest::Entity(_), Err(error)) => {
                // When single reads fail too, the lists were not to blame.
                if error.is_transient() {
                    self.list_failures = 0;
                }
                Err(error)
            }
            (purpose, ManagementRequest::Page(_), Err(error)) => self.list_failed(purpose, error),
            (_, _, Ok(_)) => Ok(()),
        }
    }
}

impl ListPlanner {
    fn read_page(
        &mut self,
        number: usize,
        entries: &Entries<Self>,
        now: Instant,
        patient_until: Instant,
    ) -> Option<Decision<Self>> {
        let page = self.page(number);
        if page.in_flight {
            return (now < patient_until).then_some(Decision::Wait(patient_until));
        }
        let on_page =
            page.names.iter().filter_map(|name| entries.get(&Selector::Named(name.clone())));
        let serves: Vec<_> = on_page.filter(|entry| !entry.is_in_flight()).cloned().collect();
        if serves.iter().filter(|entry| entry.is_wanted(entry.refresh, now)).count() < 2 {
            return None;
        }
        page.in_flight = true;
        Some(Decision::Send(
            PlannedRequest { request: ManagementRequest::Page(number), purpose: Purpose::Read },
            serves,
        ))
    }

    fn explore(
        &mut self,
        entries: &Entries<Self>,
        now: Instant,
        patient_until: Instant,
    ) -> Option<Decision<Self>> {
        if self.exploring {
            return Some(Decision::Wait(patient_until));
        }
        let number = self.unexplored(now)?;
        self.waste.take_if(|(_, since)| now > *since + WASTE_COUNTS_FOR);
        // A page must stand to save at least one request, and all of them together must not have
        // cost what reading the names alone would.
        let needed = self.waste.map_or(0, |(waste, _)| waste).max(1) + 1;
        let unplaced = entries.iter().filter(|(selector, entry)| {
            matches!(selector, Selector::Named(name) if !self.page_of.contains_key(name))
                && entry.is_wanted(entry.refresh, now)
        });
        if unplaced.take(needed).count() < needed {
            return None;
        }
        self.exploring = true;
        Some(Decision::Send(
            PlannedRequest { request: ManagementRequest::Page(number), purpose: Purpose::Explore },
            Vec::new(),
        ))
    }

    /// The first page, up to the list's end, that has not been seen lately.
    fn unexplored(&self, now: Instant) -> Option<usize> {
        for (number, page) in self.pages.iter().enumerate() {
            if page.seen.is_none_or(|seen| now > seen + EXPLORED_FOR) {
                return Some(number);
            }
            if page.last {
                return None;
            }
        }
        Some(self.pages.len()).filter(|number| *number < Page::LIMIT)
    }

    /// Uses a page as it arrives. Returns how many wanted names had no place before it.
    fn learn(
        &mut self,
        number: usize,
        page: &Page,
        entries: &Entries<Self>,
        started: Instant,
    ) -> usize {
        (self.list_failures, self.skip_lists_until) = (0, None);
        let names: Vec<Name> = page.entries.iter().map(|(name, _)| name.clone()).collect();
        let is_wanted = |name: &Name| entries.contains_key(&Selector::Named(name.clone()));
        let placed =
            names.iter().filter(|name| !self.page_of.contains_key(name) && is_wanted(name)).count();

        let known = self.page(number);
        (known.seen, known.last) = (Some(started), !page.more);
        if known.names != names {
            let before = std::mem::replace(&mut known.names, names.clone());
            let left: Vec<_> = before
                .into_iter()
                .filter(|name| !names.contains(name) && self.page_of.get(name) == Some(&number))
                .collect();
            if left.iter().any(is_wanted) {
                // The list has shifted, so what other pages held no longer says where a name is not.
                self.pages
                    .iter_mut()
                    .filter(|page| page.seen < Some(started))
                    .for_each(|page| page.seen = None);
            }
            for name in left {
                self.page_of.remove(&name);
            }
        }
        self.page_of.extend(names.into_iter().map(|name| (name, number)));

        let jitter = fastrand::f64();
        for (name, counts) in &page.entries {
            record(entries, name, counts.clone(), started, jitter);
        }
        placed
    }

    /// A credential that may not list, or a list that keeps failing, leaves the work to single reads.
    fn list_failed(&mut self, purpose: Purpose, error: Error) -> Result<()> {
        if error.kind() == ErrorKind::Throttled {
            return Err(error);
        }
        self.list_failures = self.list_failures.saturating_add(1);
        let rest = match (error.is_transient(), purpose) {
            (false, _) => MAX_REST,
            (true, Purpose::Explore) => REST_STEP.saturating_mul(self.list_failures),
            (true, _) => REST_STEP.saturating_mul(self.list_failures - 1),
        };
        self.skip_lists_until = Some(Instant::now() + rest.min(MAX_REST));
        if error.is_transient() { Err(error) } else { Ok(()) }
    }

    fn page(&mut self, number: usize) -> &mut KnownPage {
        if self.pages.len() <= number {
            self.pages.resize_with(number + 1, KnownPage::default);
        }
        &mut self.pages[number]
    }
}

fn record(
    entries: &Entries<ListPlanner>,
    name: &Name,
    counts: Result<Counts>,
    started: Instant,
    jitter: f64,
) {
    if let Some(entry) = entries.get(&Selector::Named(name.clone())) {
        entry.record(counts.map(|counts| vec![(name.clone(), counts)]), started, jitter);
    }
}

impl PartialEq for Selector {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Named(a), Self::Named(b)) => a == b,
            (Self::Matching(a), Self::Matching(b)) => a.as_str() == b.as_str(),
            _ => false,
        }
    }
}

impl Eq for Selector {}

impl Hash for Selector {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Named(name) => name.hash(state),
            Self::Matching(pattern) => pattern.as_str().hash(state),
        }
    }
}
