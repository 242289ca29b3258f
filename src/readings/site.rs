//! A namespace's or a project's scheduler: which slot is read next, and when.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashMap},
    panic::AssertUnwindSafe,
    sync::Arc,
    time::Duration,
};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout, timeout_at},
};

use super::{
    Address, Decision, Fetch, Plan, Slots,
    backoff::Backoff,
    slot::{Demand, Slot},
};
use crate::{
    error::{Class, Result},
    fingerprint::Fingerprint,
    pace::Pace,
};

/// A backstop behind the clients' own time-outs, so that no slot stays in flight for ever.
const REQUEST_LIMIT: Duration = Duration::from_secs(30);

pub(super) struct Site<P: Plan> {
    state: Mutex<State<P>>,
    kicked: Notify,
}

struct State<P: Plan> {
    lanes: HashMap<Fingerprint, Lane<P>>,
    pace: Option<Pace>,
    throttled: Backoff,
    driving: bool,
}

struct Lane<P: Plan> {
    groups: HashMap<P::Scope, Group<P>>,
    backoff: Backoff,
    /// Whether the pause began with slots that had been failing before. It then holds back only
    /// failing slots, or one broken entity would keep its credential paused for ever.
    old_fault: bool,
    last_look: Option<Instant>,
}

struct Group<P: Plan> {
    plan: P,
    slots: Slots<P>,
    /// How many handles each slot has.
    handles: HashMap<P::Name, usize>,
    fetch: Fetch<P>,
}

/// A slot that is due.
struct Due<P: Plan> {
    lane: Fingerprint,
    scope: P::Scope,
    name: P::Name,
    slot: Arc<Slot<P::Value>>,
    since: Instant,
}

/// A request that is under way.
struct Flight<P: Plan> {
    lane: Fingerprint,
    scope: P::Scope,
    /// The group's own, which tells it from a later group in the same place.
    fetch: Fetch<P>,
    request: P::Request,
    serves: Vec<Arc<Slot<P::Value>>>,
    started: Instant,
}

impl<P: Plan> Site<P> {
    pub(super) fn new(rate: Option<f64>) -> Self {
        let pace = rate.map(|rate| Pace::new(Duration::from_secs_f64(1.0 / rate), rate as u32));
        let state =
            State { lanes: HashMap::new(), pace, throttled: Backoff::default(), driving: false };
        Self { state: Mutex::new(state), kicked: Notify::new() }
    }

    pub(super) fn join(
        &self,
        address: &Address<P>,
        fetch: Fetch<P>,
        refresh: Duration,
    ) -> Arc<Slot<P::Value>> {
        let mut state = self.state.lock();
        let lane = state.lanes.entry(address.credential).or_insert_with(|| Lane {
            groups: HashMap::new(),
            backoff: Backoff::default(),
            old_fault: false,
            last_look: None,
        });
        let group = lane.groups.entry(address.scope.clone()).or_insert_with(|| Group {
            plan: P::default(),
            slots: HashMap::new(),
            handles: HashMap::new(),
            fetch,
        });
        *group.handles.entry(address.name.clone()).or_default() += 1;
        group
            .slots
            .entry(address.name.clone())
            .or_insert_with(|| Arc::new(Slot::new(refresh)))
            .clone()
    }

    pub(super) fn leave(&self, address: &Address<P>) {
        let mut state = self.state.lock();
        let Some(lane) = state.lanes.get_mut(&address.credential) else {
            return;
        };
        let Some(group) = lane.groups.get_mut(&address.scope) else {
            return;
        };
        let Some(handles) = group.handles.get_mut(&address.name) else {
            return;
        };
        *handles -= 1;
        if *handles == 0 {
            group.handles.remove(&address.name);
            group.slots.remove(&address.name);
        }
        if group.slots.is_empty() {
            lane.groups.remove(&address.scope);
        }
        if lane.groups.is_empty() {
            state.lanes.remove(&address.credential);
        }
    }

    /// Has the site consider its slots again.
    pub(super) fn kick(self: &Arc<Self>) {
        if std::mem::replace(&mut self.state.lock().driving, true) {
            self.kicked.notify_one();
        } else {
            tokio::spawn(self.clone().drive());
        }
    }

    /// Ends when nothing is due at any later time. A request that ends starts it again.
    async fn drive(self: Arc<Self>) {
        while let Some(wake) = self.step() {
            timeout_at(wake, self.kicked.notified()).await.ok();
        }
    }

    fn step(self: &Arc<Self>) -> Option<Instant> {
        let mut state = self.state.lock();
        let mut round = Round { site: self, state: &mut state, now: Instant::now(), wake: None };
        round.run();
        let wake = round.wake;
        state.driving = wake.is_some();
        wake
    }

    async fn fly(self: Arc<Self>, flight: Flight<P>) {
        let request = (flight.fetch)(flight.request.clone());
        let reply = AssertUnwindSafe(timeout(REQUEST_LIMIT, request)).catch_unwind().await;
        let lost = || {
            Err(Class::Unavailable
                .error("the read did not end; if this lasts, check the scaler's log and egress"))
        };
        let reply = reply.ok().and_then(Result::ok).unwrap_or_else(lost);
        self.state.lock().land(flight, reply);
        self.kick();
    }
}

/// One pass over a site: starts what may start now, and finds when to come back.
struct Round<'a, P: Plan> {
    site: &'a Arc<Site<P>>,
    state: &'a mut State<P>,
    now: Instant,
    wake: Option<Instant>,
}

