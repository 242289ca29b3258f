//! Notices an HPA that lacks a trigger's metric, and has KEDA rebuild it.
//!
//! When KEDA reconciles an object and cannot reach the scaler, it builds the HPA from the other
//! triggers alone. It does not try again, and it drops this trigger's pushes from then on.
//!
//! <https://github.com/kedacore/keda/issues/8168>

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream};
use prometheus_client::metrics::{counter::Counter, family::Family};
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::{Engine, ObjectName, state::TriggerState};
use crate::{
    base::{Error, Labels, Metrics, register},
    cluster::{ApiServer, Hpa, Match},
};

/// The time between checks. A metric counts as missing only if two checks in a row find it so,
/// since the object's status lags behind an edit.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
const REPAIR_INTERVAL: Duration = Duration::from_mins(1);
/// This is low, so that most of the API client's requests stay free for KEDA's calls.
const REPAIRS_AT_ONCE: usize = 4;

pub(crate) struct HpaMonitor {
    /// `None` with `--repair-hpa=false`.
    api: Option<Arc<ApiServer>>,
    repairs: Family<Labels<1>, Counter>,
    /// The objects that had the fault at the last check.
    suspects: HashSet<ObjectName>,
    attempts: HashMap<ObjectName, RepairAttempt>,
}

struct RepairAttempt {
    ended: Instant,
    error: Option<Error>,
}

impl HpaMonitor {
    pub(crate) fn new(api: Option<Arc<ApiServer>>, metrics: &mut Metrics) -> Self {
        let help = "Requests that KEDA rebuild an HPA, by outcome";
        let repairs: Family<_, Counter> = register(metrics, "hpa_repairs", help);
        repairs.get_or_create(&[("outcome", "ok")]).inc_by(0);
        Self { api, repairs, suspects: HashSet::new(), attempts: HashMap::new() }
    }

    /// Runs until the future is dropped. It reads only what the watches hold.
    pub(crate) async fn run(mut self, engine: &Engine) -> ! {
        while engine.resolver.cluster.is_some() {
            sleep(CHECK_INTERVAL).await;
            let broken = self.check(engine);
            self.repair(broken).await;
        }
        std::future::pending().await
    }

    fn check(&mut self, engine: &Engine) -> HashMap<ObjectName, Hpa> {
        let earlier = std::mem::take(&mut self.suspects);
        let mut broken = HashMap::new();
        for (state, usage) in engine.registry.current() {
            let Some(matched) = &usage.matched else { continue };
            let hpa = hpa_without(matched);
            if hpa.is_some() {
                self.suspects.insert(state.object.clone());
                // Act only at the second check, and only while the watch works. If it is down, KEDA
                // may have repaired the HPA unseen.
                if !earlier.contains(&state.object) || !matched.is_watched() {
                    continue;
                }
            }
            self.record(&state, hpa.as_ref(), matched.object.has_formula());
            broken.extend(hpa.map(|hpa| (state.object.clone(), hpa)));
        }
        broken
    }

    fn record(&self, state: &TriggerState, hpa: Option<&Hpa>, has_formula: bool) {
        let attempt = self.attempts.get(&state.object);
        let missing = hpa.map(|hpa| {
            let failure = attempt.and_then(|attempt| attempt.error.as_ref());
            let cure = match (&self.api, failure) {
                (None, _) => {
                    format!("start the scaler without --repair-hpa=false, or run: {}", hpa.rebuild_command())
                }
                (_, Some(error)) => format!("the repair failed: {error}"),
                (_, None) => "the scaler asks KEDA to rebuild it, and if this lasts, see the object's Events".into(),
            };
            format!("{hpa} lacks this trigger's metric, as happens when KEDA cannot reach the scaler while it reconciles; {cure}")
        });
        state.update_health(|health| {
            let is_repaired = health.missing_metric.is_some() && missing.is_none();
            if is_repaired && has_formula && attempt.is_some() {
                state.formula_reload.request();
            }
            health.missing_metric = missing.map(Into::into);
        });
    }

    async fn repair(&mut self, mut broken: HashMap<ObjectName, Hpa>) {
        let Some(api) = &self.api else { return };
        self.attempts.retain(|_, attempt| attempt.ended.elapsed() < REPAIR_INTERVAL);
        broken.retain(|object, _| !self.attempts.contains_key(object));
        let attempts = stream::iter(broken).map(async |(object, hpa)| {
            let outcome = hpa.request_rebuild(api).await;
            let label = outcome.as_ref().map_or_else(|error| error.kind().label(), |()| "ok");
            self.repairs.get_or_create(&[("outcome", label)]).inc();
            match &outcome {
                Ok(()) => info!(%object, "asked KEDA to rebuild {hpa}"),
                Err(error) => warn!(%object, %error, "the HPA cannot be repaired"),
            }
            (object, RepairAttempt { ended: Instant::now(), error: outcome.err() })
        });
        let attempts: Vec<_> = attempts.buffer_unordered(REPAIRS_AT_ONCE).collect().await;
        self.attempts.extend(attempts);
    }
}

/// The object's HPA, if it has one and that lacks the metric of the trigger or of a copy of it.
fn hpa_without(matched: &Match) -> Option<Hpa> {
    let object = &matched.object;
    let has_all_metrics =
        matched.indices_in(object).all(|index| object.status.metric(index).is_some());
    if has_all_metrics { None } else { Hpa::of(object) }
}
