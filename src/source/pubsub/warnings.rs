//! Warnings about a Pub/Sub trigger that answers, but may not work as its user expects.

use super::{
    PubSubSource, ResourceKind,
    config::{JobConfig, PubSubMeasure, counts_messages},
    keys,
    wake::Wake,
};
use crate::{source::Advice, trigger::Settings};

/// A backlog counts as swinging if it reaches this many times the target, and then empties.
const SWING_TARGETS: f64 = 10.0;

/// Adds the advice that follows from the settings alone.
pub(super) fn advise(settings: &Settings, advice: &mut Advice) {
    let ignored =
        |key, why| settings.get(key).map(|value| format!("The {value} is ignored, because {why}"));
    let Some(scaling) = settings.scaled_job else {
        let why = "it is for a ScaledJob, which the scaler knows only with --kubernetes";
        advice.warnings.extend(ignored(keys::MESSAGES_PER_JOB, why));
        return;
    };
    let per_job = JobConfig::messages_per_job(settings).unwrap_or(1.0);
    let counts_messages = counts_messages(settings);
    if counts_messages {
        advice.add_for_jobs(settings, scaling, per_job.max(1.0));
    }
    if settings.get(keys::WAKE_SUBSCRIPTION).is_none() {
        advice.warnings.extend(ignored(keys::WAKE_COUNT, "there is no wakeSubscription to count"));
    }
    let Some(why) = JobConfig::why_not_subtracted(settings, scaling, counts_messages) else {
        return;
    };
    advice.warnings.extend(ignored(keys::WAKE_SUBSCRIPTION, why));
    if per_job > 0.0 {
        advice.warnings.extend(ignored(keys::MESSAGES_PER_JOB, why));
        advice.notes.push(format!(
            "Finished Jobs are not subtracted from Monitoring's old value, and so are started again, because {why}"
        ));
    }
}

/// The warnings that follow from Google's replies.
pub(super) async fn of(source: &PubSubSource) -> Vec<String> {
    let PubSubSource { config, client, resource, .. } = source;
    let mut warnings = Vec::from_iter(swing(source));
    if config.value_if_null.is_some() && client.clone().exists(resource).await == Ok(false) {
        let noun = resource.kind.noun();
        warnings.push(format!("The {noun} does not exist, and valueIfNull hides that"));
    }
    if let Some(wake) = source.any_wake() {
        warnings.extend(of_wake(wake, matches!(config.measure, PubSubMeasure::Jobs(_))).await);
    }
    if resource.kind == ResourceKind::Subscription
        && client.describe(resource).await.is_ok_and(|found| found.can_expire)
    {
        warnings.push("The subscription can expire while its workload stays at 0 replicas; run gcloud pubsub subscriptions update with --expiration-period=never".into());
    }
    warnings
}

async fn of_wake(wake: &Wake, starts_jobs: bool) -> Vec<String> {
    let mut warnings = Vec::new();
    if let Err(error) = wake.verify().await {
        let cause =
            if wake.is_held().is_ok() { ", because its safety check cannot be run" } else { "" };
        warnings.push(format!("The wakeSubscription cannot work{cause}: {error}"));
    } else if let Some(error) = wake.can_count().err().filter(|_| wake.counts()) {
        warnings.push(format!("The wakeSubscription cannot work: {error}"));
    }
    let Ok(found) = wake.describe().await else { return warnings };
    if found.has_transform {
        warnings.push("The wakeSubscription has a message transform, which can drop the message that should wake the workload; remove it".into());
    }
    if wake.counts() && !found.retains_acked {
        let harm = match starts_jobs {
            true => "messages can wait for Monitoring",
            false => "wakeCount takes a steady flow for a burst",
        };
        warnings.push(format!("The wakeSubscription does not retain acknowledged messages, so after a restart of the scaler {harm}; run gcloud pubsub subscriptions update with --retain-acked-messages"));
    }
    warnings
}

fn swing(source: &PubSubSource) -> Option<String> {
    let PubSubMeasure::Backlog { target } = source.config.measure else { return None };
    let swing = source.handle.latest(source.thresholds)?.ok()?.value.swing()?;
    let low = f64::from(swing.low);
    let high = f64::from(swing.high);
    (low <= target && high >= SWING_TARGETS * target).then(|| format!(
        "The backlog has lately swung between {low} and {high}, for a target of {target}. If the traffic was steady, the replicas swing too; see \"Choosing a target\" in docs/targets.md, and replicaRate"
    ))
}
