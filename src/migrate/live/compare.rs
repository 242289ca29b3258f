//! Reads a trigger through KEDA and through the scaler, to see whether they agree.

use super::{
    metrics_api::{self, SAMPLE_INTERVAL, SAMPLES},
    plan::ObjectPlan,
};
use crate::{
    base::{ErrorKind, Result},
    cluster::{ApiServer, Match},
    engine::{Diagnosis, Engine},
    migrate::comparison::{Comparison, SCALER},
};

/// What the scaler read, and what it takes to turn a value into replicas.
struct ScalerValue {
    value: f64,
    target: f64,
    activation: f64,
}

pub(super) async fn run(
    api: &ApiServer,
    engine: &Engine,
    plan: &ObjectPlan,
    index: usize,
    matched: Result<Match>,
) -> Comparison {
    let matched = match matched {
        Ok(matched) => matched,
        Err(error) => return Comparison::Broken(error),
    };
    let mut comparison = sample(api, engine, plan, index, &matched).await;
    for _ in 1..SAMPLES {
        if !matches!(comparison, Comparison::Values { agree: false, .. }) {
            break;
        }
        tokio::time::sleep(SAMPLE_INTERVAL).await;
        comparison = sample(api, engine, plan, index, &matched).await;
    }
    comparison
}

async fn sample(
    api: &ApiServer,
    engine: &Engine,
    plan: &ObjectPlan,
    index: usize,
    matched: &Match,
) -> Comparison {
    let (diagnosis, in_keda) = tokio::join!(engine.diagnose(matched), keda_value(api, plan, index));
    let is_local = diagnosis.as_ref().is_ok_and(|it| fails_only_here(it, in_keda.is_ok()));
    match (diagnosis.and_then(scaler_value).map_err(|error| error.with_object(None)), in_keda) {
        (Err(error), _) if !is_local => Comparison::Broken(error),
        (Err(error), in_keda) => Comparison::Unknown {
            known: in_keda.ok().map(|value| (plan.reader(index), value)),
            why: format!(
                "it cannot be read from here, with your rights, identity and network: {error}"
            ),
        },
        (Ok(own), Err(why)) => Comparison::Unknown { known: Some((SCALER, own.value)), why },
        (Ok(own), Ok(in_keda)) => {
            let [(active, replicas), (is_active, others)] = [in_keda, own.value].map(|value| {
                let active = value > own.activation;
                (active, plan.scalable.replicas(value / own.target, active))
            });
            let agree = active == is_active && replicas.abs_diff(others) <= 1;
            let is_capped = agree && (in_keda - own.value).abs() > 2.0 * own.target;
            Comparison::Values {
                before: (plan.reader(index), in_keda),
                scaler: own.value,
                agree,
                is_capped,
            }
        }
    }
}

fn scaler_value(diagnosis: Diagnosis) -> Result<ScalerValue> {
    let value = diagnosis.outcome?.reading.value;
    let settings = diagnosis.settings?;
    let activation = settings.activation()?;
    Ok(ScalerValue { value, target: settings.target()?, activation })
}

/// Whether a failure may be due to the user's own rights, identity or network, and so says nothing
/// about the scaler's.
fn fails_only_here(diagnosis: &Diagnosis, keda_reads: bool) -> bool {
    match (&diagnosis.settings, &diagnosis.outcome) {
        (Err(error), _) => {
            error.is_transient() || error.is_local() || error.kind() == ErrorKind::Denied
        }
        (Ok(settings), Err(error)) => {
            let is_absent = matches!(error.kind(), ErrorKind::NotFound | ErrorKind::WrongEntity);
            // If KEDA can read it, a refusal here may come from a firewall that admits only the cluster.
            let is_refused_here = keda_reads && error.kind() == ErrorKind::Denied;
            error.is_transient() || is_refused_here || (settings.identity.is_some() && !is_absent)
        }
        (Ok(_), Ok(_)) => false,
    }
}

async fn keda_value(api: &ApiServer, plan: &ObjectPlan, index: usize) -> Result<f64, String> {
    let status = &plan.scalable.status;
    let obstacles = [
        (plan.scalable.is_job(), "KEDA's metrics API has no value for a ScaledJob"),
        (plan.scalable.metadata.annotations.is_paused(), "the object is paused"),
        (plan.scalable.has_formula(), "KEDA's metrics API has only the result of its formula"),
        (status.is_falling_back(), "its fallback is active"),
    ];
    match obstacles.into_iter().find(|(applies, _)| *applies) {
        Some((_, why)) => Err(why.into()),
        None => metrics_api::query(api, plan, status, index).await.map_err(|why| why.to_string()),
    }
}
