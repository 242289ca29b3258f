//! Changes the objects one at a time, and stops at the first that gives no proof.

use std::{process::ExitCode, time::Duration};

use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::{
    activity::ValuesBefore,
    metrics_api::{self, AT_ONCE},
    plan::ObjectPlan,
    proof::Proof,
    record::{ApplyOutcome, Record},
};
use crate::{
    base::{ErrorKind, Result},
    cluster::ApiServer,
    manifest,
    migrate::conversion::{Direction, Force, Route},
};

pub(super) struct Applier<'a> {
    pub(super) api: &'a ApiServer,
    pub(super) route: Route<'a>,
    pub(super) timeout: Duration,
}

impl Applier<'_> {
    pub(super) async fn run(&self, plans: &[ObjectPlan], record: &mut Record) -> ExitCode {
        let mut pending: Vec<_> = plans.iter().filter(|plan| !plan.moved.is_empty()).collect();
        pending.sort_by_cached_key(|plan| self.rank(plan));
        record.say(&format!("Objects to change: {}. Cluster: {}.", pending.len(), self.api.name));
        self.prove_again(plans, record).await;
        let mut has_stopped = record.has_only_failures();
        if has_stopped {
            record.say(
                "Nothing that points at this address gives proof, so no further object is changed. If the scaler is not at fault, name another object to migrate that first.",
            );
        }
        for (position, plan) in pending.iter().enumerate() {
            let name = manifest::name(&plan.scalable);
            let heading = format!("[{}/{}] {name}", position + 1, pending.len());
            if has_stopped {
                record.add(plan, &heading, ApplyOutcome::NotReached, "");
            } else if let Err(error) = self.switch(plan, &heading, record).await {
                record.add(plan, &heading, ApplyOutcome::Failed, &error.to_string());
                has_stopped = true;
            }
        }
        let [proved, unproved, failed, untouched] = [
            ApplyOutcome::Proved,
            ApplyOutcome::Unproved,
            ApplyOutcome::Failed,
            ApplyOutcome::NotReached,
        ]
        .map(|outcome| record.count(outcome));
        record.say(&format!(
            "Objects proved: {proved}. Changed without proof: {unproved}. Failed: {failed}. Not reached: {untouched}."
        ));
        if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }

    /// The order of the changes, lowest first. It starts with the objects that prove most at least risk.
    fn rank(&self, plan: &ObjectPlan) -> [bool; 3] {
        // An object that KEDA already fails to reconcile will probably fail its proof and end the run,
        // so the others go before it.
        let is_broken = self.route.direction != Direction::Back
            && plan.scalable.status.reconcile_failure().is_some();
        // With the scaler out of reach, KEDA leaves the HPA of an object with one trigger as it
        // is. With several it drops the metric, and the others alone decide.
        [!plan.is_provable(), is_broken, plan.triggers.len() > 1]
    }

    /// An earlier run may have been interrupted between a change and its proof.
    async fn prove_again(&self, plans: &[ObjectPlan], record: &mut Record) {
        let arrived = plans.iter().filter(|plan| plan.is_provable() && !plan.arrived.is_empty());
        let proofs = stream::iter(arrived).map(async |plan| {
            let triggers = manifest::triggers(&plan.object);
            let indexes = &*plan.arrived;
            let proof = Proof { api: self.api, plan, triggers, indexes, is_first: false };
            (plan, proof.wait(self.timeout).await)
        });
        let mut proofs = proofs.buffer_unordered(AT_ONCE);
        while let Some((plan, outcome)) = proofs.next().await {
            let heading = format!("{}: already migrated", manifest::name(&plan.scalable));
            if let Err(error) = outcome {
                let message = format!("no proof: {error}. It is not put back; --revert does that");
                record.add(plan, &heading, ApplyOutcome::Failed, &message);
            } else {
                record.add(plan, &heading, ApplyOutcome::Proved, "");
            }
            // A whole batch has failed, so give up. Each further one would take the whole timeout too.
            if record.has_only_failures() && record.count(ApplyOutcome::Failed) == AT_ONCE {
                break;
            }
        }
    }

    async fn switch(&self, plan: &ObjectPlan, heading: &str, record: &mut Record) -> Result<()> {
        let is_first = record.count(ApplyOutcome::Proved) == 0;
        let is_back = self.route.direction == Direction::Back;
        if !plan.is_provable() {
            self.change(plan).await?;
            let verdict = match !is_first && !is_back {
                true => "KEDA shows no proof for it, but other objects have passed at this address",
                false => {
                    "UNVERIFIED: KEDA shows no proof for a ScaledJob or a paused object; watch it"
                }
            };
            record.add(plan, heading, ApplyOutcome::Unproved, verdict);
            return Ok(());
        }
        metrics_api::require_right(self.api, plan).await?;
        let before = ValuesBefore::read(self.api, plan).await?;
        let changed = self.change(plan).await?;
        let reader = if is_back { "the built-in" } else { "the scaler" };
        record.say(&format!("{heading}: changed; waiting for KEDA to read from {reader}"));
        let triggers = manifest::triggers(&changed);
        let proof = async {
            let proof = Proof { api: self.api, plan, triggers, indexes: &plan.moved, is_first };
            proof.wait(self.timeout).await?;
            if self.route.force.contains(&Force::Values) {
                return Ok(());
            }
            before.require_still_active(self.api, plan).await
        };
        let Err(obstacle) = proof.await else {
            record.add(plan, heading, ApplyOutcome::Proved, "");
            return Ok(());
        };
        let failure = obstacle.context(format_args!("no proof that KEDA reads from {reader}"));
        if is_back && !before.are_all_known() {
            let message =
                format!("{failure}. It had no value from the scaler either, so it stays reverted");
            record.add(plan, heading, ApplyOutcome::Failed, &message);
            return Ok(());
        }
        let original = manifest::triggers(&plan.object);
        Err(match self.patch(plan, "/spec/triggers", &triggers.into(), original).await {
            Ok(_) => failure.hint("It was put back"),
            Err(error) => failure.hint(format_args!("It was NOT put back: {error}")),
        })
    }

    /// The whole spec must be as it was read, because the plan also rests on its rollout strategy
    /// and its formula.
    async fn change(&self, plan: &ObjectPlan) -> Result<Value> {
        self.patch(plan, "/spec", &plan.object["spec"], &plan.triggers).await
    }

    /// Replaces `spec.triggers` if the field at `guard` is still `expected`. A resource version
    /// would not do, because KEDA's writes of the status change that all the time.
    async fn patch(
        &self,
        plan: &ObjectPlan,
        guard: &str,
        expected: &Value,
        triggers: &[Value],
    ) -> Result<Value> {
        let operations = json!([
            { "op": "test", "path": "/metadata/uid", "value": plan.object["metadata"]["uid"] },
            { "op": "test", "path": guard, "value": expected },
            { "op": "replace", "path": "/spec/triggers", "value": triggers },
        ]);
        let error = match self.api.patch(&plan.location, &operations).await {
            Ok(changed) => return Ok(changed),
            Err(error) => error,
        };
        match metrics_api::refresh(self.api, plan).await {
            // Only the reply was lost.
            Ok(now) if manifest::triggers(&now) == triggers => Ok(now),
            Ok(now) if now.pointer(guard) != Some(expected) => Err(ErrorKind::Invalid.error(
                "someone else changed it meanwhile, and their change stays; run this again",
            )),
            _ => Err(error),
        }
    }
}
