//! One trigger's answer, from Monitoring's series and its wake subscription.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use tokio::time::Instant;

use super::{
    Metric, PubSubAdmin, PubSubConfig, PubSubMeasure, Resource,
    flow::{FlowInputs, FlowSizing},
    jobs::JobSizing,
    monitoring::{BatchPlanner, Query, SeriesReader, SeriesSet, measure},
    wake::{Wake, during_hold},
};
use crate::{
    base::{Error, ErrorKind, Quality, Reading, Result},
    poller::{Handle, Outcome},
    source::{Adjustment, Answer, JobHistory, Source, Thresholds},
};

/// Google samples every minute, and shows a point up to four minutes later.
const STALE_AFTER: Duration = Duration::from_mins(5);

pub(super) struct PubSubSource {
    pub(super) config: PubSubConfig,
    pub(super) thresholds: Thresholds,
    pub(super) resource: Resource,
    pub(super) client: Arc<dyn PubSubAdmin>,
    pub(super) handle: Arc<Handle<BatchPlanner>>,
    /// `None` for a ScaledJob, whose wake subscription is in [`Sizing::Jobs`]. There it only counts
    /// messages, and gives no hold and no surge.
    pub(super) wake: Option<Wake>,
    sizing: Sizing,
}

/// How Monitoring's number becomes the trigger's value.
enum Sizing {
    /// The number is the value.
    Plain,
    /// For a ScaledJob: the messages of finished Jobs are subtracted.
    Jobs(Box<JobSizing>),
    /// For `replicaRate`: the value is a rate of messages.
    Flow(Box<FlowSizing>),
}

/// The readings from Monitoring that one answer is made from.
#[derive(Clone)]
pub(super) struct MonitoringReadings {
    /// The metric that the trigger's `mode` names.
    pub(super) mode: Outcome<BatchPlanner>,
    /// The acknowledgements, which are read only with `replicaRate`.
    pub(super) acks: Option<Outcome<BatchPlanner>>,
}

impl PubSubSource {
    pub(super) fn new(
        config: PubSubConfig,
        thresholds: Thresholds,
        resource: Resource,
        reader: &SeriesReader<'_>,
        client: Arc<dyn PubSubAdmin>,
        mut wake: Option<Wake>,
        history: Option<Arc<dyn JobHistory>>,
    ) -> Self {
        let Resource { kind, project, id } = resource.clone();
        let keeps_history = config.measure.needs_history();
        let query = Query {
            project,
            kind,
            metric: config.metric.clone(),
            horizon: config.horizon,
            keeps_history,
        };
        let sizing = match (config.measure, history) {
            (PubSubMeasure::Jobs(config), Some(history)) => {
                Sizing::Jobs(Box::new(JobSizing::new(config, history, wake.take())))
            }
            (PubSubMeasure::Flow { replica_rate }, _) => {
                let query = Query { metric: Metric::acknowledged(), ..query.clone() };
                let acks = reader.open(query, id.clone(), None);
                Sizing::Flow(Box::new(FlowSizing { replica_rate, acks }))
            }
            _ => Sizing::Plain,
        };
        let handle = reader.open(query, id, config.aggregation);
        Self { config, thresholds, resource, client, handle, wake, sizing }
    }

    pub(super) fn jobs(&self) -> Option<&JobSizing> {
        match &self.sizing {
            Sizing::Jobs(jobs) => Some(jobs),
            Sizing::Plain | Sizing::Flow(_) => None,
        }
    }

    pub(super) fn flow(&self) -> Option<&FlowSizing> {
        match &self.sizing {
            Sizing::Flow(flow) => Some(flow),
            Sizing::Plain | Sizing::Jobs(_) => None,
        }
    }

    /// Reads the metric that the trigger's `mode` names.
    pub(super) async fn read_mode(&self, deadline: Instant) -> Outcome<BatchPlanner> {
        let interval = self.config.job_polling_interval.unwrap_or_default();
        self.handle.read_polled(self.thresholds, interval, deadline).await
    }

