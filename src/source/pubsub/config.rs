//! A Pub/Sub trigger's settings, parsed and checked. The names that pass are safe to put into a
//! request.

use std::{sync::Arc, time::Duration};

use super::{Metric, Resource, ResourceKind, keys, monitoring::Aggregation};
use crate::{
    base::Result,
    cloud::google::{Google, GoogleCredential, ServiceAccountKey, check_project},
    trigger::{ErrorContext, JobScaling, Settings, Value, parse},
};

const DEFAULT_HORIZON: Duration = Duration::from_mins(10);
/// The shortest `timeHorizon` that is used. Monitoring's newest point can be this old on a healthy
/// system.
pub(super) const MIN_HORIZON: Duration = Duration::from_mins(5);

/// The default `wakeCount` of a ScaledJob. Its wake subscription is always counted, since KEDA
/// needs to know how many Jobs to start.
const JOBS_WAKE_COUNT: u64 = 10_000;

pub(crate) struct PubSubConfig {
    pub(crate) kind: ResourceKind,
    /// `None` if the trigger names no project. The credential's is then used.
    pub(crate) project: Option<Arc<str>>,
    pub(crate) id: Arc<str>,
    pub(crate) metric: Metric,
    pub(crate) aggregation: Option<Aggregation>,
    pub(crate) horizon: Duration,
    pub(crate) value_if_null: Option<f64>,
    pub(crate) wake: Option<WakeSubscription>,
    pub(crate) measure: PubSubMeasure,
    /// Whether `timeHorizon` is given, and so says how old a point may be.
    pub(crate) has_horizon: bool,
    pub(crate) job_polling_interval: Option<Duration>,
    pub(crate) context: ErrorContext,
}

/// How Monitoring's points become the value.
#[derive(Clone, Copy)]
pub(crate) enum PubSubMeasure {
    /// The value is the newest point of a ScaledObject's backlog. `target` is the backlog for each
    /// replica.
    Backlog {
        target: f64,
    },
    Jobs(JobConfig),
    Flow {
        replica_rate: f64,
    },
    /// The value is the newest point, of any other metric or of a ScaledJob whose Jobs are not
    /// subtracted.
    Plain,
}

/// The settings of a ScaledJob whose finished Jobs are subtracted from the backlog.
#[derive(Clone, Copy)]
pub(crate) struct JobConfig {
    /// Always above 0.
    pub(crate) messages_per_job: f64,
    pub(crate) target: f64,
    pub(crate) scaling: JobScaling,
}

pub(crate) struct WakeSubscription {
    /// `None` if it is in the same project as the workload's subscription.
    pub(crate) project: Option<Arc<str>>,
    pub(crate) id: Arc<str>,
    /// What errors and the log call it.
    pub(crate) label: String,
    /// The trigger's `wakeCount`.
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
        // If the trigger names no project, it may come from the credential, so Google's own error
        // text must not be shown.
        context.literal &= project.is_some();
        let metric = metric(settings)?;
        if kind == ResourceKind::Topic && metric == Metric::backlog() {
            return Err(name.invalid("is a topic, which has no SubscriptionSize; give subscriptionName, or a topic's metric in mode, such as MessageSizes"));
        }
        let aggregation = aggregation(settings)?;
        let counts_messages = is_message_count(kind, &metric, aggregation);
        let measure = PubSubMeasure::parse(settings, counts_messages)?;
        let wake = match (measure, settings.scaled_job) {
            // A ScaledJob counts every message, so any activation value works with it. Passing 0
            // skips that check.
            (PubSubMeasure::Jobs(_), _) if settings.get(keys::WAKE_SUBSCRIPTION).is_some() => {
                wake(settings, kind, counts_messages, 0.0, Some(JOBS_WAKE_COUNT))?
            }
            (_, Some(_)) => None,
            (_, None) => wake(settings, kind, counts_messages, activation, None)?,
        };
        Ok(Self {
            metric,
            aggregation,
            horizon: settings
                .get(keys::TIME_HORIZON)
                .map_or(Ok(DEFAULT_HORIZON), horizon)?
                .max(MIN_HORIZON),
            value_if_null: settings.get(keys::VALUE_IF_NULL).map(not_negative).transpose()?,
            job_polling_interval: settings.scaled_job.map(|scaling| scaling.polling_interval),
            has_horizon: settings.get(keys::TIME_HORIZON).is_some(),
            wake,
            measure,
            kind,
            project,
            id,
            context,
        })
    }

    /// Returns the trigger's project, or else its credential's. In the second case later errors say
    /// where the project came from, since the wrong project is the usual cause of a refusal or a
    /// missing subscription.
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

impl PubSubMeasure {
    /// Whether it uses Monitoring's points before the newest.
    pub(super) fn needs_history(self) -> bool {
        matches!(self, Self::Jobs(_) | Self::Flow { .. })
    }

