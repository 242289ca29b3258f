//! The whole list, a page at a time, for all of a group's regexes together.
//!
//! A call reads all the remaining pages at once. For streams, one page is read at each turn that
//! the scheduler gives. After a failure, a listing resumes at the page that failed.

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
pub(super) struct Lister {
    pub(super) inventory: Inventory,
    listing: Option<Listing>,
    /// The number of the newest listing.
    listings: u64,
    /// Incremented with each page and each discarded listing, so that a late reply can be
    /// recognised.
    steps: u64,
    /// Incremented when a listing ends.
    completed: u64,
    /// The newest request for the next page.
    request: Option<(Instant, SharedTask<()>)>,
    failures: usize,
    over_limit: Option<(Instant, Error)>,
    /// The scheduling weight of the streams that wait for this listing. `None` if no stream does.
    wanted: Option<u32>,
    slot: ScheduleSlot,
}

struct Listing {
    started: Instant,
    /// When its last page arrived.
    advanced: Instant,
    skip: usize,
    pages: usize,
    /// The total time that its requests have taken, without the pauses between them.
    busy: Duration,
    /// When a call last asked for a page of it.
    called: Option<Instant>,
}

/// Reads on until a listing is complete or a page fails.
pub(super) async fn finish(group: Arc<ListGroup>, entry: Arc<ListEntry>) {
    let completed = group.planner.lister.lock().completed;
    loop {
        let started = Instant::now();
        let step = {
            let asked = entry.asked_at();
            let lister = &mut *group.planner.lister.lock();
            lister.discard_if_outdated(asked.unwrap_or(started), group.refresh);
            lister.step(&group, Demand::Call)
        };
        let outcome = step.await;
        if group.planner.lister.lock().completed > completed {
            return;
        }
        match outcome {
            Ok(()) => entry.record_progress(),
            Err(error) => return entry.record(Err(error), started),
        }
    }
}

/// Schedules a listing in the background. The returned task is already complete, since the listing
/// gives every regex its reading when it ends.
pub(super) fn want(group: &Arc<ListGroup>) -> SharedTask<()> {
    let lister = &mut *group.planner.lister.lock();
    if lister.wanted.is_none() {
        let idle = lister.inventory.entries().filter(|entry| entry.is_idle()).count();
        lister.wanted = Some(Due::weight_of(idle));
        lister.schedule(group, Duration::ZERO);
    }
    async { Ok(()) }.boxed().shared()
}

impl BackgroundJob for ListGroup {
    fn start(self: Arc<Self>, demand: Demand) {
        let lister = &mut *self.planner.lister.lock();
        if lister.wanted.is_some() && lister.request.is_none() {
            drop(lister.step(&self, demand));
        }
    }
}

impl Lister {
    pub(super) fn remove(&mut self, regex: &Regex, entry: &Arc<ListEntry>) {
        if self.inventory.remove(regex, entry) {
            self.discard_listing();
            self.wanted = None;
            // A read in `finish` ends when it sees this change.
            self.completed += 1;
        }
    }

    /// Discards the listing if its pages are too old to answer a call that came at `asked`.
    fn discard_if_outdated(&mut self, asked: Instant, refresh: Duration) {
        let Some(listing) = &self.listing else { return };
        let idle = listing.started.elapsed().saturating_sub(listing.busy);
        let was_mostly_idle = idle > listing.busy.max(refresh);
        // Being idle is not enough. A listing is also idle between one call's retries, and that
        // call should resume it.
        let has_no_call = listing.called.is_none_or(|at| at.elapsed() > timeouts::AFTER_REPLY);
        let failed_before_call = self.failures > 0 && asked > listing.advanced + refresh;
        let has_stalled = listing.advanced.elapsed() > timeouts::LONGEST_CALL;
        if has_stalled || (was_mostly_idle && (has_no_call || failed_before_call)) {
            trace!(pages = listing.pages, "dropping an outdated listing");
            self.discard_listing();
        }
    }

    /// Discards the listing. A reply to it that arrives later is ignored.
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
        let skip = listing.skip;
        let step = self.steps;
        let group = group.clone();
        let reply = group.list(skip, demand);
        let request = spawn_shared(async move {
            let reply = reply.await;
            if let Ok(page) = &reply {
                group.planner.pages.lock().learn(&group, skip, page, now);
            }
            let lister = &mut *group.planner.lister.lock();
            // Drop the reply if a repeat of this request was quicker, or the listing was dropped.
            if lister.steps == step { lister.apply(&group, reply, now) } else { Ok(()) }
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
        // Report a failure to streams only after as many retries as a call would make.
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
        let length = page.entries.len();
        let more = page.more;
        let has_new_names = self.inventory.add_page(page, self.listings);
        // Only a page with no new names ends a listing, because short pages have been seen in the
        // middle of a list. The exception is a background listing whose first page has the same
        // names as the last whole listing. That saves a second request at every refresh.
        let is_unchanged = listing.pages == 1
            && listing.called.is_none()
            && self.inventory.is_same_as_last_listing(self.listings, length);
        let goes_on = more || (has_new_names && !is_unchanged);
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
        self.inventory.publish(group, self.listings, listing.started, took, has_several_pages);
        Ok(())
    }

    fn fail_all(&mut self, error: &Error, started: Instant) {
        self.wanted = None;
        self.inventory.entries().for_each(|entry| entry.record(Err(error.clone()), started));
    }

    fn schedule(&mut self, group: &Arc<ListGroup>, delay: Duration) {
        let due = self.wanted.map(|weight| Due { at: Instant::now() + delay, weight });
        group.queue.schedule(group, &mut self.slot, due);
    }
}

impl Listing {
    /// Moves to the next page. After a short page, that starts right after its last entry, as in
    /// Azure's SDK.
    fn advance(&mut self, length: usize) {
        self.skip += if length == 0 { PAGE_SIZE } else { length };
        self.advanced = Instant::now();
    }
}
