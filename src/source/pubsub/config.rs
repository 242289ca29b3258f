//! What a trigger reads. What passes here is safe to put into a request.

use std::{sync::Arc, time::Duration};

use super::{Metric, Resource, ResourceKind, keys, monitoring::Aggregation};
use crate::{
    base::Result,
    cloud::google::{Google, GoogleCredential, ServiceAccountKey, check_project},
    trigger::{ErrorContext, Settings, Value, parse},
};

const DEFAULT_HORIZON: Duration = Duration::from_mins(10);
/// Google's own delay can reach this.
pub(super) const MIN_HORIZON: Duration = Duration::from_mins(5);

pub(crate) struct PubSubConfig {
    pub(crate) kind: ResourceKind,
    /// `None` leaves the project to the credential.
    pub(crate) project: Option<Arc<str>>,
    pub(crate) id: Arc<str>,
    pub(crate) metric: Metric,
    pub(crate) aggregation: Option<Aggregation>,
    pub(crate) horizon: Duration,
    pub(crate) value_if_null: Option<f64>,
    pub(crate) wake: Option<WakeSubscription>,
    pub(crate) context: ErrorContext,
}

pub(crate) struct WakeSubscription {
    /// `None` is the workload's subscription's.
    pub(crate) project: Option<Arc<str>>,
    pub(crate) id: Arc<str>,
    /// What errors and the log call it.
    pub(crate) label: String,
    /// `wakeCount`.
    pub(crate) count: Option<u64>,
}

impl PubSubConfig {
    pub(super) fn parse(settings: &Settings, activation: f64) -> Result<Self> {
        let names = [keys::SUBSCRIPTION_NAME, keys::TOPIC_NAME];
        let (kind, name) = match names.map(|key| settings.get(key)) {
            [Some(subscription), None] => (ResourceKind::Subscription, subscription),
            [None, Some(topic)] => (ResourceKind::Topic, topic),
            [Some(one), Some(other)] => {
                return Err(one.invalid(format_args!("and {other} are both given; keep one")));
            }
            [None, None] => return Err(settings.missing(&names, "give it or topicName")),
        };
        let (in_name, id) =
            Resource::split(kind, name.text()).map_err(|problem| name.invalid(problem))?;
        let project_id = settings.get(keys::PROJECT_ID).filter(|_| in_name.is_none());
        let given = project_id.map(|value| value.parse(check_project));
        let project = in_name.or(given.transpose()?);

        let subject: Vec<_> = [name].into_iter().chain(project_id).collect();
        let mut context = ErrorContext::new(&subject, [settings.get(keys::MODE)]);
        // A project that the trigger does not give comes from the key.
        context.literal &= project.is_some();
        let metric = metric(settings.get(keys::MODE), kind, name)?;
        let aggregation = settings.get(keys::AGGREGATION).map_or(Ok(None), aggregation)?;
        let count = wake_count(settings, &metric, aggregation)?;
        Ok(Self {
            metric,
            aggregation,
            horizon: settings
                .get(keys::TIME_HORIZON)
                .map_or(Ok(DEFAULT_HORIZON), horizon)?
                .max(MIN_HORIZON),
            value_if_null: settings.get(keys::VALUE_IF_NULL).map(value_if_null).transpose()?,
            wake: settings
                .get(keys::WAKE_SUBSCRIPTION)
                .filter(|_| !settings.of_scaled_job)
                .map(|value| wake(value, kind, activation, count))
                .transpose()?,

            kind,
            project,
            id,
            context,
        })
    }

    /// The trigger's project, else its credential's. Errors then say where that came from, since
    /// the wrong project is the usual cause of a refusal or a missing subscription.
    pub(super) async fn locate(
        &mut self,
        google: &Google,
        credential: &GoogleCredential,
    ) -> Result<Arc<str>> {
        if let Some(project) = &self.project {
            return Ok(project.clone());
        }
        let found = google.default_project(credential).await;
        let (project, origin) = found.map_err(|error| self.context.explain(error))?;
        self.context.subject = format!("{}, projectId (from {origin})", self.context.subject);
        Ok(project)
    }
}