impl<P: Plan> Round<'_, P> {
    fn run(&mut self) {
        let (calls, mut looks) = self.gather();
        for due in &calls {
            while due.slot.demand().is_some_and(|demand| matches!(demand, Demand::Call(_)))
                && self.advance(due)
            {}
        }

        // Oldest reading first, but a lane that has just had a look goes behind the others.
        let mut turns = BinaryHeap::new();
        for (index, (last_look, queue)) in looks.iter_mut().enumerate() {
            queue.sort_unstable_by_key(|due| Reverse(due.since));
            turns.extend(
                queue.last().map(|oldest| Reverse(((*last_look).max(Some(oldest.since)), index))),
            );
        }
        while let Some(Reverse((turn, index))) = turns.pop() {
            let queue = &mut looks[index].1;
            let Some(due) = queue.last() else { continue };
            if let Some(later) = self.paced() {
                return self.wake_at(later);
            }
            if due.slot.demand().is_some() && self.advance(due) {
                if let Some(lane) = self.state.lanes.get_mut(&due.lane) {
                    lane.last_look = Some(self.now);
                }
                turns.push(Reverse((Some(self.now), index)));
            } else {
                queue.pop();
                turns.push(Reverse((turn, index)));
            }
        }
    }

    /// The slots that calls wait for, and by lane those that streams are due to look at.
    fn gather(&mut self) -> (Vec<Due<P>>, Vec<LaneLooks<P>>) {
        let (mut calls, mut looks) = (Vec::new(), Vec::new());
        let (now, next_look) = (self.now, self.paced().unwrap_or(self.now));
        let throttled = self.state.throttled.at(now);
        for (key, lane) in &self.state.lanes {
            let mut queue = Vec::new();
            for (scope, group) in &lane.groups {
                for (name, slot) in &group.slots {
                    let Some(demand) = slot.demand() else {
                        continue;
                    };
                    let own = lane.backoff.at(now).filter(|_| !lane.old_fault || slot.is_failing());
                    let due = || Due {
                        lane: *key,
                        scope: scope.clone(),
                        name: name.clone(),
                        slot: slot.clone(),
                        since: demand.since(),
                    };
                    match (demand, own.or(throttled)) {
                        (Demand::Call(_), None) => calls.push(due()),
                        (Demand::Call(_), Some((until, error))) => {
                            slot.turn_away(error, until);
                            self.wake = earlier(self.wake, until);
                        }
                        (Demand::Look(since), paused) => {
                            match since.max(next_look).max(paused.map_or(now, |(until, _)| until)) {
                                later if later > now => self.wake = earlier(self.wake, later),
                                _ => queue.push(due()),
                            }
                        }
                    }
                }
            }
            if !queue.is_empty() {
                looks.push((lane.last_look, queue));
            }
        }
        (calls, looks)
    }

    /// Starts the plan's next request for a slot, unless the plan would rather wait.
    fn advance(&mut self, due: &Due<P>) -> bool {
        let Some(group) = self.state.group(due.lane, &due.scope) else {
            return false;
        };
        match group.plan.decide(&due.name, &due.slot, &group.slots, self.now) {
            Decision::Wait(until) => {
                self.wake_at(until);
                false
            }
            Decision::Send(request, serves) => {
                for slot in &serves {
                    slot.set_in_flight(true);
                }
                let flight = Flight {
                    lane: due.lane,
                    scope: due.scope.clone(),
                    fetch: group.fetch.clone(),
                    request,
                    serves,
                    started: self.now,
                };
                tokio::spawn(self.site.clone().fly(flight));
                if let Some(pace) = &mut self.state.pace {
                    pace.spend(self.now);
                }
                true
            }
        }
    }

    /// When the pace next allows a look, if not now.
    fn paced(&self) -> Option<Instant> {
        self.state.pace.map(|pace| pace.ready_at()).filter(|ready| *ready > self.now)
    }

    fn wake_at(&mut self, time: Instant) {
        self.wake = earlier(self.wake, time);
    }
}

/// When a lane last had a look, and its slots that are due one.
type LaneLooks<P> = (Option<Instant>, Vec<Due<P>>);

#[expect(clippy::unnecessary_wraps, reason = "it is the next value of an `Option`")]
fn earlier(wake: Option<Instant>, time: Instant) -> Option<Instant> {
    Some(wake.map_or(time, |wake| wake.min(time)))
}

impl<P: Plan> State<P> {
    fn group(&mut self, lane: Fingerprint, scope: &P::Scope) -> Option<&mut Group<P>> {
        self.lanes.get_mut(&lane)?.groups.get_mut(scope)
    }

    fn land(&mut self, flight: Flight<P>, reply: Result<P::Reply>) {
        let Flight { lane, scope, fetch, request, serves, started } = flight;
        for slot in &serves {
            slot.set_in_flight(false);
        }
        let old_fault = serves.iter().all(|slot| slot.is_failing());
        let jitter = fastrand::f64();
        let failure = reply.as_ref().err().filter(|error| error.is_passing()).cloned();

        // A later group's plan would take the reply for that to a request of its own.
        if let Some(group) = self.group(lane, &scope)
            && Arc::ptr_eq(&group.fetch, &fetch)
            && let Err(error) = group.plan.settle(request, reply, &group.slots, started)
        {
            for slot in &serves {
                slot.record(Err(error.clone()), started, jitter);
            }
        }

        let Some(lane) = self.lanes.get_mut(&lane) else {
            return;
        };
        match failure {
            None => {
                self.throttled.forgive();
                lane.backoff.forgive();
            }
            Some(error) => {
                if error.class() == Class::Throttled {
                    let told = Class::Throttled.error(P::THROTTLED);
                    self.throttled.strike(told, error.retry_after(), started, jitter);
                }
                if !serves.is_empty() {
                    lane.old_fault =
                        old_fault && (lane.old_fault || lane.backoff.at(Instant::now()).is_none());
                    let asked = error.retry_after();
                    lane.backoff.strike(error.without_cloud_text(), asked, started, jitter);
                }
            }
        }
    }
}
