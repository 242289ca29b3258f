//! From a resource's series to one number.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::{Swing, distribution::Distribution};
use crate::{
    base::{ErrorKind, Result},
    source::pubsub::Metric,
};

/// The period that an aggregation of a delta metric covers, as in KEDA's built-in trigger.
pub(super) const WINDOW: Duration = Duration::from_mins(3);
/// The period that one point of a delta metric covers. A value with no aggregation covers the same.
const SAMPLE_PERIOD: Duration = Duration::from_mins(1);

/// How far behind the newest a point is kept, for a query that keeps history.
const HISTORY: Duration = Duration::from_mins(15);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Aggregation {
    Sum,
    Mean,
    Count,
    Variance,
    StdDev,
    Percentile(f64),
}

impl Aggregation {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        Some(match text.to_ascii_lowercase().as_str() {
            "sum" => Self::Sum,
            "mean" => Self::Mean,
            "count" => Self::Count,
            "variance" => Self::Variance,
            "stddev" => Self::StdDev,
            "median" => Self::Percentile(50.0),
            other => {
                let percent = other.strip_prefix("percentile")?.parse().ok();
                Self::Percentile(percent.filter(|percent| (0.0..=100.0).contains(percent))?)
            }
        })
    }
}

#[derive(PartialEq)]
pub(crate) struct Series {
    gauge: bool,
    /// Whether the newest point is within the horizon. If not, the series gives no value.
    recent: bool,
    newest: Point,
    /// The points before the newest, oldest first. Unless the query keeps history, a gauge has
    /// none, and a delta has those of the last [`WINDOW`].
    earlier: Vec<Point>,
    /// Whether it counts the messages that a subscription's filter dropped.
    pub(super) is_filtered: bool,
    pub(super) swing: Option<Swing>,
}

/// Times are seconds since the epoch.
#[derive(PartialEq)]
pub(super) struct Point {
    pub(super) start: f64,
    pub(super) end: f64,
    pub(super) sample: Sample,
}

#[derive(PartialEq)]
pub(super) enum Sample {
    Number(f64),
    Distribution(Box<Distribution>),
}

impl Series {
    /// Keeps the points that [`measure`] can need, or more with `keeps_history`. A series whose
    /// newest point is before `oldest` is not recent.
    pub(super) fn new(
        gauge: bool,
        mut points: Vec<Point>,
        oldest: f64,
        keeps_history: bool,
    ) -> Option<Self> {
        points.sort_by(|a, b| a.end.total_cmp(&b.end));
        let swing = Swing::of(&points);
        let newest = points.pop()?;
        let kept = match (keeps_history, gauge) {
            (true, _) => HISTORY,
            (false, false) => WINDOW,
            (false, true) => Duration::ZERO,
        };
        points.retain(|point| point.end > newest.end - kept.as_secs_f64());
        points.shrink_to_fit();
        let recent = newest.end >= oldest;
        Some(Self { gauge, recent, newest, earlier: points, is_filtered: false, swing })
    }

    /// Oldest first.
    pub(super) fn points(&self) -> impl Iterator<Item = &Point> {
        self.earlier.iter().chain([&self.newest])
    }

    /// The time of the newest point, if that is within the horizon.
    pub(crate) fn sampled(&self) -> Option<SystemTime> {
        let since_epoch = Duration::try_from_secs_f64(self.newest.end).ok();
        UNIX_EPOCH.checked_add(since_epoch.filter(|_| self.recent)?)
    }

    /// Whether it is a gauge whose newest point is above 0.
    pub(super) fn has_level(&self) -> bool {
        self.gauge && matches!(self.newest.sample, Sample::Number(value) if value > 0.0)
    }

    #[cfg(test)]
    pub(crate) fn of(value: f64, end: f64) -> Self {
        Self::of_points(true, [(end, value)]).unwrap()
    }

