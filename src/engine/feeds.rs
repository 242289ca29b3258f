//! From a cloud's reading to a trigger's answer.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, timeout_at};

use crate::{
    base::error::{Error, ErrorKind, Result},
    poller::{BatchPlanner, Entities, Handle, ListPlanner, Reading},
    pubsub::{self, Existence, Resource, Series},
    trigger::{PubSubTrigger, ServiceBusTrigger},
    wake::Wake,
};

/// How long a call waits for Pub/Sub itself, whose word it can do without.
const PUBSUB_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Answer {
    /// Finite, and 0 or more.
    pub(crate) value: f64,
    pub(crate) active: bool,
    /// How long ago the read behind it began.
    pub(crate) age: Duration,
    /// How old the newest of Monitoring's points is.
    pub(crate) sample_age: Option<Duration>,
    /// The passing failure that an earlier reading answers in place of.
    pub(crate) stale_because: Option<Error>,
}

#[derive(Clone, Copy)]
pub(super) struct Rule {
    pub(super) activation: f64,
    pub(super) max_stale: Duration,
}

impl Rule {
    fn answer<V>(
        self,
        value: f64,
        reading: Reading<V>,
        explain: impl FnOnce(Error) -> Error,
    ) -> Answer {
        let value = value.clamp(0.0, f64::MAX);
        Answer {
            value,
            active: value > self.activation,
            age: reading.started.elapsed(),
            sample_age: None,
            stale_because: reading.stale_because.map(explain),
        }
    }
}

pub(super) struct ServiceBusFeed {
    pub(super) trigger: ServiceBusTrigger,
    pub(super) rule: Rule,
    pub(super) handle: Arc<Handle<ListPlanner>>,
}

impl ServiceBusFeed {
    pub(super) async fn read(&self, deadline: Instant) -> Result<Answer> {
        self.answer(self.handle.read(self.rule.max_stale, deadline).await)
    }

    pub(super) fn answer(&self, reading: Result<Reading<Entities>>) -> Result<Answer> {
        let explain = |error| self.trigger.explain(error);
        let reading = reading.map_err(explain)?;
        Ok(self.rule.answer(self.trigger.measure(&reading.value), reading, explain))
    }
}

pub(super) struct PubSubFeed {
    pub(super) trigger: PubSubTrigger,
    pub(super) rule: Rule,
    pub(super) resource: Resource,
    pub(super) client: Arc<pubsub::Client>,
    pub(super) handle: Arc<Handle<BatchPlanner>>,
    pub(super) wake: Option<Wake>,
}

impl PubSubFeed {
    pub(super) async fn read(&self, deadline: Instant) -> Result<Answer> {
        let verify = async {
            if let Some(wake) = &self.wake {
                // The verdict is read below. One that is late leaves the last one standing.
                timeout_at(deadline.min(Instant::now() + PUBSUB_TIMEOUT), wake.verify()).await.ok();
            }
        };
        let (reading, ()) = tokio::join!(self.handle.read(self.rule.max_stale, deadline), verify);
        match self.answer(reading)? {
            Some(answer) => Ok(answer),
            None => Err(self.no_data(deadline).await),
        }
    }

    pub(super) fn is_held(&self) -> Result<bool> {
        self.wake.as_ref().map_or(Ok(false), Wake::is_held)
    }

    /// `None` is no data. A wake does not hide a failure of Monitoring: its 1 would scale a busy
    /// workload down, where an error leaves the replicas as they are.
    pub(super) fn answer(&self, reading: Result<Reading<Vec<Series>>>) -> Result<Option<Answer>> {
        let (trigger, held) = (&self.trigger, self.is_held()?);
        let explain = |error| trigger.context.explain(error);
        let reading = reading.map_err(explain)?;
        let value = pubsub::measure(&reading.value, &trigger.metric, trigger.aggregation)
            .map_err(explain)?;
        let value = value.or(trigger.value_if_null);
        let value = if held { Some(value.unwrap_or(0.0).max(1.0)) } else { value };
        let sample_age = reading.value.iter().map(Series::age).min();
        Ok(value.map(|value| Answer { sample_age, ..self.rule.answer(value, reading, explain) }))
    }

    /// Faults that an answer does not show.
    pub(super) async fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.trigger.value_if_null.is_some()
            && self.client.existence(&self.resource).await == Ok(Existence::Missing)
        {
            warnings.push(format!(
                "The {} does not exist, and valueIfNull hides that",
                self.resource.kind.noun()
            ));
        }
        if let Some(wake) = &self.wake
            && let Err(error) = wake.verify().await
        {
            warnings.push(format!(
                "The wakeSubscription cannot work, because its safety check cannot be run: {error}"
            ));
        }
        warnings
    }

    /// A misspelt name matches nothing in Monitoring, so only Pub/Sub can tell it from a gap.
    async fn no_data(&self, deadline: Instant) -> Error {
        let noun = self.resource.kind.noun();
        let no_data = "Cloud Monitoring has no data within timeHorizon";
        let if_idle = format!("a new or idle {noun} can have none, so set valueIfNull");
        let deadline = deadline.min(Instant::now() + PUBSUB_TIMEOUT);
        let error = match timeout_at(deadline, self.client.existence(&self.resource)).await {
            Ok(Ok(Existence::Missing)) => ErrorKind::NotFound.error(format!(
                "the {noun} does not exist; create it, or correct its name or project"
            )),
            Ok(Ok(Existence::Exists)) => ErrorKind::Unavailable
                .error(format!("the {noun} exists, but {no_data}; {if_idle}, or check mode")),
            unknown => {
                let refused =
                    matches!(unknown, Ok(Err(error)) if error.kind() == ErrorKind::Denied);
                let why = if refused {
                    "asking Pub/Sub needs roles/pubsub.viewer"
                } else {
                    "Pub/Sub did not say"
                };
                ErrorKind::Unavailable.error(format!("{no_data}, and whether the {noun} exists is unknown ({why}); check its name, or if it is right: {if_idle}"))
            }
        };
        self.trigger.context.explain(error)
    }
}