pub(super) fn credential(settings: &Settings) -> Result<GoogleCredential> {
    if let Some(owner) = &settings.identity {
        return Ok(GoogleCredential::Identity(owner.clone()));
    }
    let key =
        settings.require(keys::CREDENTIALS, "give a service-account key, or podIdentity: gcp")?;
    key.parse(ServiceAccountKey::parse).map(GoogleCredential::Key)
}

fn metric(mode: Option<&Value>, kind: ResourceKind, name: &Value) -> Result<Metric> {
    let parse = |mode: &Value| {
        Metric::parse(mode.text()).ok_or_else(|| {
            mode.invalid("is not a metric's name; write one like OldestUnackedMessageAge")
        })
    };
    let metric = mode.map_or(Ok(Metric::backlog()), parse)?;
    if kind == ResourceKind::Topic && metric == Metric::backlog() {
        return Err(name.invalid("is a topic, which has no SubscriptionSize; give subscriptionName, or a topic's metric in mode, such as MessageSizes"));
    }
    Ok(metric)
}

fn aggregation(value: &Value) -> Result<Option<Aggregation>> {
    match Aggregation::parse(value.text()) {
        None if !value.text().eq_ignore_ascii_case("none") => {
            Err(value.invalid("is unknown; use sum, mean, median, count, variance, stddev, or percentile0 to percentile100"))
        }
        parsed => Ok(parsed),
    }
}

/// As it is given, which may be below the least that is used.
pub(super) fn horizon(value: &Value) -> Result<Duration> {
    let milliseconds = value.text().bytes().all(|b| b.is_ascii_digit());
    let text = format!("{}{}", value.text(), if milliseconds { "ms" } else { "" });
    crate::base::text::duration(&text).map_err(|problem| value.invalid(problem))
}

fn value_if_null(value: &Value) -> Result<f64> {
    Some(parse::number(value)?)
        .filter(|number| *number >= 0.0)
        .ok_or_else(|| value.invalid("is below 0; give 0 or more"))
}

fn wake(
    value: &Value,
    kind: ResourceKind,
    activation: f64,
    count: Option<u64>,
) -> Result<WakeSubscription> {
    if kind != ResourceKind::Subscription {
        return Err(value.invalid("needs subscriptionName in place of topicName"));
    }
    if activation != 0.0 {
        return Err(value.invalid(
            "needs an activationValue of 0, because one message proves no more; remove one of them",
        ));
    }
    let (project, id) = Resource::split(ResourceKind::Subscription, value.text())
        .map_err(|problem| value.invalid(problem))?;
    Ok(WakeSubscription { project, id, label: value.to_string(), count })
}

fn wake_count(
    settings: &Settings,
    metric: &Metric,
    aggregation: Option<Aggregation>,
) -> Result<Option<u64>> {
    let Some(value) = settings.get(keys::WAKE_COUNT).filter(|_| !settings.of_scaled_job) else {
        return Ok(None);
    };
    // As a float, since Helm writes a million as 1e+06.
    let count = parse::number(value).ok().filter(|count| *count >= 1.0 && count.fract() == 0.0);
    let count = count
        .ok_or_else(|| value.invalid("is not a whole number above 0; write one like 10000"))?;
    settings.require(
        keys::WAKE_SUBSCRIPTION,
        "wakeCount counts its messages, so give it or remove wakeCount",
    )?;
    if !metric.is_message_count() {
        return Err(value.invalid("counts messages, and this mode does not; use SubscriptionSize or NumUnackedMessagesByRegion, or remove wakeCount"));
    }
    if aggregation.is_some_and(|aggregation| aggregation != Aggregation::Sum) {
        return Err(value.invalid("counts all messages, and this aggregation does not; use sum or none, or remove wakeCount"));
    }
    Ok(Some(count as u64))
}
