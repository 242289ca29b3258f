//! The fields of a ScaledObject or ScaledJob that the scaler uses.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;

use super::{
    AuthenticationRef, KedaStatus, Kind, ObjectMeta, ScaleTarget, Template, lenient::or_default,
};
use crate::{
    base::text::trim,
    trigger::{JobScaling, is_from_env, keys},
};

/// KEDA's defaults, in seconds.
const POLLING_INTERVAL: u32 = 30;
const COOLDOWN_PERIOD: u32 = 300;

/// Where a manifest may have a placeholder or a mistake, a field with an unexpected shape reads as its
/// default. The object can then still be listed and migrated, and `check::refusals` names the mistakes.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Scalable {
    pub(crate) kind: String,
    pub(crate) metadata: ObjectMeta,
    pub(crate) spec: ScalableSpec,
    #[serde(deserialize_with = "or_default")]
    pub(crate) status: KedaStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ScalableSpec {
    pub(crate) triggers: Vec<ScaleTrigger>,
    /// A ScaledObject's.
    #[serde(deserialize_with = "or_default")]
    pub(crate) scale_target_ref: ScaleTarget,
    /// A ScaledJob's.
    #[serde(deserialize_with = "or_default")]
    pub(crate) job_target_ref: Option<JobTarget>,
    /// A ScaledJob's. A ScaledObject has it in `scale_target_ref`.
    #[serde(deserialize_with = "or_default")]
    pub(crate) env_source_container_name: String,
    #[serde(flatten)]
    pub(crate) scaling: Scaling,
}

/// What decides the replicas, beside the triggers. A manifest may have a placeholder in any of it.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Scaling {
    #[serde(deserialize_with = "or_default")]
    pub(crate) min_replica_count: u64,
    #[serde(deserialize_with = "or_default")]
    pub(crate) max_replica_count: Option<u64>,
    #[serde(deserialize_with = "or_default")]
    pub(crate) idle_replica_count: Option<u64>,
    #[serde(deserialize_with = "or_default")]
    pub(crate) fallback: Option<serde_json::Map<String, serde_json::Value>>,
    #[serde(deserialize_with = "or_default")]
    advanced: Advanced,
    #[serde(deserialize_with = "or_default")]
    polling_interval: Option<u32>,
    #[serde(deserialize_with = "or_default")]
    cooldown_period: Option<u32>,
    /// A ScaledJob's.
    #[serde(deserialize_with = "or_default", rename = "scalingStrategy")]
    job_strategy: JobStrategy,
}