    /// The trigger's wake subscription, whether it is a ScaledObject's or a ScaledJob's.
    pub(super) fn any_wake(&self) -> Option<&Wake> {
        self.wake.as_ref().or_else(|| self.jobs()?.wake())
    }

    pub(super) fn is_held(&self) -> Result<bool> {
        self.wake.as_ref().map_or(Ok(false), Wake::is_held)
    }

    /// The thresholds for reading acknowledgements. Their activation value is 0, because the
    /// trigger's own is a size of backlog.
    pub(super) fn ack_thresholds(&self) -> Thresholds {
        Thresholds { activation: 0.0, ..self.thresholds }
    }

    /// Turns the readings into the answer, or into `None` if Monitoring has no data.
    ///
    /// A wake does not hide a failure of Monitoring, or a gap in the data that follows a backlog.
    /// The wake's small value would scale a busy workload down, whereas an error leaves the
    /// replicas as they are.
    pub(super) fn answer(&self, readings: MonitoringReadings) -> Result<Option<Answer>> {
        let is_held = self.is_held()?;
        // A wake subscription that cannot be counted is reported ahead of Monitoring's failures.
        let reading = match readings.mode {
            Ok(reading) => reading,
            Err(error) => {
                self.surge(None)?;
                return Err(self.explain(error));
            }
        };
        let config = &self.config;
        let found = &reading.value;
        let measured = measure(&found.series, &config.metric, config.aggregation);
        let measured = measured.map_err(|error| self.explain(error))?;
        if let (None, Some(skew)) = (measured, found.clock_skew) {
            let problem =
                format!("Cloud Monitoring has no data for the time asked, because {skew}");
            return Err(self.explain(ErrorKind::Unavailable.error(problem)));
        }
        let if_null = config.value_if_null.filter(|_| !self.would_lower_backlog(found));
        // An idle subscription can have no data at all. When its wake subscription sees a message, its
        // backlog is taken to have been 0.
        let if_idle = || {
            let has_new = |jobs: &JobSizing| jobs.has_new_messages(self.client.now());
            let is_woken = is_held || self.jobs().is_some_and(has_new);
            (is_woken && found.last_level <= 0.0).then_some(0.0)
        };
        let Some(value) = measured.or(if_null).or_else(if_idle) else {
            self.surge(None)?;
            return Ok(None);
        };
        self.answer_with(value, measured, reading, readings.acks).map(Some)
    }

    /// Builds the answer around `value`. That is `measured`, Monitoring's own number, if there is
    /// one, and otherwise `valueIfNull` or 0.
    pub(super) fn answer_with(
        &self,
        value: f64,
        measured: Option<f64>,
        reading: Reading<Arc<SeriesSet>>,
        acks: Option<Outcome<BatchPlanner>>,
    ) -> Result<Answer> {
        let found = reading.value.clone();
        let now = self.client.now();
        let mut reading = self.with_sample_time(reading, value, now)?;
        let acks = acks.transpose().map_err(|error| self.explain(error))?;
        if let Some(acks) = &acks {
            reading.quality = reading.quality.and(acks.quality.clone());
        }
        let surge = self.surge(found.sampled())?;
        // With `replicaRate` the surge is added to the rate below, so it must not raise the backlog
        // too.
        let waiting = surge.filter(|_| self.flow().is_none());
        let backlog = if self.is_held()? { during_hold(value, waiting) } else { value };

        let mut answer = self.thresholds.answer(reading.with_value(backlog), self);
        let counts = self.wake.as_ref().is_some_and(Wake::counts);
        if counts || self.flow().is_some() {
            let surge = counts.then_some(("surge", surge));
            answer.parts = [("monitoring", measured)].into_iter().chain(surge).collect();
        }
        if backlog > value {
            let text =
                "the wakeSubscription has had messages that Cloud Monitoring does not show yet";
            answer.adjustment = Some(Adjustment::new("Woken", text));
        } else if measured.is_none() && self.config.value_if_null.is_some() {
            let text =
                "Cloud Monitoring has no data within timeHorizon, so the value is valueIfNull";
            answer.adjustment = Some(Adjustment::new("NoData", text));
        }

        let activation = self.thresholds.activation;
        match (&self.sizing, acks) {
            (Sizing::Jobs(jobs), _) => jobs.apply(&mut answer, &found, activation, now),
            (Sizing::Flow(flow), Some(acks)) => {
                let inputs = FlowInputs { surge, backlogs: &found, acks };
                flow.apply(&mut answer, &inputs, activation, now);
            }
            (Sizing::Flow(_), None) | (Sizing::Plain, _) => {}
        }
        match &answer.reading.quality {
            // Subtracting finished Jobs can take a lower bound down to the activation value. It
            // then no longer shows whether the trigger is active, so it is an error.
            Quality::LowerBound(incomplete) if !answer.active => Err(incomplete.reason()),
            _ => Ok(answer),
        }
    }

