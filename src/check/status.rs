//! What KEDA itself reports. A trigger that reads well from here may still be out of KEDA's reach.

use super::input::Case;
use crate::{
    base::{credentials::looks_like_credential, text::visible},
    manifest,
};

/// In place of text that may hold a credential.
pub(super) const HIDDEN: &str = "(not shown)";

const OUT_OF_REACH: &str =
    "That happens when KEDA cannot reach the scaler; check scalerAddress and the network policy";

#[derive(Default)]
pub(super) struct KedaFindings {
    /// What is about this trigger for certain, and keeps it from working.
    pub(super) faults: Vec<String>,
    pub(super) warnings: Vec<String>,
}

/// `is_active` is what the trigger has just read. An object that KEDA has not seen has no findings.
pub(super) fn findings(case: &Case, is_active: bool) -> KedaFindings {
    let object = &case.object;
    let status = &case.object.status;
    let mut found = KedaFindings::default();
    let KedaFindings { faults, warnings } = &mut found;
    if !status.is_reported() {
        return found;
    }
    if object.metadata.annotations.is_paused() {
        warnings.push("The object is paused, so KEDA does not read this trigger".into());
        return found;
    }
    if let Some(reason) = status.not_ready() {
        let reason = if looks_like_credential(reason) { HIDDEN } else { reason };
        faults.push(format!("KEDA says that the object is not ready: {}", visible(reason)));
    }
    let advice = if case.migration.is_some() { "kubectl describe shows why" } else { OUT_OF_REACH };
    if !object.is_job() && status.metric(case.index).is_none() {
        faults.push(format!(
            "The HPA lacks this trigger's metric, so it does not scale the workload. {advice}"
        ));
    }
    // With a fallback, and in a ScaledJob, nothing else shows that the scaler is out of reach.
    if is_active && status.is_inactive() && !object.has_formula() {
        faults.push(format!(
            "KEDA takes the object for inactive, which is a fault if it outlasts pollingInterval. {advice}"
        ));
    }
    if status.failures(case.index) > 0 {
        faults.push("KEDA's own reads of this trigger fail; kubectl describe shows why".into());
    }
    if status.is_partly_failing() {
        let text = "KEDA says that some of the object's triggers fail; kubectl describe shows why";
        // The trigger that fails may be another scaler's.
        match object.spec.triggers.iter().all(manifest::is_own) {
            true => faults.push(text.into()),
            false => warnings.push(text.into()),
        }
    }
    if status.is_falling_back() {
        faults.push("KEDA is using the object's fallback".into());
    }
    found
}