    /// Takes each point's end and value, and keeps the history.
    #[cfg(test)]
    pub(crate) fn of_points(
        gauge: bool,
        points: impl IntoIterator<Item = (f64, f64)>,
    ) -> Option<Self> {
        let length = if gauge { 0.0 } else { 60.0 };
        let point =
            |(end, value)| Point { start: end - length, end, sample: Sample::Number(value) };
        Self::new(gauge, points.into_iter().map(point).collect(), 0.0, true)
    }

    /// The samples that an aggregation takes, each with the share of it that falls after `from`.
    fn samples(&self, from: f64) -> impl Iterator<Item = (&Sample, f64)> {
        let points = self.points().skip(if self.gauge { self.earlier.len() } else { 0 });
        points.filter(move |point| self.gauge || point.end > from).map(move |point| {
            let whole = self.gauge || point.start >= from;
            (
                &point.sample,
                if whole { 1.0 } else { (point.end - from) / (point.end - point.start) },
            )
        })
    }
}

/// The total of the series' newest points, however old they are. `None` if there is no series.
pub(crate) fn last_level(series: &[Series], metric: &Metric) -> Option<f64> {
    let levels = series.iter().map(|series| series.newest.number());
    levels.reduce(|total, level| if metric.is_age() { total.max(level) } else { total + level })
}

/// Whether a part of a backlog, such as one region's, was last seen above 0 and has no recent point,
/// while another has one.
pub(super) fn has_gap(series: &[Series], metric: &Metric) -> bool {
    metric.is_backlog_or_age()
        && series.iter().any(|series| series.recent)
        && series.iter().any(|series| !series.recent && series.has_level())
}

/// Reduces a resource's series to one number. `None` if no series is recent, which means no data,
/// and not zero.
pub(crate) fn measure(
    series: &[Series],
    metric: &Metric,
    aggregation: Option<Aggregation>,
) -> Result<Option<f64>> {
    let recent = series.iter().filter(|series| series.recent);
    let Some(newest) = recent.clone().map(|series| series.newest.end).reduce(f64::max) else {
        return Ok(None);
    };
    let period = if aggregation.is_some() { WINDOW } else { SAMPLE_PERIOD };
    let from = newest - period.as_secs_f64();
    // A delta's series, such as that of one response code, just stops when it has nothing to count.
    // So one that ended before the period adds nothing to it.
    let series: Vec<_> = recent.filter(|series| series.gauge || series.newest.end > from).collect();
    let value = match aggregation {
        None => newest_total(&series, metric)?,
        Some(aggregation) => aggregate(&series, from, aggregation)
            .filter(|value| value.is_finite())
            .ok_or_else(|| {
                ErrorKind::Invalid
                    .error("the metric's points do not support this aggregation; choose another")
            })?,
    };
    Ok(Some(value))
}

fn newest_total(series: &[&Series], metric: &Metric) -> Result<f64> {
    series.iter().try_fold(0.0, |total: f64, series| match series.newest.sample {
        Sample::Number(value) if metric.is_age() => Ok(total.max(value)),
        Sample::Number(value) => Ok(total + value),
        Sample::Distribution(_) => Err(ErrorKind::Invalid.error(
            "the metric is a distribution; set aggregation, such as count, mean or percentile95",
        )),
    })
}

