//! Sizes from Cloud Monitoring's `timeSeries.list`. It is asked for raw points: aligned ones are
//! stamped with the request's time, which hides how old the data is.
//!
//! <https://cloud.google.com/monitoring/api/ref_v3/rest/v3/projects.timeSeries/list>

mod aggregate;
mod clock;
mod distribution;
mod history;
mod planner;
mod request;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, SystemTime},
};

use google_cloud_api::model::metric_descriptor::MetricKind;
use google_cloud_monitoring_v3::model::{self, ListTimeSeriesResponse, typed_value};
use google_cloud_wkt::Timestamp;

pub(crate) use self::{
    aggregate::{Aggregation, Series, measure},
    clock::ClockSkew,
    history::Swing,
    planner::BatchPlanner,
};

use self::aggregate::{Point, Sample, WINDOW, has_gap, last_level};
use super::{Metric, PubSubClient, ResourceKind, time::timestamp};
use crate::{
    base::{ErrorKind, Fingerprint, Quality, Result},
    poller::{GroupKey, Handle, Poller},
};

/// The shortest time-out that Google advises for this API.
const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_PAGES: usize = 200;

/// What the names of one batch have in common.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Query {
    pub(crate) project: Arc<str>,
    pub(crate) kind: ResourceKind,
    pub(crate) metric: Metric,
    /// How old a series' newest point may be.
    pub(crate) horizon: Duration,
    /// Whether the points before the newest are kept. Most triggers have no use for them.
    pub(crate) keeps_history: bool,
}

/// The series of one subscription or topic. If there are none, Monitoring has no data for it.
#[derive(Default, PartialEq)]
pub(crate) struct SeriesSet {
    pub(crate) series: Vec<Series>,
    /// Whether some series may be missing, because a region was unreachable or its series has
    /// stopped.
    pub(crate) is_partial: bool,
    pub(crate) clock_skew: Option<ClockSkew>,
    /// The last points that this process has seen for the name, added up, or 0. A query reaches only
    /// minutes past the horizon, so the planner carries this over from earlier replies.
    pub(crate) last_level: f64,
}

impl SeriesSet {
    /// The time of the newest point within the horizon.
    pub(crate) fn sampled(&self) -> Option<SystemTime> {
        self.series.iter().filter_map(Series::sampled).max()
    }

    /// What Google's clock shows when ours shows `time`.
    pub(crate) fn google_time(&self, time: SystemTime) -> SystemTime {
        self.clock_skew.map_or(time, |skew| skew.correct(time))
    }

    /// The value's age by Google's clock. That is the age of the oldest gauge above 0 that is part
    /// of it, or else that of the newest point.
    pub(crate) fn sample_age(&self, now: SystemTime) -> Option<Duration> {
        let now = self.google_time(now);
        let levels = self.series.iter().filter(|series| series.has_level());
        let sampled = levels.filter_map(Series::sampled).min().or_else(|| self.sampled())?;
        Some(now.duration_since(sampled).unwrap_or_default())
    }

    pub(crate) fn measure(
        &self,
        metric: &Metric,
        aggregation: Option<Aggregation>,
    ) -> (f64, Quality) {
        let partial = "Cloud Monitoring gave a partial reply, so the value could be too low; if it lasts, see Google Cloud's service health";
        let size = measure(&self.series, metric, aggregation).ok().flatten().unwrap_or(0.0);
        match self.is_partial {
            true => (size, Quality::lower_bound(ErrorKind::Unavailable.error(partial))),
            false => (size, Quality::Exact),
        }
    }
}

/// One outcome for each name, in the order of the request.
pub(crate) type BatchReply = Vec<Result<SeriesSet>>;

/// Cloud Monitoring under one credential. It is a trait so that tests can answer on a paused clock.
#[async_trait::async_trait]
pub(crate) trait Monitoring: Send + Sync {
    async fn list_series(&self, query: &Query, ids: &[Arc<str>]) -> Result<BatchReply>;
}

/// Monitoring under one credential, and the readings that all its triggers share.
pub(crate) struct SeriesReader<'a> {
    pub(crate) poller: &'a Poller<BatchPlanner>,
    pub(crate) credential: Fingerprint,
    pub(crate) client: Arc<dyn Monitoring>,
}

impl SeriesReader<'_> {
    pub(crate) fn open(
        &self,
        query: Query,
        id: Arc<str>,
        aggregation: Option<Aggregation>,
    ) -> Arc<Handle<BatchPlanner>> {
        let endpoint = query.project.clone();
        let metric = query.metric.clone();
        let key = GroupKey { endpoint, credential: self.credential, scope: query.clone() };
        let group = self.poller.group(key, |_| BatchPlanner::new(self.client.clone(), query));
        Handle::open(group, id, move |found| found.measure(&metric, aggregation))
    }
}

