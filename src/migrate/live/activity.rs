//! The last part of the proof: what was active before a change is active after it.
//!
//! A trigger that reads the wrong entity can answer as well as any, with the 0 of `valueIfNull`.

use futures::future::join_all;
use serde_json::Value;

use super::{
    metrics_api::{self, SAMPLE_INTERVAL, SAMPLES},
    plan::ObjectPlan,
};
use crate::{
    base::{ErrorKind, Result},
    cluster::ApiServer,
    keda::KedaStatus,
    manifest::{self, text_at},
    source::SCHEMAS,
    trigger::{Metadata, keys},
};

/// KEDA's values of the triggers that are about to move.
pub(super) struct ValuesBefore(Vec<(usize, Result<f64>)>);

impl ValuesBefore {
    pub(super) async fn read(api: &ApiServer, plan: &ObjectPlan) -> Result<Self> {
        let status = KedaStatus::of(&metrics_api::refresh(api, plan).await?);
        let query =
            async |index: &usize| (*index, metrics_api::query(api, plan, &status, *index).await);
        Ok(Self(join_all(plan.moved.iter().map(query)).await))
    }

    pub(super) fn are_all_known(&self) -> bool {
        self.0.iter().all(|(_, value)| value.is_ok())
    }

    /// Fails if a trigger that was active is inactive in every one of a few samples.
    pub(super) async fn require_still_active(
        &self,
        api: &ApiServer,
        plan: &ObjectPlan,
    ) -> Result<()> {
        for (index, before) in &self.0 {
            let old = &manifest::triggers(&plan.object)[*index];
            let new = &plan.triggers[*index];
            let Some(before) = before.as_ref().ok().filter(|it| **it > activation(plan, old))
            else {
                continue;
            };
            let mut samples_left = SAMPLES;
            loop {
                let status = KedaStatus::of(&metrics_api::refresh(api, plan).await?);
                let value = metrics_api::query(api, plan, &status, *index).await?;
                samples_left -= 1;
                if value > activation(plan, new) {
                    break;
                }
                if samples_left == 0 {
                    return Err(ErrorKind::Invalid.error(format!(
                        "trigger {} was active, at {before}, and is now inactive, at {value}. If its backlog has just been worked off, run this again. If the change is meant, use --force values",
                        index + 1
                    )));
                }
                tokio::time::sleep(SAMPLE_INTERVAL).await;
            }
        }
        Ok(())
    }
}

/// The value above which KEDA's metric for this trigger means activity. It is 0 unless it is written out.
fn activation(plan: &ObjectPlan, trigger: &Value) -> f64 {
    let written = || {
        if plan.scalable.has_formula() {
            return text_at(&plan.object, "/spec/advanced/scalingModifiers/activationTarget")
                .parse()
                .ok();
        }
        let mut metadata = manifest::metadata(trigger).ok()?;
        if !metadata.keys().any(|key| keys::SOURCE.is_named(key)) {
            metadata.insert(keys::SOURCE.name.into(), text_at(trigger, "/type").into());
        }
        let metadata = Metadata::parse(&metadata, SCHEMAS).ok()?;
        let (target, _) = metadata.target();
        target.number_in(&metadata.literal(target.activation)?)
    };
    written().unwrap_or_default()
}