fn aggregate(series: &[&Series], from: f64, aggregation: Aggregation) -> Option<f64> {
    let mut numbers = Vec::new();
    let mut merged = Distribution::default();
    for series in series {
        let mut total = None;
        for (sample, share) in series.samples(from) {
            match sample {
                Sample::Number(value) => *total.get_or_insert(0.0) += value * share,
                Sample::Distribution(distribution) => merged.merge(distribution, share),
            }
        }
        numbers.extend(total);
    }
    let (count, sum, squared_deviation) = if numbers.is_empty() {
        (merged.count, merged.count * merged.mean, merged.squared_deviation)
    } else {
        let count = numbers.len() as f64;
        let sum = numbers.iter().sum::<f64>();
        (count, sum, numbers.iter().map(|value| (value - sum / count).powi(2)).sum())
    };
    // An idle topic's distribution has a count of 0. That is a true zero, and not missing data.
    let per_value = |total: f64| if count > 0.0 { total / count } else { 0.0 };
    match aggregation {
        Aggregation::Sum => Some(sum),
        Aggregation::Count => Some(count),
        Aggregation::Mean => Some(per_value(sum)),
        Aggregation::Variance => Some(per_value(squared_deviation)),
        Aggregation::StdDev => Some(per_value(squared_deviation).sqrt()),
        Aggregation::Percentile(percent) if numbers.is_empty() => merged.percentile(percent),
        Aggregation::Percentile(percent) => percentile(numbers, percent),
    }
}

/// Interpolates between the two nearest ranks.
fn percentile(mut values: Vec<f64>, percent: f64) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    let rank = values.len().checked_sub(1)? as f64 * (percent / 100.0);
    let lower = values.get(rank.floor() as usize)?;
    let upper = values.get(rank.ceil() as usize)?;
    Some(lower + (upper - lower) * rank.fract())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One point a minute, the first ending at `end`.
    fn series(gauge: bool, end: f64, values: &[f64]) -> Series {
        let points = values.iter().enumerate().map(|(age, value)| {
            let end = end - 60.0 * age as f64;
            Point {
                start: if gauge { end } else { end - 60.0 },
                end,
                sample: Sample::Number(*value),
            }
        });
        Series::new(gauge, points.collect(), 0.0, false).unwrap()
    }

    fn value(series: &[Series], mode: &str, aggregation: &str) -> f64 {
        measure(series, &Metric::parse(mode).unwrap(), Aggregation::parse(aggregation))
            .unwrap()
            .unwrap()
    }

    #[test]
    fn with_no_aggregation_counts_add_up_and_the_oldest_age_wins() {
        let regions = [series(true, 600.0, &[40.0, 1.0]), series(true, 540.0, &[2.0, 99.0])];
        assert_eq!(value(&regions, "NumUnackedMessagesByRegion", ""), 42.0);
        assert_eq!(value(&regions, "OldestUnackedMessageAgeByRegion", ""), 40.0);
    }

    #[test]
    fn every_aggregation_of_a_gauge_takes_the_newest_points() {
        let all = [2.0, 4.0, 4.0, 4.0, 5.0, 5.0, 7.0, 9.0]
            .map(|newest| series(true, 600.0, &[newest, 1e6]));
        for (aggregation, expected) in [
            ("sum", 40.0),
            ("MEAN", 5.0),
            ("count", 8.0),
            ("variance", 4.0),
            ("stddev", 2.0),
            ("median", 4.5),
            ("percentile0", 2.0),
            ("percentile75", 5.5),
            ("percentile100", 9.0),
        ] {
            assert_eq!(value(&all, "BacklogBytes", aggregation), expected, "{aggregation}");
        }
    }

    #[test]
    fn with_no_aggregation_a_delta_is_that_of_the_newest_minute() {
        for (other_ends, expected) in [(480.0, 10.0), (540.0, 10.0), (570.0, 510.0), (600.0, 510.0)]
        {
            let all = [series(false, 600.0, &[10.0]), series(false, other_ends, &[500.0])];
            assert_eq!(value(&all, "PullRequestCount", ""), expected, "{other_ends}");
        }
    }

    #[test]
    fn a_delta_covers_three_minutes_up_to_the_newest_point_of_any_series() {
        let all = [
            series(false, 600.0, &[1.0, 2.0, 3.0, 1e6]),
            series(false, 510.0, &[10.0, 100.0, 1e6]), // half of the second point is inside
            series(false, 420.0, &[1e6]),
        ];
        assert_eq!(value(&all, "PullRequestCount", "sum"), 66.0);
        assert_eq!(value(&all, "PullRequestCount", "count"), 2.0);
    }
}
