//! The Service Bus plan: a list page or a single read, whichever takes fewer requests.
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

use super::{
    Decision, Plan, Slots,
    listing::Listing,
    slot::{Demand, Slot},
};
use crate::{
    error::{Class, Error, Result},
    servicebus::{Counts, Name, Page, Parent, Reply, Request},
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

/// The entities that a slot counts.
#[derive(Clone)]
pub(crate) enum Selector {
    Named(Name),
    Matching(Regex),
}

pub(crate) type Entities = Vec<(Name, Counts)>;

#[derive(Clone)]
pub(crate) struct Step {
    pub(crate) request: Request,
    purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Read,
    Explore,
    Listing,
}

#[derive(Default)]
pub(crate) struct Lists {
    pages: Vec<KnownPage>,
    places: HashMap<Name, usize>,
    exploring: bool,
    /// Pages explored, less the wanted names that they held, and since when.
    waste: Option<(usize, Instant)>,
    list_failures: u32,
    rest_until: Option<Instant>,
    listing: Listing,
}

#[derive(Default)]
struct KnownPage {
    names: Vec<Name>,
    seen: Option<Instant>,
    last: bool,
    in_flight: bool,
}

impl Plan for Lists {
    type Scope = Parent;
    type Name = Selector;
    type Value = Entities;
    type Request = Step;
    type Reply = Reply;

    const THROTTLED: &'static str = "Service Bus is throttling the namespace, so reads are paused; \
                                     lower the load on it, raise --refresh, or move to the Premium tier";

    fn decide(
        &mut self,
        selector: &Selector,
        slot: &Arc<Slot<Entities>>,
        slots: &Slots<Self>,
        now: Instant,
    ) -> Decision<Self> {
        let Selector::Named(name) = selector else {
            let Some(request) = self.listing.next(now) else {
                return Decision::Wait(now + LONG_GRACE);
            };
            let patterns =
                slots.iter().filter(|(selector, _)| matches!(selector, Selector::Matching(_)));
            let step = Step { request, purpose: Purpose::Listing };
            return Decision::Send(step, patterns.map(|(_, slot)| slot.clone()).collect());
        };
        let patient_until = match slot.demand() {
            Some(Demand::Call(since)) => since + CALL_GRACE,
            _ => now + LONG_GRACE,
        };
        let by_list = match self.places.get(name) {
            _ if self.rest_until > Some(now) => None,
            Some(page) => self.read_page(*page, slots, now, patient_until),
            None if now < patient_until => self.explore(slots, now, patient_until),
            None => None,
        };
        by_list.unwrap_or_else(|| {
            let step = Step { request: Request::Entity(name.clone()), purpose: Purpose::Read };
            Decision::Send(step, vec![slot.clone()])
        })
    }

    fn settle(
        &mut self,
        step: Step,
        reply: Result<Reply>,
        slots: &Slots<Self>,
        started: Instant,
    ) -> Result<()> {
        if let (Request::Page(number), Purpose::Read) = (&step.request, step.purpose) {
            self.page(*number).in_flight = false;
        }
        self.exploring &= step.purpose != Purpose::Explore;
        if let (Request::Page(number), Ok(Reply::Page(page))) = (&step.request, &reply) {
            let placed = self.learn(*number, page, slots, started);
            if step.purpose == Purpose::Explore {
                let (waste, _) = self.waste.get_or_insert((0, started));
                *waste = (*waste + 1).saturating_sub(placed);
            }
        }
        match (step.purpose, step.request, reply) {
            (Purpose::Listing, request, reply) => self.listing.settle(request, reply, slots),
            (_, Request::Entity(name), Ok(Reply::Entity(counts))) => {
                record(slots, &name, Ok(counts), started, 0.0);
                Ok(())
            }
            (_, Request::Entity(_), Err(error)) => {
                // When single reads fail too, the lists were not to blame.
                if error.is_passing() {
                    self.list_failures = 0;
                }
                Err(error)
            }
            (purpose, Request::Page(_), Err(error)) => self.list_failed(purpose, error),
            (_, _, Ok(_)) => Ok(()),
        }
    }
}

impl Lists {
    fn read_page(
        &mut self,
        number: usize,
        slots: &Slots<Self>,
        now: Instant,
        patient_until: Instant,
    ) -> Option<Decision<Self>> {
        let page = self.page(number);
        if page.in_flight {
            return (now < patient_until).then_some(Decision::Wait(patient_until));
        }
        let on_page =
            page.names.iter().filter_map(|name| slots.get(&Selector::Named(name.clone())));
        let serves: Vec<_> = on_page.filter(|slot| !slot.is_in_flight()).cloned().collect();
        if serves.iter().filter(|slot| slot.is_wanted(slot.refresh, now)).count() < 2 {
            return None;
        }
        page.in_flight = true;
        Some(Decision::Send(
            Step { request: Request::Page(number), purpose: Purpose::Read },
            serves,
        ))
    }

    fn explore(
        &mut self,
        slots: &Slots<Self>,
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
        let unplaced = slots.iter().filter(|(selector, slot)| {
            matches!(selector, Selector::Named(name) if !self.places.contains_key(name))
                && slot.is_wanted(slot.refresh, now)
        });
        if unplaced.take(needed).count() < needed {
            return None;
        }
        self.exploring = true;
        Some(Decision::Send(
            Step { request: Request::Page(number), purpose: Purpose::Explore },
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
        slots: &Slots<Self>,
        started: Instant,
    ) -> usize {
        (self.list_failures, self.rest_until) = (0, None);
        let names: Vec<Name> = page.entries.iter().map(|(name, _)| name.clone()).collect();
        let is_wanted = |name: &Name| slots.contains_key(&Selector::Named(name.clone()));
        let placed =
            names.iter().filter(|name| !self.places.contains_key(name) && is_wanted(name)).count();

        let known = self.page(number);
        (known.seen, known.last) = (Some(started), !page.more);
        if known.names != names {
            let before = std::mem::replace(&mut known.names, names.clone());
            let left: Vec<_> = before
                .into_iter()
                .filter(|name| !names.contains(name) && self.places.get(name) == Some(&number))
                .collect();
            if left.iter().any(is_wanted) {
                // The list has shifted, so what other pages held no longer says where a name is not.
                self.pages
                    .iter_mut()
                    .filter(|page| page.seen < Some(started))
                    .for_each(|page| page.seen = None);
            }
            for name in left {
                self.places.remove(&name);
            }
        }
        self.places.extend(names.into_iter().map(|name| (name, number)));

        let jitter = fastrand::f64();
        for (name, counts) in &page.entries {
            record(slots, name, counts.clone(), started, jitter);
        }
        placed
    }

    /// A credential that may not list, or a list that keeps failing, leaves the work to single reads.
    fn list_failed(&mut self, purpose: Purpose, error: Error) -> Result<()> {
        if error.class() == Class::Throttled {
            return Err(error);
        }
        self.list_failures = self.list_failures.saturating_add(1);
        let rest = match (error.is_passing(), purpose) {
            (false, _) => MAX_REST,
            (true, Purpose::Explore) => REST_STEP.saturating_mul(self.list_failures),
            (true, _) => REST_STEP.saturating_mul(self.list_failures - 1),
        };
        self.rest_until = Some(Instant::now() + rest.min(MAX_REST));
        if error.is_passing() { Err(error) } else { Ok(()) }
    }

    fn page(&mut self, number: usize) -> &mut KnownPage {
        if self.pages.len() <= number {
            self.pages.resize_with(number + 1, KnownPage::default);
        }
        &mut self.pages[number]
    }
}

fn record(
    slots: &Slots<Lists>,
    name: &Name,
    counts: Result<Counts>,
    started: Instant,
    jitter: f64,
) {
    if let Some(slot) = slots.get(&Selector::Named(name.clone())) {
        slot.record(counts.map(|counts| vec![(name.clone(), counts)]), started, jitter);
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