    /// Gives a reading the time of its newest point, and marks it as stale if that is too long ago.
    /// A backlog that old starts no Jobs, unless the trigger says how old a point may be.
    fn with_sample_time(
        &self,
        reading: Reading<Arc<SeriesSet>>,
        value: f64,
        now: SystemTime,
    ) -> Result<Reading<Arc<SeriesSet>>> {
        let Some(age) = reading.value.sample_age(now) else { return Ok(reading) };
        let reading = Reading { sampled_at: Instant::now().checked_sub(age), ..reading };
        if age <= STALE_AFTER {
            return Ok(reading);
        }
        let old = "Cloud Monitoring's newest point is over 5 minutes old";
        let is_refused = self.thresholds.starts_jobs
            && !self.config.has_horizon
            && self.config.metric.is_backlog_or_age()
            && value > self.thresholds.activation;
        let reason = ErrorKind::Unavailable.error(match reading.value.clock_skew {
            Some(skew) => format!("{old}, and {skew}"),
            None if is_refused => format!(
                "{old}, so it starts no Jobs; see Google Cloud's service health, or set timeHorizon to accept an older one"
            ),
            None => format!(
                "{old}; an idle resource can have no newer one, and otherwise see Google Cloud's service health"
            ),
        });
        match reading.quality {
            _ if is_refused => Err(self.explain(reason)),
            Quality::Stale { .. } => Ok(reading),
            _ => Ok(reading.stale(reason)),
        }
    }

    fn surge(&self, sampled: Option<SystemTime>) -> Result<Option<f64>> {
        self.wake.as_ref().map_or(Ok(None), |wake| wake.surge(sampled))
    }

    /// Whether `valueIfNull` is below the last known backlog. It is not used then, since a gap in
    /// the data does not mean that the backlog is gone.
    fn would_lower_backlog(&self, found: &SeriesSet) -> bool {
        self.config.metric.is_backlog_or_age()
            && self.config.value_if_null.is_some_and(|value| value < found.last_level)
    }

    /// The error for a trigger that Monitoring has no data for. `exists` is what Pub/Sub said about
    /// the resource, if it answered in time.
    pub(super) fn no_data(&self, exists: Option<&Result<bool>>, found: &SeriesSet) -> Error {
        let noun = self.resource.kind.noun();
        let no_data = "Cloud Monitoring has no data within timeHorizon";
        let advice = if self.would_lower_backlog(found) {
            format!(
                "its last point was {}, which valueIfNull does not lower, so see Google Cloud's service health",
                found.last_level
            )
        } else {
            format!("a new or idle {noun} can have none, so set valueIfNull, or check mode")
        };
        let unknown = |why| {
            ErrorKind::Unavailable.error(format!("{no_data}, and whether the {noun} exists is unknown ({why}); check its name, or if it is right: {advice}"))
        };
        match exists {
            Some(Ok(false)) => ErrorKind::NotFound.error(format!(
                "the {noun} does not exist; create it, or correct its name or project"
            )),
            Some(Ok(true)) => {
                ErrorKind::Unavailable.error(format!("the {noun} exists, but {no_data}; {advice}"))
            }
            Some(Err(error)) if error.kind() == ErrorKind::Denied => {
                unknown("asking Pub/Sub needs roles/pubsub.viewer")
            }
            Some(Err(_)) | None => unknown("Pub/Sub did not say"),
        }
    }
}
