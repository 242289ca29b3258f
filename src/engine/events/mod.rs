//! Writes Kubernetes Events on a ScaledObject or ScaledJob, for the changes that KEDA has no Event
//! of its own for.
//!
//! There is no queue of Events: one task looks through the triggers' histories for changes that
//! have none yet. So no call waits for a write, and Events that cannot be written take no further
//! memory.

mod pending;
#[cfg(test)]
mod tests;

use std::{cmp::Reverse, collections::HashMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use prometheus_client::metrics::{counter::Counter, family::Family};
use tokio::time::{Instant, sleep};
use tracing::warn;

use self::pending::PendingEvent;
use super::{Engine, ObjectName, state::TriggerState};
use crate::{
    base::{Labels, Metrics, RateLimiter, register},
    cluster::{ApiServer, EventRecorder, Match},
};

const CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// The rate limit on all Events together.
const BURST: u32 = 50;
const INTERVAL: Duration = Duration::from_millis(500);
/// The rate limit on one object's Events.
const OBJECT_BURST: u32 = 10;
const OBJECT_INTERVAL: Duration = Duration::from_mins(2);
/// This is low, so that most of the API client's requests stay free for KEDA's calls.
const WRITES_AT_ONCE: usize = 4;
/// A trigger with no stream and no call for this long may have moved to another replica.
const IN_USE: Duration = Duration::from_mins(2);
const WARNING_INTERVAL: Duration = Duration::from_mins(10);

pub(crate) struct EventWriter {
    /// `None` without `--kubernetes`, and with `--events=false`.
    recorder: Option<EventRecorder>,
    writes: Family<Labels<1>, Counter>,
    /// Limits the log's lines about writes that fail.
    warnings: Mutex<RateLimiter>,
}

impl EventWriter {
    pub(crate) fn new(api: Option<Arc<ApiServer>>, metrics: &mut Metrics) -> Self {
        let writes: Family<_, Counter> =
            register(metrics, "events", "Attempts to write a Kubernetes Event, by outcome");
        writes.get_or_create(&[("outcome", "ok")]).inc_by(0);
        let warnings = Mutex::new(RateLimiter::new(WARNING_INTERVAL, 1));
        Self { recorder: api.map(EventRecorder::new), writes, warnings }
    }

    /// Runs until the future is dropped.
    pub(crate) async fn run(self, engine: &Engine) -> ! {
        let Some(recorder) = &self.recorder else { std::future::pending().await };
        let mut budget = EventBudget::new();
        loop {
            sleep(CHECK_INTERVAL).await;
            let triggers = engine.registry.current().filter_map(|(trigger, usage)| {
                let is_in_use = usage.streams > 0 || usage.asked.elapsed() < IN_USE;
                Some((trigger, usage.matched.filter(|_| is_in_use)?))
            });
            let write = async |batch| self.write(recorder, batch).await;
            stream::iter(budget.choose(triggers)).for_each_concurrent(WRITES_AT_ONCE, write).await;
        }
    }

    /// Writes one trigger's Events. After a transient error they stay pending. An Event that is
    /// refused is given up.
    async fn write(&self, recorder: &EventRecorder, batch: EventBatch<Match>) {
        for pending in batch.events {
            let outcome = recorder.record(&batch.object, &pending.event).await;
            let label = outcome.as_ref().map_or_else(|error| error.kind().label(), |()| "ok");
            self.writes.get_or_create(&[("outcome", label)]).inc();
            if let Err(error) = outcome {
                if self.warnings.lock().try_acquire(Instant::now()) {
                    warn!(object = %batch.trigger.object, %error, "an Event cannot be written");
                }
                if error.is_transient() {
                    return;
                }
            }
            pending.mark_done(&batch.trigger);
        }
    }
}

/// The Events of one trigger that may be written now, oldest first.
struct EventBatch<T> {
    trigger: Arc<TriggerState>,
    object: T,
    events: Vec<PendingEvent>,
}

struct EventBudget {
    all: RateLimiter,
    /// Each object's own limit. Only the objects that have had an Event lately are here.
    by_object: HashMap<ObjectName, RateLimiter>,
}

impl EventBudget {
    fn new() -> Self {
        Self { all: RateLimiter::new(INTERVAL, BURST), by_object: HashMap::new() }
    }

    /// Chooses the Events to write now, as far as the rate limits allow. Namespaces take turns, and
    /// within one the objects with the fewest recent Events go first. The newest change wins a tie,
    /// so that it does not wait behind the thousands that an outage leaves. Repeated warnings come
    /// last.
    fn choose<T>(
        &mut self,
        triggers: impl Iterator<Item = (Arc<TriggerState>, T)>,
    ) -> Vec<EventBatch<T>> {
        let now = Instant::now();
        self.by_object.retain(|_, rate| rate.balance(now) < OBJECT_BURST.into());
        let waiting = triggers.filter_map(|(trigger, object)| {
            let urgency = pending::urgency(&trigger)?;
            let allowed = self.allowed(&trigger.object, now);
            let rank =
                (urgency.is_repeat, Reverse(allowed), Reverse((urgency.is_warning, urgency.at)));
            (allowed > 0).then_some((rank, trigger, object))
        });
        let mut waiting: Vec<_> = waiting.collect();
        waiting.sort_unstable_by_key(|(rank, ..)| *rank);
        let mut taken = HashMap::<_, usize>::new();
        let in_turn = waiting.into_iter().map(|((is_repeat, ..), trigger, object)| {
            let nth_in_namespace = taken.entry(trigger.object.namespace.clone()).or_default();
            *nth_in_namespace += 1;
            ((is_repeat, *nth_in_namespace), trigger, object)
        });
        let mut in_turn: Vec<_> = in_turn.collect();
        in_turn.sort_by_key(|(turn, ..)| *turn);

        let mut batches = Vec::new();
        for (_, trigger, object) in in_turn {
            let allowed = self.allowed(&trigger.object, now).min(self.all.balance(now) as usize);
            if allowed == 0 {
                continue;
            }
            let events = pending::newest(&trigger, allowed);
            let own = self.by_object.entry(trigger.object.clone());
            let own = own.or_insert_with(|| RateLimiter::new(OBJECT_INTERVAL, OBJECT_BURST));
            own.spend(events.len() as f64, now);
            self.all.spend(events.len() as f64, now);
            batches.push(EventBatch { trigger, object, events });
        }
        batches
    }

    fn allowed(&self, object: &ObjectName, now: Instant) -> usize {
        self.by_object.get(object).map_or(OBJECT_BURST as usize, |rate| rate.balance(now) as usize)
    }
}
