//! Which of a trigger's changes need an Event, and what it says.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::{
    cluster::ObjectEvent,
    engine::{
        change::{Change, ChangeKind, Reason},
        history::History,
        state::TriggerState,
    },
    source::Adjustment,
};

/// An Event that could not be written for this long is given up, so that the writes after an outage
/// come to an end.
pub(super) const MAX_WAIT: Duration = Duration::from_mins(10);
/// Kubernetes deletes an Event after an hour, so a warning that still explains the value is repeated.
pub(super) const REPEAT_AFTER: Duration = Duration::from_mins(45);

pub(super) struct PendingEvent {
    pub(super) event: ObjectEvent,
    /// The number of its change in the trigger's history. `None` for a repeated warning.
    number: Option<u64>,
}

pub(super) struct Urgency {
    pub(super) is_repeat: bool,
    pub(super) is_warning: bool,
    pub(super) at: Instant,
}

/// An Event's reason, whether it is a warning, and what it says of the trigger.
type Headline = (&'static str, bool, &'static str);

/// The headline of a change's Event. `None` if KEDA has its own Event, as it does for a failure and
/// for a workload that it starts or stops. The end of an adjustment that was not a warning, such as
/// a wake, gets no Event either.
fn headline(change: &Change) -> Option<Headline> {
    let adjustment = change.reason.as_deref().and_then(Reason::adjustment);
    Some(match change.kind {
        ChangeKind::Activity | ChangeKind::Failing => return None,
        ChangeKind::Stale => ("TriggerStale", true, "answers with an old value"),
        ChangeKind::Recovered => ("TriggerRecovered", false, "reads again"),
        ChangeKind::LowerBound => ("TriggerLowerBound", true, "answers with a lower bound"),
        ChangeKind::Exact => ("TriggerRecovered", false, "is exact again"),
        ChangeKind::Adjusted => {
            (adjustment?.reason, adjustment?.is_warning, "does not give the cloud's plain count")
        }
        ChangeKind::Unadjusted if !adjustment?.is_warning => return None,
        ChangeKind::Unadjusted => {
            ("TriggerRecovered", false, "gives the cloud's plain count again")
        }
        ChangeKind::MetricMissing => ("HPAMetricMissing", true, "does not scale the workload"),
        ChangeKind::MetricRestored => ("TriggerRecovered", false, "is in the HPA again"),
    })
}

impl History {
    /// Updates the cursor of the Events for a change that is about to be pushed. `is_first` is
    /// whether the change is the trigger's first outcome in this process. Such a change gets an
    /// Event only if it is a warning. Otherwise each restart, and each move to another replica,
    /// would repeat the routine Events.
    pub(in crate::engine) fn expect_event(&mut self, change: &Change, is_first: bool) {
        let now = Instant::now();
        let number = self.count();
        if change.kind == ChangeKind::Adjusted {
            self.events.adjusted_at = now;
        }
        let Some((_, is_warning, _)) = headline(change) else { return };
        if self.events.changed_at.elapsed() > MAX_WAIT {
            self.events.next = number;
        }
        if is_first && !is_warning && self.events.next == number {
            self.events.next += 1;
        }
        self.events.changed_at = now;
    }

    fn unwritten(&self) -> impl DoubleEndedIterator<Item = (u64, &Change, Headline)> {
        let is_recent = self.events.changed_at.elapsed() <= MAX_WAIT;
        let changes = self.changes().filter(move |(nth, _)| is_recent && *nth >= self.events.next);
        changes.filter_map(|(number, change)| Some((number, change, headline(change)?)))
    }

    fn note(&self, metric: &str, number: u64, change: &Change, what: &str) -> String {
        let value = change.value().map(|value| format!("value {value}"));
        let activity = change.activity().map(|activity| format!("now {activity}"));
        let facts: Vec<_> = value.into_iter().chain(activity).chain([change.time()]).collect();
        let why = match change.kind {
            ChangeKind::Recovered => {
                self.fault_before(number).map(|it| format!(". The cause was: {it}"))
            }
            ChangeKind::Unadjusted => {
                change.reason.as_ref().map(|it| format!(". The cause was: {}", it.text()))
            }
            _ => change.reason.as_ref().map(|reason| format!(": {}", reason.text())),
        };
        format!("Trigger {metric} {what} ({}){}", facts.join(", "), why.unwrap_or_default())
    }

    /// The cause of the last fault before a change. A recovery's Event repeats it, because KEDA has
    /// no Event for a fault that came and went between its polls.
    fn fault_before(&self, number: u64) -> Option<&str> {
        let mut earlier = self.changes().rev().filter(|(nth, _)| *nth < number);
        let is_fault = |kind| matches!(kind, ChangeKind::Failing | ChangeKind::Stale);
        let (_, fault) = earlier.find(|(_, change)| is_fault(change.kind))?;
        fault.reason.as_deref().map(Reason::text)
    }
}

/// How urgent the trigger's pending Events are. `None` if it has none.
pub(super) fn urgency(trigger: &TriggerState) -> Option<Urgency> {
    let adjusted_at = {
        let history = trigger.history.lock();
        let history = history.as_ref()?;
        let warnings = history.unwritten().map(|(.., (_, is_warning, _))| is_warning);
        if let Some(is_warning) = warnings.max() {
            return Some(Urgency { is_repeat: false, is_warning, at: history.events.changed_at });
        }
        history.events.adjusted_at
    };
    let is_due = adjusted_at.elapsed() >= REPEAT_AFTER && lasting_warning(trigger).is_some();
    is_due.then_some(Urgency { is_repeat: true, is_warning: true, at: adjusted_at })
}

/// The trigger's newest pending Events, at most `limit` of them, oldest first. It is the older ones
/// that are left out, so that the last Event always shows the present state.
pub(super) fn newest(trigger: &TriggerState, limit: usize) -> Vec<PendingEvent> {
    let metric = &trigger.metric;
    let lasting = lasting_warning(trigger);
    let history = trigger.history.lock();
    let Some(history) = history.as_ref() else { return Vec::new() };
    let newest = history.unwritten().rev().take(limit);
    let newest = newest.map(|(number, change, (reason, is_warning, what))| {
        let note = history.note(metric, number, change, what);
        PendingEvent { event: ObjectEvent { reason, is_warning, note }, number: Some(number) }
    });
    let mut events: Vec<_> = newest.collect();
    events.reverse();
    if let Some(adjustment) = lasting.filter(|_| events.is_empty()) {
        let Adjustment { reason, text, .. } = &*adjustment;
        let note = format!("Trigger {metric} still does not give the cloud's plain count: {text}");
        let event = ObjectEvent { reason, is_warning: true, note };
        events.push(PendingEvent { event, number: None });
    }
    events
}

fn lasting_warning(trigger: &TriggerState) -> Option<Arc<Adjustment>> {
    trigger.health.lock().adjustment().filter(|adjustment| adjustment.is_warning).cloned()
}

impl PendingEvent {
    /// Marks this Event, and those before it, as written or given up.
    pub(super) fn mark_done(&self, trigger: &TriggerState) {
        let mut history = trigger.history.lock();
        let Some(history) = history.as_mut() else { return };
        match self.number {
            Some(number) => history.events.next = history.events.next.max(number + 1),
            None => history.events.adjusted_at = Instant::now(),
        }
    }
}