    fn parse(settings: &Settings, counts_messages: bool) -> Result<Self> {
        let messages_per_job = JobConfig::messages_per_job(settings)?;
        if let Some(rate) = settings.get(keys::REPLICA_RATE) {
            if let Some(other) = settings.get(keys::VALUE).or(settings.get(keys::SUBSCRIPTION_SIZE))
            {
                return Err(rate.invalid(format_args!("and {other} are both targets; keep one")));
            }
            if settings.scaled_job.is_some() {
                return Err(rate.invalid("sizes replicas, and a ScaledJob starts Jobs; use value"));
            }
            require_message_count(counts_messages, rate)?;
            return Ok(Self::Flow { replica_rate: settings.target()? });
        }
        Ok(match settings.scaled_job {
            Some(scaling)
                if JobConfig::why_not_subtracted(settings, scaling, counts_messages).is_none() =>
            {
                Self::Jobs(JobConfig { messages_per_job, target: settings.target()?, scaling })
            }
            None if counts_messages => Self::Backlog { target: settings.target()? },
            _ => Self::Plain,
        })
    }
}

impl JobConfig {
    /// Parses `messagesPerJob`. Its default is 1 whatever the target is, because too high a number
    /// leaves messages with no Job, while too low a one only wastes Jobs.
    pub(super) fn messages_per_job(settings: &Settings) -> Result<f64> {
        settings.get(keys::MESSAGES_PER_JOB).map_or(Ok(1.0), not_negative)
    }

    /// Why a ScaledJob's finished Jobs cannot be subtracted from its value. `None` if they can.
    pub(super) fn why_not_subtracted(
        settings: &Settings,
        scaling: JobScaling,
        counts_messages: bool,
    ) -> Option<&'static str> {
        if Self::messages_per_job(settings) == Ok(0.0) {
            Some("messagesPerJob is 0")
        } else if scaling.has_other_triggers {
            Some("the ScaledJob has several triggers")
        } else if !counts_messages {
            Some("the value is not a number of waiting messages")
        } else {
            None
        }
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

/// Whether the value is the number of unacknowledged messages.
fn is_message_count(kind: ResourceKind, metric: &Metric, aggregation: Option<Aggregation>) -> bool {
    kind == ResourceKind::Subscription
        && metric.is_message_count()
        && matches!(aggregation, None | Some(Aggregation::Sum))
}

/// [`is_message_count`] for advice, which is also given on settings that do not parse as a whole.
pub(super) fn counts_messages(settings: &Settings) -> bool {
    let kind = match settings.get(keys::TOPIC_NAME) {
        Some(_) => ResourceKind::Topic,
        None => ResourceKind::Subscription,
    };
    match (metric(settings), aggregation(settings)) {
        (Ok(metric), Ok(aggregation)) => is_message_count(kind, &metric, aggregation),
        _ => false,
    }
}

fn metric(settings: &Settings) -> Result<Metric> {
    let Some(mode) = settings.get(keys::MODE) else { return Ok(Metric::backlog()) };
    Metric::parse(mode.text()).ok_or_else(|| {
        mode.invalid("is not a metric's name; write one like OldestUnackedMessageAge")
    })
}

fn aggregation(settings: &Settings) -> Result<Option<Aggregation>> {
    let Some(value) = settings.get(keys::AGGREGATION) else { return Ok(None) };
    match Aggregation::parse(value.text()) {
        None if !value.text().eq_ignore_ascii_case("none") => {
            Err(value.invalid("is unknown; use sum, mean, median, count, variance, stddev, or percentile0 to percentile100"))
        }
        parsed => Ok(parsed),
    }
}

/// Parses `timeHorizon`, in which a bare number is milliseconds. The result may be below
/// [`MIN_HORIZON`].
pub(super) fn horizon(value: &Value) -> Result<Duration> {
    let milliseconds = value.text().bytes().all(|b| b.is_ascii_digit());
    let text = format!("{}{}", value.text(), if milliseconds { "ms" } else { "" });
    crate::base::text::duration(&text).map_err(|problem| value.invalid(problem))
}

fn not_negative(value: &Value) -> Result<f64> {
    Some(parse::number(value)?)
        .filter(|number| *number >= 0.0)
        .ok_or_else(|| value.invalid("is below 0; give 0 or more"))
}

fn wake(
    settings: &Settings,
    kind: ResourceKind,
    counts_messages: bool,
    activation: f64,
    default_count: Option<u64>,
) -> Result<Option<WakeSubscription>> {
    let count = wake_count(settings, counts_messages)?.or(default_count);
    let Some(value) = settings.get(keys::WAKE_SUBSCRIPTION) else { return Ok(None) };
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
    Ok(Some(WakeSubscription { project, id, label: value.to_string(), count }))
}

fn wake_count(settings: &Settings, counts_messages: bool) -> Result<Option<u64>> {
    let Some(value) = settings.get(keys::WAKE_COUNT) else { return Ok(None) };
    // The count is parsed as a float, since Helm writes a million as 1e+06.
    let count = parse::number(value).ok().filter(|count| *count >= 1.0 && count.fract() == 0.0);
    let count = count
        .ok_or_else(|| value.invalid("is not a whole number above 0; write one like 10000"))?;
    settings.require(
        keys::WAKE_SUBSCRIPTION,
        "wakeCount counts its messages, so give it or remove wakeCount",
    )?;
    require_message_count(counts_messages, value)?;
    Ok(Some(count as u64))
}

fn require_message_count(counts_messages: bool, value: &Value) -> Result<()> {
    if counts_messages {
        return Ok(());
    }
    Err(value.invalid(format_args!(
        "counts messages, and this mode or aggregation does not; use SubscriptionSize or NumUnackedMessagesByRegion of a subscription, and use sum or none, or remove {}",
        value.key
    )))
}
