//! The safety check. Seeking or acknowledging on the wrong subscription destroys messages, so a
//! wake subscription must prove that it is one.

use std::{sync::Arc, time::Duration};

use super::{WakeClient, WakeKey};
use crate::{
    base::{Cached, Error, ErrorKind, Loaded, Result},
    source::pubsub::Subscription,
};

pub(crate) const OWN_SUBSCRIPTION: &str =
    "is the workload's own subscription; create a second one on the topic";
const LABEL: (&str, &str) = ("queue-scaler", "wake");
/// The topic of a subscription whose topic is gone.
const DELETED_TOPIC: &str = "_deleted-topic_";
/// How long a failed check is remembered at most, so that a fix shows soon.
const FAILURE_TTL: Duration = Duration::from_secs(5);

/// Checks one pair of subscriptions with one credential.
pub(super) struct SafetyCheck {
    pub(super) key: WakeKey,
    pub(super) client: Arc<dyn WakeClient>,
    /// The inner result is the verdict. The outer one fails if the check cannot be run.
    verdict: Cached<Result<Passed>>,
    /// How often the check runs when all is well. A throttled one runs no more often.
    interval: Duration,
}

#[derive(Clone)]
struct Passed {
    /// A setting under which the subscription can wake a workload, but its messages cannot be
    /// counted.
    uncountable_setting: Option<&'static str>,
    retains_acked: bool,
}

impl SafetyCheck {
    pub(super) fn new(key: WakeKey, client: Arc<dyn WakeClient>, interval: Duration) -> Self {
        Self { key, client, verdict: Cached::default(), interval }
    }

    /// The last verdict: an error if the subscription is unsafe, and `false` if there is no verdict
    /// yet. An outage of Pub/Sub leaves the verdict as it was.
    pub(super) fn has_passed(&self) -> Result<bool> {
        self.verdict.last_good().transpose().map(|passed| passed.is_some())
    }

    /// An error if the subscription is safe, but has a setting under which `wakeCount` cannot work.
    pub(super) fn can_count(&self) -> Result<()> {
        let uncountable_setting =
            self.verdict.last_good().and_then(|verdict| verdict.ok()?.uncountable_setting);
        uncountable_setting.map_or(Ok(()), |setting| {
            Err(ErrorKind::Invalid.error(format!("it cannot be counted, because it has {setting}; create it without that, or remove wakeCount (in a ScaledJob, wakeSubscription)")))
        })
    }

    /// Whether the check was passed, and the subscription's messages can be counted.
    pub(super) fn may_count(&self) -> bool {
        self.has_passed() == Ok(true) && self.can_count().is_ok()
    }

    /// Whether a seek back in time delivers acknowledged messages again.
    pub(super) fn retains_acked(&self) -> bool {
        matches!(self.verdict.last_good(), Some(Ok(passed)) if passed.retains_acked)
    }

    /// Runs the check, unless one began less than `max_age` ago. Succeeds only if it was passed.
    pub(super) async fn check(&self, max_age: Duration) -> Result<()> {
        let is_expired = |last: &Loaded<Result<Passed>>| {
            let ttl = match &last.outcome {
                Ok(Ok(_)) => max_age,
                Err(error) if error.kind() == ErrorKind::Throttled => self.interval,
                _ => max_age.min(FAILURE_TTL),
            };
            last.started.elapsed() >= ttl
        };
        self.verdict.get(is_expired, || run(self.key.clone(), self.client.clone())).await?.map(drop)
    }
}

async fn run(key: WakeKey, client: Arc<dyn WakeClient>) -> Result<Result<Passed>> {
    if key.wake == key.workload {
        return Ok(Err(unsafe_to_use(&format!("it {OWN_SUBSCRIPTION}"))));
    }
    let describe = async |subscription, name: &str| {
        client.describe(subscription).await.map_err(|error| error.context(name))
    };
    let (wake, workload) = tokio::try_join!(
        describe(&key.wake, "the wake subscription"),
        describe(&key.workload, "the workload's subscription"),
    )?;
    Ok(judge(&wake, &workload))
}

fn judge(wake: &Subscription, workload: &Subscription) -> Result<Passed> {
    let (key, value) = LABEL;
    let problem = if wake.labels.get(key).is_none_or(|given| given != value) {
        "it lacks the label queue-scaler=wake; add that only to a subscription that nothing else reads"
    } else if wake.topic != workload.topic || wake.topic == DELETED_TOPIC {
        "it is not on the topic of the workload's subscription; create it there"
    } else if wake.filter != workload.filter {
        "its filter differs from that of the workload's subscription; create it with the same"
    } else if !wake.plain_pull {
        "it is a push, export or detached subscription; create a plain pull one"
    } else if wake.has_dead_letter_policy {
        "it has a dead-letter policy, which would forward copies of messages that the workload has handled; run gcloud pubsub subscriptions update on it with --clear-dead-letter-policy"
    } else {
        return Ok(Passed {
            uncountable_setting: uncountable_setting(wake),
            retains_acked: wake.retains_acked,
        });
    };
    Err(unsafe_to_use(problem))
}

fn uncountable_setting(wake: &Subscription) -> Option<&'static str> {
    if wake.is_ordered {
        Some("message ordering, which holds messages back")
    } else if wake.is_exactly_once {
        Some("exactly-once delivery, which is too slow for a burst")
    } else if wake.has_transform {
        Some("a message transform, which can drop messages")
    } else {
        None
    }
}

fn unsafe_to_use(problem: &str) -> Error {
    ErrorKind::Denied.error(format!("the safety check fails, so nothing is pulled: {problem}"))
}