impl Query {
    /// The filter names the project too. The one in the URL is a metrics scope, which can hold
    /// other projects' series.
    fn filter(&self, ids: &[Arc<str>]) -> String {
        let noun = self.kind.noun();
        let metric = self.metric.as_str();
        format!(
            "metric.type = \"pubsub.googleapis.com/{noun}/{metric}\" AND resource.type = \"pubsub_{noun}\" \
             AND resource.labels.project_id = \"{}\" AND resource.labels.{noun}_id = one_of(\"{}\")",
            self.project,
            ids.join("\",\"")
        )
    }
}

#[async_trait::async_trait]
impl Monitoring for PubSubClient {
    async fn list_series(&self, query: &Query, ids: &[Arc<str>]) -> Result<BatchReply> {
        let now = SystemTime::now();
        let oldest = now - query.horizon;
        let url = self.series_url(query, ids, oldest - WINDOW..now)?;

        let mut pages = SeriesPages::default();
        let mut token = String::new();
        let mut is_partial = false;
        for _ in 0..MAX_PAGES {
            let (mut page, clock_skew) = self.series_page(&url, &token).await?;
            token = std::mem::take(&mut page.next_page_token);
            is_partial |= pages.add(query, page);
            if token.is_empty() {
                // A clock that is behind would let points from beyond the horizon pass for recent.
                let oldest = clock_skew.map_or(oldest, |skew| skew.correct(oldest).max(oldest));
                let series = ids.iter().map(|id| pages.take(query, id, seconds(timestamp(oldest))));
                return Ok(series
                    .map(|series| {
                        let series = series?;
                        let is_partial = is_partial || has_gap(&series, &query.metric);
                        Ok(SeriesSet { series, is_partial, clock_skew, last_level: 0.0 })
                    })
                    .collect());
            }
        }
        Err(ErrorKind::Limit.error(format!(
            "Cloud Monitoring's reply is over the limit of {MAX_PAGES} pages; shorten timeHorizon"
        )))
    }
}

/// Collects a reply's pages into series, by resource and by metric labels. One series can span
/// pages.
#[derive(Default)]
struct SeriesPages(HashMap<String, BTreeMap<BTreeMap<String, String>, model::TimeSeries>>);

impl SeriesPages {
    /// Adds a page, and returns whether it says that it may be incomplete.
    fn add(&mut self, query: &Query, mut page: ListTimeSeriesResponse) -> bool {
        let all = std::mem::take(&mut page.time_series);
        // The SDK's type has no field for `unreachable`, but it keeps unknown fields and writes
        // them back when it is serialized.
        let rest = serde_json::to_value(&page).unwrap_or_default();
        let unreachable = rest["unreachable"].as_array().is_some_and(|regions| !regions.is_empty());

        let id_label = format!("{}_id", query.kind.noun());
        for mut series in all {
            let mut resource = series.resource.take().unwrap_or_default().labels;
            let in_project =
                resource.get("project_id").is_some_and(|project| **project == *query.project);
            let Some(id) = resource.remove(&id_label).filter(|_| in_project) else {
                continue;
            };
            let labels = series.metric.take().unwrap_or_default().labels.into_iter().collect();
            let points = std::mem::take(&mut series.points);
            self.0.entry(id).or_default().entry(labels).or_insert(series).points.extend(points);
        }
        unreachable || !page.execution_errors.is_empty()
    }

    fn take(&mut self, query: &Query, id: &str, oldest: f64) -> Result<Vec<Series>> {
        let mut all = Vec::new();
        for (labels, series) in self.0.remove(id).unwrap_or_default() {
            let points = series.points.into_iter().map(point).collect::<Option<Vec<_>>>();
            let (Some(points), MetricKind::Gauge | MetricKind::Delta) =
                (points, &series.metric_kind)
            else {
                return Err(ErrorKind::Invalid.error("the metric is not a gauge or delta of numbers or distributions; choose another mode"));
            };
            let is_gauge = series.metric_kind == MetricKind::Gauge;
            if let Some(mut series) = Series::new(is_gauge, points, oldest, query.keeps_history) {
                series.is_filtered = labels.get("delivery_type").is_some_and(|it| it == "filter");
                all.push(series);
            }
        }
        Ok(all)
    }
}

fn point(point: model::Point) -> Option<Point> {
    let interval = point.interval?;
    let end = seconds(interval.end_time?);
    let sample = match point.value?.value? {
        typed_value::Value::BoolValue(value) => Sample::Number(u8::from(value).into()),
        typed_value::Value::Int64Value(value) => Sample::Number(value as f64),
        typed_value::Value::DoubleValue(value) if value.is_finite() => Sample::Number(value),
        typed_value::Value::DistributionValue(value) => {
            Sample::Distribution(Box::new((*value).into()))
        }
        _ => return None,
    };
    Some(Point { start: interval.start_time.map_or(end, seconds), end, sample })
}

fn seconds(time: Timestamp) -> f64 {
    time.seconds() as f64 + f64::from(time.nanos()) / 1e9
}
