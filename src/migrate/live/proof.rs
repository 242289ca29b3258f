//! Proof that KEDA reads an object's new triggers.
//!
//! One number from the metrics API is no proof: the metric keeps its name, KEDA may still have the old
//! scaler in its cache, and `fallback` makes a number up. Nor is the Ready condition, which stays from
//! before the change. So KEDA must have reconciled the new spec, and then answer for a while.

use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

use super::{metrics_api, plan::ObjectPlan};
use crate::{
    base::{ErrorKind, Result, quote},
    cluster::ApiServer,
    keda::KedaStatus,
    manifest::{self, text_at},
};

const INTERVAL: Duration = Duration::from_millis(500);
/// How long the proof must hold. KEDA writes `status.triggersTypes` just before it builds the new
/// scalers, and the old ones answer until it has.
/// <https://github.com/kedacore/keda/blob/v2.20.2/controllers/keda/scaledobject_controller.go#L295-L301>
const HOLD: Duration = Duration::from_secs(1);
/// The hold when building the scalers may include a request, which KEDA gives 3 seconds, or when
/// `status.triggersTypes` cannot show that building has begun.
const LONG_HOLD: Duration = Duration::from_secs(6);

pub(super) struct Proof<'a> {
    pub(super) api: &'a ApiServer,
    pub(super) plan: &'a ObjectPlan,
    /// `spec.triggers` as the cluster has them.
    pub(super) triggers: &'a [Value],
    /// Those that KEDA must read.
    pub(super) indexes: &'a [usize],
    /// Whether no object has shown yet that KEDA reaches the scaler.
    pub(super) is_first: bool,
}

impl Proof<'_> {
    /// Waits up to `limit` for attempts to start succeeding, and then for the hold. On a time-out, the
    /// error is the last attempt's.
    pub(super) async fn wait(&self, limit: Duration) -> Result<()> {
        let hold = self.hold();
        let give_up = Instant::now() + limit;
        let mut obstacle = ErrorKind::Unavailable.error("KEDA did not answer in time");
        let attempts = async {
            let mut holds_since = None;
            while holds_since.is_some() || Instant::now() < give_up {
                let began = Instant::now();
                match self.attempt().await {
                    Ok(()) if began >= *holds_since.get_or_insert_with(Instant::now) + hold => {
                        return Some(Ok(()));
                    }
                    Ok(()) => {}
                    Err(error) if error.is_transient() => {
                        holds_since = None;
                        obstacle = error;
                    }
                    Err(error) => return Some(Err(error)),
                }
                sleep(INTERVAL).await;
            }
            None
        };
        let outcome = timeout(limit + 2 * hold, attempts).await;
        outcome.ok().flatten().unwrap_or(Err(obstacle))
    }

    fn hold(&self) -> Duration {
        let shown = self.plan.scalable.status.triggers_types.as_deref();
        let is_in_doubt = self.is_first
            || shown.is_none_or(|shown| shown == types(self.triggers))
            // Other scalers connect as they are built.
            || self.indexes.len() < self.triggers.len()
            || self.triggers.iter().any(|trigger| trigger["useCachedMetrics"] == true);
        let has_changed = self.triggers != manifest::triggers(&self.plan.object);
        if has_changed && is_in_doubt { LONG_HOLD } else { HOLD }
    }

    async fn attempt(&self) -> Result<()> {
        let object = metrics_api::refresh(self.api, self.plan).await?;
        if manifest::triggers(&object) != self.triggers {
            return Err(ErrorKind::Invalid.error("someone else has changed its triggers"));
        }
        let status = KedaStatus::of(&object);
        if status.triggers_types.as_ref().is_some_and(|shown| *shown != types(self.triggers)) {
            return Err(ErrorKind::Unavailable.error("KEDA has not reconciled the new spec"));
        }
        if let Some(failure) = status.reconcile_failure() {
            let cause = failure.rsplit_once(": ").map_or(failure, |(_, cause)| cause);
            return Err(ErrorKind::Unavailable
                .error(format!("KEDA cannot reconcile the new spec: {}", quote(cause))));
        }
        for index in self.indexes {
            metrics_api::query(self.api, self.plan, &status, *index).await?;
        }
        Ok(())
    }
}

/// As KEDA writes `status.triggersTypes`.
fn types(triggers: &[Value]) -> String {
    let mut types = Vec::new();
    for kind in triggers.iter().map(|trigger| text_at(trigger, "/type")) {
        if !types.contains(&kind) {
            types.push(kind);
        }
    }
    types.join(",")
}
