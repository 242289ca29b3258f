//! A trigger's value as KEDA has it.

use std::time::Duration;

use serde_json::Value;

use super::plan::ObjectPlan;
use crate::{
    base::{ErrorKind, Result},
    cluster::{ApiServer, Location, Objects},
    keda::KedaStatus,
    manifest::text_at,
};

/// How many objects are read at a time. Each query of KEDA's metrics API is a read of the cloud.
pub(super) const AT_ONCE: usize = 16;
/// A busy queue changes between two reads, so a difference counts only if it is seen this often.
pub(super) const SAMPLES: usize = 3;
/// The default `--refresh`, after which the scaler reads again.
pub(super) const SAMPLE_INTERVAL: Duration = Duration::from_secs(2);

/// The object as it is now.
pub(super) async fn refresh(api: &ApiServer, plan: &ObjectPlan) -> Result<Value> {
    api.get(&plan.location).await?.ok_or_else(|| plan.location.missing())
}

/// Fails if the user may not ask the metrics API, so that no change is made that cannot be proved.
pub(super) async fn require_right(api: &ApiServer, plan: &ObjectPlan) -> Result<()> {
    // No trigger has a metric by this name.
    match api.metric(&Location::external_metric(&plan.scalable.metadata, "none")).await {
        Err(error) if error.kind() == ErrorKind::Denied => Err(error),
        _ => Ok(()),
    }
}

/// The name of a trigger's metric, if a query for it can do no harm: each one that fails counts
/// towards `fallback`.
fn healthy_metric(status: &KedaStatus, index: usize) -> Result<&str> {
    let problem = match status.metric(index) {
        Some(name) if status.failures(index) == 0 => return Ok(name),
        Some(_) => "status.health shows that KEDA's reads of the trigger fail",
        None => "status.externalMetricNames lacks the trigger's metric",
    };
    Err(ErrorKind::Unavailable.error(problem))
}

/// Asks as the HPA does. A number that `fallback` has made up is an error.
pub(super) async fn query(
    api: &ApiServer,
    plan: &ObjectPlan,
    status: &KedaStatus,
    index: usize,
) -> Result<f64> {
    let own = healthy_metric(status, index)?;
    let composite = status.composite_scaler_name.as_deref().filter(|_| plan.scalable.has_formula());
    let metric = Location::external_metric(&plan.scalable.metadata, composite.unwrap_or(own));
    let reply = api.metric(&metric).await?.unwrap_or_default();
    let value = quantity(text_at(&reply["items"][0], "/value"))
        .ok_or_else(|| ErrorKind::Unavailable.error("KEDA's metrics API has no value for it"))?;
    if plan.scalable.spec.scaling.fallback.is_some() {
        // KEDA records a failure before it answers.
        healthy_metric(&KedaStatus::of(&refresh(api, plan).await?), index)?;
    }
    Ok(value)
}

/// <https://kubernetes.io/docs/reference/kubernetes-api/common-definitions/quantity/>
fn quantity(text: &str) -> Option<f64> {
    const EXPONENTS: [(char, i32); 9] = [
        ('n', -9),
        ('u', -6),
        ('m', -3),
        ('k', 3),
        ('M', 6),
        ('G', 9),
        ('T', 12),
        ('P', 15),
        ('E', 18),
    ];
    let scaled = EXPONENTS
        .iter()
        .find_map(|(suffix, exponent)| Some(format!("{}e{exponent}", text.strip_suffix(*suffix)?)));
    scaled.as_deref().unwrap_or(text).parse().ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn quantities_are_read_with_their_decimal_suffixes() {
        let read = ["30", "333m", "2k", "12M", "1e3", ""].map(super::quantity);
        assert_eq!(read, [Some(30.0), Some(0.333), Some(2e3), Some(12e6), Some(1e3), None]);
    }
}
