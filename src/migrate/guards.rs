//! What can do harm when an object's triggers change. It is the same for files and for a cluster,
//! in every direction.

use serde_json::Value;

use super::conversion::{Conversion, Force, Note};
use crate::{
    base::{ErrorKind, quote},
    manifest::{self, text_at},
};

pub(super) const JOBS_ARE_DELETED: &str = "KEDA DELETES THE RUNNING JOBS of a ScaledJob whose spec changes, unless it is gradual. Set spec.rollout.strategy: gradual in an earlier commit of its own";

/// Labels and annotations that a tool puts on what it owns.
const MARKS: [(&str, &str); 5] = [
    ("kustomize.toolkit.fluxcd.io/name", "Flux"),
    ("helm.toolkit.fluxcd.io/name", "Flux"),
    ("argocd.argoproj.io/tracking-id", "Argo CD"),
    ("argocd.argoproj.io/instance", "Argo CD"),
    ("meta.helm.sh/release-name", "Helm"),
];

/// Leaves all of an object's triggers if changing them would do harm that `force` does not accept.
/// Otherwise adds the object's warnings. `disagrees` is whether a live value would change.
pub(crate) fn guard(
    conversions: &mut [Conversion],
    object: &Value,
    disagrees: bool,
    force: &[Force],
) {
    let reason = reason_to_leave(object, disagrees, force);
    let warnings: Vec<_> = warnings(object).collect();
    for Conversion { outcome, .. } in conversions {
        match (outcome.as_mut(), &reason) {
            (Ok(replacement), None) => drop(replacement.notes.splice(..0, warnings.clone())),
            (Ok(_), Some(reason)) => *outcome = Err(ErrorKind::Invalid.error(reason)),
            (Err(_), _) => {}
        }
    }
}

fn reason_to_leave(object: &Value, disagrees: bool, force: &[Force]) -> Option<String> {
    let jobs = "KEDA would delete its running Jobs; first set spec.rollout.strategy: gradual, in an earlier commit of its own, since reverting one commit that does both deletes them too. Or use --force jobs";
    let values = "KEDA and the scaler disagree about a value of this object; find out why, or use --force values";
    let owned = |owner| {
        format!("{owner} owns it, and would undo the change; edit its source, or use --force owned")
    };
    let reasons = [
        (Force::Jobs, deletes_jobs(object).then(|| jobs.into())),
        (Force::Owned, controller(object).or_else(|| tool(object).map(Into::into)).map(owned)),
        (Force::Values, disagrees.then(|| values.into())),
    ];
    let unforced = reasons.into_iter().filter(|(kind, _)| !force.contains(kind));
    unforced.filter_map(|(_, reason)| reason).reduce(|all, next| format!("{all}. Also, {next}"))
}

fn warnings(object: &Value) -> impl Iterator<Item = Note> {
    Note::warnings([
        (deletes_jobs(object), JOBS_ARE_DELETED),
        (
            manifest::scalable(object).cools_down_within_a_poll(),
            "cooldownPeriod is at or below pollingInterval, so after any edit a busy workload can drop to 0 until the next poll. Raise cooldownPeriod first",
        ),
        (
            manifest::is_partial(object),
            "this has no scale target, so it is taken for a patch, and what it patches is not in the input. If that has scalingModifiers, the type must be external",
        ),
    ])
}

/// Whether KEDA deletes the running Jobs at an edit. As in KEDA, `rolloutStrategy` wins over `rollout`.
/// <https://github.com/kedacore/keda/issues/2098>
pub(super) fn deletes_jobs(object: &Value) -> bool {
    let fields = ["/spec/rolloutStrategy", "/spec/rollout/strategy"];
    let strategy = fields.iter().map(|at| text_at(object, at)).find(|given| !given.is_empty());
    object["kind"] == "ScaledJob" && strategy != Some("gradual")
}

/// The object whose controller has made this one.
fn controller(object: &Value) -> Option<String> {
    let owners = object["metadata"]["ownerReferences"].as_array()?;
    let owner = owners.iter().find(|owner| owner["controller"] == true)?;
    Some(format!("{} {}", text_at(owner, "/kind").escape_debug(), quote(text_at(owner, "/name"))))
}

/// The tool that has applied an object that comes from a cluster. In any other manifest the marks
/// mean nothing: that is the tool's source, or its output on the way to the cluster.
fn tool(object: &Value) -> Option<&'static str> {
    if !manifest::is_from_cluster(object) {
        return None;
    }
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