#[derive(Default, Deserialize)]
struct JobStrategy {
    strategy: Box<str>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Advanced {
    scaling_modifiers: ScalingModifiers,
}

#[derive(Default, Deserialize)]
struct ScalingModifiers {
    formula: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ScaleTrigger {
    #[serde(rename = "type", deserialize_with = "or_default")]
    pub(crate) kind: String,
    pub(crate) metadata: BTreeMap<String, String>,
    #[serde(deserialize_with = "AuthenticationRef::if_named")]
    pub(crate) authentication_ref: Option<AuthenticationRef>,
    #[serde(deserialize_with = "or_default")]
    pub(crate) metric_type: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct JobTarget {
    pub(crate) template: std::sync::Arc<Template>,
}

/// A ScaledObject or ScaledJob, with all but the types of its triggers passed over.
#[derive(Deserialize)]
struct TypesOnly {
    spec: TypesOnlySpec,
}

#[derive(Deserialize)]
struct TypesOnlySpec {
    triggers: Vec<TypeOnlyTrigger>,
}

#[derive(Deserialize)]
struct TypeOnlyTrigger {
    #[serde(default)]
    r#type: String,
}

impl Scalable {
    /// The `type` of each trigger in an object's JSON. It builds nothing else of the object.
    pub(crate) fn trigger_types(json: &[u8]) -> impl Iterator<Item = String> {
        let object = serde_json::from_slice::<TypesOnly>(json);
        object.into_iter().flat_map(|object| object.spec.triggers).map(|trigger| trigger.r#type)
    }

    pub(crate) fn is_job(&self) -> bool {
        self.kind == Kind::SCALED_JOB.name
    }

    /// `None` for a ScaledObject.
    pub(crate) fn job_scaling(&self) -> Option<JobScaling> {
        let Scaling { polling_interval, job_strategy, .. } = &self.spec.scaling;
        let seconds = polling_interval.unwrap_or(POLLING_INTERVAL);
        self.is_job().then(|| JobScaling {
            polling_interval: Duration::from_secs(seconds.into()),
            has_other_triggers: self.spec.triggers.len() > 1,
            is_accurate: &*job_strategy.strategy == "accurate",
        })
    }

    pub(crate) fn env_source_container(&self) -> &str {
        let ScalableSpec { env_source_container_name: of_job, scale_target_ref: target, .. } =
            &self.spec;
        if self.is_job() { of_job } else { &target.env_source_container_name }
    }

    pub(crate) fn has_formula(&self) -> bool {
        !self.spec.scaling.advanced.scaling_modifiers.formula.is_empty()
    }

    /// Whether one poll that KEDA takes for inactive can scale a busy workload to zero, because the
    /// cooldown since the poll before it has run out.
    pub(crate) fn cools_down_within_a_poll(&self) -> bool {
        let Scaling { cooldown_period, polling_interval, .. } = self.spec.scaling;
        cooldown_period.unwrap_or(COOLDOWN_PERIOD) <= polling_interval.unwrap_or(POLLING_INTERVAL)
            && !self.is_job()
            && self.replicas(0.0, false) == 0
    }

    /// The replicas that one trigger alone would give, for a value of `targets` times its target. KEDA decides
    /// between zero and one by activity, and the HPA does the rest by the value.
    pub(crate) fn replicas(&self, targets: f64, active: bool) -> u64 {
        let scaling = &self.spec.scaling;
        let wanted = targets.ceil() as u64;
        let min = scaling.min_replica_count;
        let max = scaling.max_replica_count.unwrap_or(100);
        match scaling.idle_replica_count {
            Some(idle) if !active => idle,
            None if !active && min == 0 => 0,
            // A ScaledJob's minimum stands by on top of what the backlog needs.
            _ if self.is_job() => min.saturating_add(if active { wanted } else { 0 }).min(max),
            _ => wanted.max(min).max(1).min(max),
        }
    }
}

impl ScaleTrigger {
    pub(crate) const EXTERNAL: &str = "external";
    pub(crate) const EXTERNAL_PUSH: &str = "external-push";
    pub(crate) const EXTERNAL_TYPES: [&str; 2] = [Self::EXTERNAL, Self::EXTERNAL_PUSH];

    pub(crate) fn is_external(&self) -> bool {
        Self::EXTERNAL_TYPES.contains(&&*self.kind)
    }

    pub(crate) fn address(&self) -> &str {
        self.metadata.get(keys::SCALER_ADDRESS).map_or("", |given| trim(given))
    }

    pub(crate) fn points_at(&self, address: &str) -> bool {
        self.address().eq_ignore_ascii_case(address)
    }

    /// What every request for this trigger holds: KEDA replaces `FromEnv` values, and drops empty ones.
    pub(crate) fn fixed_metadata(&self) -> impl Iterator<Item = (&String, &String)> {
        self.metadata.iter().filter(|(key, _)| !is_from_env(key))
    }

    pub(crate) fn could_send(&self, request: &BTreeMap<String, String>) -> bool {
        self.is_external()
            && request.keys().all(|key| self.metadata.contains_key(key))
            && self.fixed_metadata().all(|(key, value)| request.get(key) == Some(value))
    }

    /// Those that the metadata names, in place of `authenticationRef`.
    pub(crate) fn named_authentications(&self) -> impl Iterator<Item = AuthenticationRef> {
        self.metadata.iter().filter_map(|(typed, name)| {
            let cluster_wide = keys::CLUSTER_TRIGGER_AUTHENTICATION.is_named(trim(typed));
            let is_key = cluster_wide || keys::TRIGGER_AUTHENTICATION.is_named(trim(typed));
            (is_key && !trim(name).is_empty())
                .then(|| AuthenticationRef::new(trim(name), cluster_wide))
        })
    }

    /// Whether `twin`, whose requests look the same, has another `authenticationRef`. A request does not
    /// carry that, so the scaler could not tell which credential to use.
    pub(crate) fn has_other_authentication(&self, twin: &Self) -> bool {
        self.named_authentications().next().is_none()
            && self.authentication_ref != twin.authentication_ref
    }
}
