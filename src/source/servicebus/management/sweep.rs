//! The whole list, a page at a time, for all of a group's regexes together.
//!
//! A call drives it to its end at once, and streams drive it a page for each turn that they get. After
//! a failure it goes on from the page that failed.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use regex::bytes::Regex;
use tokio::time::Instant;
use tracing::trace;

use super::{
    matches::Inventory,
    planner::{ListEntry, ListGroup},
};
use crate::{
    base::{Error, ErrorKind, Result, SharedTask, spawn_shared, timeouts},
    poller::{BackgroundJob, Demand, Due, ScheduleSlot},
    source::servicebus::{Counts, PAGE_LIMIT, PAGE_SIZE, Page},
};

/// How long a list that is over the limit is not read again.
const OVER_LIMIT_TTL: Duration = Duration::from_mins(5);

#[derive(Default)]
pub(super) struct Sweep {
    pub(super) inventory: Inventory,
    listing: Option<Listing>,
    /// The number of the newest listing.
    listings: u64,
    /// Changes with each page and each dropped listing, so that a late reply is known as one.
    steps: u64,
    /// Changes when a listing ends.
    completed: u64,
    /// The newest request for the next page.
    request: Option<(Instant, SharedTask<()>)>,
    failures: usize,
    over_limit: Option<(Instant, Error)>,
    /// The weight of the streams that wait for this listing.
    wanted: Option<u32>,
    ticket: ScheduleSlot,
}

struct Listing {
    started: Instant,
    /// When it last had a page.
    advanced: Instant,
    skip: usize,
    pages: usize,
    /// The time in which one of its requests was under way.
    busy: Duration,
    /// When a call last asked for a page of it.
    called: Option<Instant>,
}

/// Reads on until a listing is complete or a page fails.
pub(super) async fn finish(group: Arc<ListGroup>, entry: Arc<ListEntry>) {
    let completed = group.planner.sweep.lock().completed;
    loop {
        let started = Instant::now();
        let step = {
            let (asked, sweep) = (entry.asked_at(), &mut *group.planner.sweep.lock());
            sweep.drop_if_outdated(asked.unwrap_or(started), group.refresh);
            sweep.step(&group, Demand::Call)
        };
        let outcome = step.await;
        if group.planner.sweep.lock().completed > completed {
            return;
        }
        match outcome {
            Ok(()) => entry.record_progress(),
            Err(error) => return entry.record(Err(error), started),
        }
    }
}

/// Has a listing made in the background. Nothing is waited for: its end serves every regex.
pub(super) fn want(group: &Arc<ListGroup>) -> SharedTask<()> {
    let sweep = &mut *group.planner.sweep.lock();
    if sweep.wanted.is_none() {
        let idle = sweep.inventory.entries().filter(|entry| entry.is_idle()).count();
        sweep.wanted = Some(Due::weight_of(idle));
        sweep.schedule(group, Duration::ZERO);
    }
    async { Ok(()) }.boxed().shared()
}

impl BackgroundJob for ListGroup {
    fn start(self: Arc<Self>, demand: Demand) {
        let sweep = &mut *self.planner.sweep.lock();
        if sweep.wanted.is_some() && sweep.request.is_none() {
            drop(sweep.step(&self, demand));
        }
    }
}

impl Sweep {
    pub(super) fn remove(&mut self, regex: &Regex, entry: &Arc<ListEntry>) {
        if self.inventory.remove(regex, entry) {
            self.discard_listing();
            self.wanted = None;
            // A read in `finish` ends when it sees this change.
            self.completed += 1;
        }
    }

    /// Starts over for a call that came at `asked`, if the pages so far are too old to answer it.
    fn drop_if_outdated(&mut self, asked: Instant, refresh: Duration) {
        let Some(listing) = &self.listing else { return };
        let idle = listing.started.elapsed().saturating_sub(listing.busy);
        let was_mostly_idle = idle > listing.busy.max(refresh);
        // A listing is idle between one call's retries too, and that call goes on with it.
        let has_no_call = listing.called.is_none_or(|at| at.elapsed() > timeouts::AFTER_REPLY);
        let failed_before_call = self.failures > 0 && asked > listing.advanced + refresh;
        let has_stalled = listing.advanced.elapsed() > timeouts::LONGEST_CALL;
        if has_stalled || (was_mostly_idle && (has_no_call || failed_before_call)) {
            trace!(pages = listing.pages, "dropping an outdated listing");
            self.discard_listing();
        }
    }

    /// A reply that is still under way is no part of the next listing.
    fn discard_listing(&mut self) {
        self.listing = None;
        self.request = None;
        self.steps += 1;
    }

