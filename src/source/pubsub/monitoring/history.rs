//! What a resource's earlier points show. Only a query that `keeps_history` has them.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::{
    SeriesSet,
    aggregate::{Point, Sample, Series},
};

/// A point counts for any time within this many seconds of it. Points are a minute apart, and those
/// of two series need not have the same times.
const NEAR: f64 = 30.0;
/// Points less than this many seconds apart belong to one minute. It is under 60 because their
/// times are not exact.
const SAME_MINUTE: f64 = 59.0;

/// The least and the most that a gauge showed, if it went from one to the other and back.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Swing {
    pub(crate) low: f32,
    pub(crate) high: f32,
}

impl SeriesSet {
    /// A gauge's total at `time`. `None` if it has no point that old.
    pub(crate) fn level_at(&self, time: SystemTime) -> Option<f64> {
        let points = self.recent().filter_map(|series| series.point_until(seconds(time) + NEAR));
        points.map(Point::number).reduce(|total, level| total + level)
    }

    /// The time of the newest point that is no later than `time`.
    pub(crate) fn newest_point_until(&self, time: SystemTime) -> Option<SystemTime> {
        let points = self.recent().filter_map(|series| series.point_until(seconds(time)));
        let end = points.map(|point| point.end).reduce(f64::max)?;
        UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(end).ok()?)
    }

    /// A delta's total in the minute that ends at `time`, without the messages that a subscription's
    /// filter dropped. A delta has no point when it has nothing to count.
    pub(crate) fn delta_until(&self, time: SystemTime) -> f64 {
        let time = seconds(time);
        let minute = |series: &Series| {
            let end = series.point_until(time + NEAR)?.end;
            let points = series.points().filter(|it| end - SAME_MINUTE < it.end && it.end <= end);
            (end > time - SAME_MINUTE).then(|| points.map(Point::number).sum::<f64>())
        };
        self.series.iter().filter(|series| !series.is_filtered).filter_map(minute).sum()
    }

    /// The swing of the series that swung highest. This needs no `keeps_history`, since it is found
    /// before the earlier points are dropped.
    pub(crate) fn swing(&self) -> Option<Swing> {
        self.recent().filter_map(|series| series.swing).max_by(|a, b| a.high.total_cmp(&b.high))
    }

    fn recent(&self) -> impl Iterator<Item = &Series> {
        self.series.iter().filter(|series| series.sampled().is_some())
    }
}

impl Series {
    fn point_until(&self, time: f64) -> Option<&Point> {
        self.points().take_while(|point| point.end <= time).last()
    }
}

impl Point {
    pub(super) fn number(&self) -> f64 {
        match &self.sample {
            Sample::Number(value) => *value,
            Sample::Distribution(distribution) => distribution.count,
        }
    }
}

impl Swing {
    /// Finds a swing in `points`, which are in order. A level below a tenth of the highest counts
    /// as low, and one from half of it as high.
    pub(super) fn of(points: &[Point]) -> Option<Self> {
        let levels = || points.iter().map(Point::number);
        let low = levels().reduce(f64::min)?;
        let high = levels().reduce(f64::max)?;
        let at_an_end = levels().filter(|level| *level < high / 10.0 || *level >= high / 2.0);
        let mut are_high: Vec<_> = at_an_end.map(|level| level >= high / 2.0).collect();
        are_high.dedup();
        (are_high.len() > 2).then_some(Self { low: low as f32, high: high as f32 })
    }
}

fn seconds(time: SystemTime) -> f64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}
