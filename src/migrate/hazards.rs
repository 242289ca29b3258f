//! What can do harm when an object's triggers change, in either direction.

use serde_json::Value;

use super::Note;
use crate::{keda::Scalable, manifest::text_at};

pub(super) const JOBS_ARE_DELETED: &str = "KEDA DELETES THE RUNNING JOBS of a ScaledJob whose spec changes, unless it is gradual. Set spec.rollout.strategy: gradual, in the same change or before it";

/// KEDA's defaults, in seconds.
const POLLING_INTERVAL: u64 = 30;
const COOLDOWN_PERIOD: u64 = 300;

/// Labels and annotations that a tool puts on what it owns.
const MARKS: [(&str, &str); 5] = [
    ("kustomize.toolkit.fluxcd.io/name", "Flux"),
    ("helm.toolkit.fluxcd.io/name", "Flux"),
    ("argocd.argoproj.io/tracking-id", "Argo CD"),
    ("argocd.argoproj.io/instance", "Argo CD"),
    ("meta.helm.sh/release-name", "Helm"),
];

/// `has_formula_elsewhere` is whether any object of the input with this name has one.
pub(super) fn of_object(
    object: &Value,
    scalable: &Scalable,
    has_formula_elsewhere: bool,
) -> Vec<Note> {
    let spec = &object["spec"];
    let is_patch = spec["scaleTargetRef"].is_null() && spec["jobTargetRef"].is_null();
    let warnings = [
        (deletes_jobs(object), JOBS_ARE_DELETED),
        (
            cools_down_early(spec, scalable),
            "cooldownPeriod is at or below pollingInterval, so after any edit a busy workload can drop to 0 until the next poll. Raise cooldownPeriod first",
        ),
        (
            has_formula_elsewhere && !scalable.has_formula() && !scalable.is_job(),
            "another object of this name has scalingModifiers. If that is a patch of this one, change the type to external, since a push bypasses the formula",
        ),
        (
            is_patch,
            "this has no scale target, so it is taken for a patch. Check the object that it patches: under scalingModifiers the type must be external",
        ),
    ];
    let warnings = warnings.into_iter().filter(|(applies, _)| *applies);
    warnings.map(|(_, warning)| Note::Warning(warning.into())).collect()
}

/// As in KEDA, the older field wins.
pub(super) fn deletes_jobs(object: &Value) -> bool {
    let fields = ["/spec/rolloutStrategy", "/spec/rollout/strategy"];
    let strategy = fields.iter().map(|at| text_at(object, at)).find(|given| !given.is_empty());
    object["kind"] == "ScaledJob" && strategy != Some("gradual")
}

/// The first poll after an edit can count as inactive, and the cooldown has then run out already.
fn cools_down_early(spec: &Value, object: &Scalable) -> bool {
    let seconds = |key: &str, default| match &spec[key] {
        Value::Null => Some(default),
        given => given.as_u64(),
    };
    let periods = seconds("cooldownPeriod", COOLDOWN_PERIOD)
        .zip(seconds("pollingInterval", POLLING_INTERVAL));
    !object.is_job()
        && object.replicas(0.0, false) == 0
        && periods.is_some_and(|(cooldown, polling)| cooldown <= polling)
}

/// The tool that would undo a change that is made on the cluster.
pub(super) fn owner(object: &Value) -> Option<&'static str> {
    let metadata = &object["metadata"];
    let has = |mark: &str| {
        metadata["labels"][mark].is_string() || metadata["annotations"][mark].is_string()
    };
    // Argo CD's older mark is a label that many charts also set.
    let mut managers = metadata["managedFields"].as_array().into_iter().flatten();
    let is_argos = managers.any(|entry| text_at(entry, "/manager").starts_with("argocd-"));
    let is_helms = metadata["labels"]["app.kubernetes.io/managed-by"] == "Helm";
    (MARKS.iter().find(|(mark, _)| has(mark)).map(|(_, tool)| *tool))
        .or(is_argos.then_some("Argo CD"))
        .or(is_helms.then_some("Helm"))
}