    /// Joins the request for the next page, or makes one if there is none or it is late.
    fn step(&mut self, group: &Arc<ListGroup>, demand: Demand) -> SharedTask<()> {
        let now = Instant::now();
        if let Some((_, error)) = self.over_limit.clone().filter(|(until, _)| now < *until) {
            self.fail_all(&error, now);
            return async { Err(error) }.boxed().shared();
        }

        let listing = self.listing.get_or_insert_with(|| {
            self.listings += 1;
            Listing {
                started: now,
                advanced: now,
                skip: 0,
                pages: 0,
                busy: Duration::ZERO,
                called: None,
            }
        });
        if demand == Demand::Call {
            listing.called = Some(now);
        }
        if let Some((_, request)) =
            self.request.as_ref().filter(|(at, _)| now < *at + timeouts::ATTEMPT)
        {
            return request.clone();
        }
        let (skip, step, group) = (listing.skip, self.steps, group.clone());
        let reply = group.list(skip, demand);
        let request = spawn_shared(async move {
            let reply = reply.await;
            if let Ok(page) = &reply {
                group.planner.pages.lock().learn(&group, skip, page, now);
            }
            let sweep = &mut *group.planner.sweep.lock();
            // Drop the reply if a repeat of this request was quicker, or the listing was dropped.
            if sweep.steps == step { sweep.apply(&group, reply, now) } else { Ok(()) }
        });
        self.request = Some((now, request.clone()));
        request
    }

    fn apply(
        &mut self,
        group: &Arc<ListGroup>,
        reply: Result<Page<Result<Counts>>>,
        started: Instant,
    ) -> Result<()> {
        self.request = None;
        let outcome = reply.and_then(|page| self.add_page(group, page, started));
        let Err(error) = &outcome else {
            self.failures = 0;
            self.schedule(group, Duration::ZERO);
            return Ok(());
        };
        // Streams hear of a failure once the retries that a call would make have failed too.
        match timeouts::RETRY_DELAYS.get(self.failures).filter(|_| error.is_transient()) {
            Some(delay) => self.schedule(group, *delay),
            None => self.fail_all(error, started),
        }
        self.failures += 1;
        outcome
    }

    fn add_page(
        &mut self,
        group: &Arc<ListGroup>,
        page: Page<Result<Counts>>,
        started: Instant,
    ) -> Result<()> {
        let Some(mut listing) = self.listing.take() else { return Ok(()) };
        self.steps += 1;
        listing.pages += 1;
        listing.busy += started.elapsed();
        let (length, more) = (page.entries.len(), page.more);
        let has_news = self.inventory.add_page(page, self.listings);
        // Short pages have been seen in the middle of a list, so only one with nothing new ends it. But
        // streams need not ask twice at every refresh for a short list that has not changed.
        let is_as_before = listing.pages == 1
            && listing.called.is_none()
            && self.inventory.is_all_in(self.listings, length);
        let goes_on = more || (has_news && !is_as_before);
        // It takes one page beyond the limit to see that a list ends there.
        if goes_on && listing.pages > PAGE_LIMIT {
            let advice = format!(
                "the list is over the limit of {PAGE_LIMIT} pages; name the entities in place of useRegex"
            );
            let error = ErrorKind::Limit.error(advice);
            self.over_limit = Some((Instant::now() + OVER_LIMIT_TTL, error.clone()));
            return Err(error);
        }
        if goes_on {
            listing.advance(length);
            self.listing = Some(listing);
            return Ok(());
        }
        self.completed += 1;
        self.wanted = None;
        trace!(pages = listing.pages, "a listing is complete");
        let took =
            if listing.called >= Some(started) { listing.started.elapsed() } else { listing.busy };
        let has_several_pages = listing.skip >= PAGE_SIZE || listing.pages > 2;
        self.inventory.publish(group, self.listings, (listing.started, took), has_several_pages);
        Ok(())
    }

    fn fail_all(&mut self, error: &Error, started: Instant) {
        self.wanted = None;
        self.inventory.entries().for_each(|entry| entry.record(Err(error.clone()), started));
    }

    fn schedule(&mut self, group: &Arc<ListGroup>, delay: Duration) {
        let due = self.wanted.map(|weight| Due { at: Instant::now() + delay, weight });
        group.queue.schedule(group, &mut self.ticket, due);
    }
}

impl Listing {
    /// Goes on right after a short page, as Azure's SDK does.
    fn advance(&mut self, length: usize) {
        self.skip += if length == 0 { PAGE_SIZE } else { length };
        self.advanced = Instant::now();
    }
}
