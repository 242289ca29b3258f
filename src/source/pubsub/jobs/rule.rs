//! How many messages wait now, from Monitoring's old point and what has happened since.
//!
//! KEDA starts Jobs for the value, less those still running. A point is minutes old, so without this
//! each finished Job would be started again at every poll.
//!
//! <https://github.com/kedacore/keda/issues/5613>

use std::ops::RangeBounds;

use crate::source::pubsub::{time::Second, wake::Counted};

const MINUTE: Second = 60;
/// How far the cluster's clock may be behind the one that stamps messages.
const CLOCK_SLACK: Second = 5;

/// Monitoring's newest point, and the two before it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Points {
    pub(super) sampled: Second,
    pub(super) backlog: f64,
    /// The backlog one and two minutes earlier, if there are such points.
    pub(super) earlier: Option<[f64; 2]>,
}

/// When Jobs took messages out of the backlog.
pub(super) struct Completions {
    pub(super) jobs: Vec<Completion>,
    pub(super) messages_per_job: f64,
}

#[derive(Clone, Copy)]
pub(super) struct Completion {
    pub(super) at: Second,
    /// When the Job began to run, if that is known.
    pub(super) began: Option<Second>,
}

/// The messages to subtract from Monitoring's backlog, and to add to it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Correction {
    pub(super) finished: f64,
    pub(super) added: f64,
    /// Whether `added` was counted, or else estimated.
    pub(super) is_counted: bool,
}

impl Correction {
    pub(super) fn of(
        points: Points,
        completions: &Completions,
        counted: Option<&Counted>,
        now: Second,
    ) -> Self {
        let estimate = Self::estimated(points, completions, now);
        let Some(counted) = counted else { return estimate };
        let count = Self::counted(points, completions, &counted.published);
        // An incomplete count may be too low, which would keep messages waiting. So it is used only
        // if it is at least the estimate.
        if counted.is_complete || count.change() >= estimate.change() { count } else { estimate }
    }

    /// The net change to the backlog, which never takes it below 0.
    pub(super) fn change(self) -> f64 {
        self.added - self.finished
    }

    /// The correction from counted messages. It replays publishes and Jobs in order, and each Job
    /// takes only messages that were waiting for it. So a Job that found nothing, or fewer than
    /// `messages_per_job`, does not cancel a message that was published later.
    fn counted(points: Points, completions: &Completions, published: &[(Second, u64)]) -> Self {
        let added = published.iter().map(|(_, count)| count).sum::<u64>() as f64;
        let mut to_come = published.iter().peekable();
        let mut waiting = points.backlog;
        let mut finished = 0.0;
        for time in completions.last_receives(points.sampled) {
            while let Some((_, count)) = to_come.next_if(|(second, _)| *second <= time) {
                waiting += *count as f64;
            }
            let taken = completions.messages_per_job.min(waiting);
            waiting -= taken;
            finished += taken;
        }
        Self { finished, added, is_counted: true }
    }

    /// The correction without a count, from the recent rate of arrivals. It adds no more messages
    /// than Jobs have taken. Needless Jobs look like arrivals here, and without that cap they would
    /// start more needless Jobs for ever.
    fn estimated(points: Points, completions: &Completions, now: Second) -> Self {
        let Points { sampled, backlog, earlier } = points;
        let arrivals = |end: Second, growth: f64| {
            (growth + completions.taken(end.saturating_sub(MINUTE)..end)).max(0.0)
        };
        // Use the lower rate of the last two minutes, so that one burst is not taken for a steady
        // flow.
        let per_minute = earlier.map_or(0.0, |[previous, first]| {
            let minute_before = sampled.saturating_sub(MINUTE);
            arrivals(sampled, backlog - previous).min(arrivals(minute_before, previous - first))
        });
        let minutes = now.saturating_sub(sampled) as f64 / MINUTE as f64;
        let taken = completions.taken(sampled..);
        // Round up to whole messages, as KEDA would.
        let added = (per_minute * minutes).ceil().min(taken);
        Self { finished: taken.min(backlog + added), added, is_counted: false }
    }
}

/// The target that makes KEDA run as many Jobs as it would for Monitoring's `backlog`, but none
/// beyond those that the `value` has messages for. `None` if that is the trigger's own.
///
/// KEDA runs a Job for each `target` of the value. Were the value alone lowered, ever fewer Jobs would
/// work on a burst, and it would drain more slowly than under the built-in trigger.
pub(super) fn lowered_target(
    target: f64,
    messages_per_job: f64,
    backlog: f64,
    value: f64,
) -> Option<f64> {
    // KEDA keeps only three decimals of a target. Round it up, since a target that was rounded down
    // could start one Job too many.
    // https://github.com/kedacore/keda/blob/v2.20.2/pkg/scalers/scaler.go#L158-L163
    let in_proportion = ((target * value / backlog * 1e3).ceil() + 0.5) / 1e3;
    let lowered = in_proportion.max(messages_per_job);
    (value > 0.0 && value < backlog && lowered < target).then_some(lowered)
}

impl Completions {
    /// How many messages the Jobs that completed in `period` have taken.
    fn taken(&self, period: impl RangeBounds<Second>) -> f64 {
        let jobs = self.jobs.iter().filter(|job| period.contains(&job.at)).count();
        jobs as f64 * self.messages_per_job
    }

    /// For each Job that completed since `time`, the latest time at which it can have received a
    /// message, in order. A Job that takes one message receives it as it begins.
    fn last_receives(&self, time: Second) -> Vec<Second> {
        let last_receive = |job: &Completion| match job.began {
            Some(began) if self.messages_per_job <= 1.0 => job.at.min(began + CLOCK_SLACK),
            _ => job.at,
        };
        let mut times: Vec<_> =
            self.jobs.iter().filter(|job| job.at >= time).map(last_receive).collect();
        times.sort_unstable();
        times
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLED: Second = 1000;

    /// The value two minutes after the point, whose backlogs are newest first.
    fn value(backlogs: [f64; 3], per_job: f64, times: &[Second], counted: Option<&Counted>) -> f64 {
        let [backlog, earlier @ ..] = backlogs;
        let points = Points { sampled: SAMPLED, backlog, earlier: Some(earlier) };
        let job = |at: &Second| Completion { at: *at, began: Some(at - 30) };
        let completions =
            Completions { jobs: times.iter().map(job).collect(), messages_per_job: per_job };
        backlog + Correction::of(points, &completions, counted, SAMPLED + 120).change()
    }

    fn count(published: &[(Second, u64)], is_complete: bool) -> Counted {
        Counted { published: published.into(), is_complete }
    }

    #[test]
    fn only_jobs_that_ended_since_the_point_are_subtracted() {
        assert_eq!(value([20.0, 0.0, 0.0], 1.0, &[999, 1000, 1050], None), 18.0);
        assert_eq!(value([20.0, 0.0, 0.0], 5.0, &[999, 1000, 1050], None), 10.0);
        assert_eq!(value([1.0, 0.0, 0.0], 1.0, &[1010, 1020, 1030], None), 0.0);
    }

    #[test]
    fn the_estimate_is_the_lesser_minutes_growth_plus_what_jobs_took() {
        // The two minutes before the point brought 5 and 3, and Jobs have taken 8 since.
        let times = [[900].as_slice(), &[950, 960], &[1010; 8]].concat();
        assert_eq!(value([10.0, 9.0, 5.0], 1.0, &times, None), 10.0 - 8.0 + 2.0 * 3.0);
    }

    #[test]
    fn the_estimate_never_passes_monitorings_backlog() {
        assert_eq!(value([300.0, 200.0, 100.0], 1.0, &[1010], None), 300.0);
    }

    #[test]
    fn counted_messages_take_the_place_of_the_estimate() {
        let counted = count(&[(1001, 4), (1100, 3)], true);
        assert_eq!(value([300.0, 200.0, 100.0], 1.0, &[1010, 1020], Some(&counted)), 305.0);
    }

    #[test]
    fn a_job_hides_no_message_that_came_after_it() {
        let counted = count(&[(1001, 1), (1100, 3)], true);
        assert_eq!(value([0.0; 3], 10.0, &[1040], Some(&counted)), 3.0);
        assert_eq!(value([0.0; 3], 1.0, &[1040, 1041, 1042], Some(&counted)), 3.0);
        // The second Job began before the last messages, so the first had found nothing.
        assert_eq!(value([0.0; 3], 1.0, &[1040, 1110], Some(&counted)), 3.0);
    }

    #[test]
    fn a_lowered_target_keeps_the_jobs_of_the_backlog_while_there_are_messages_for_them() {
        for (value, jobs) in
            [(500.0, 100.0), (333.0, 100.0), (100.0, 100.0), (7.0, 7.0), (600.0, 120.0)]
        {
            let target = lowered_target(5.0, 1.0, 500.0, value).unwrap_or(5.0);
            let in_keda = (target * 1e3).trunc() / 1e3;
            assert_eq!((value / in_keda).ceil(), jobs, "{value}");
        }
        assert_eq!(lowered_target(5.0, 5.0, 500.0, 100.0), None);
    }

    #[test]
    fn a_part_of_the_count_gives_no_less_than_the_estimate() {
        let (flow, times) = ([30.0, 20.0, 10.0], [1010; 15]);
        assert_eq!(value(flow, 1.0, &times, Some(&count(&[(1100, 2)], false))), 30.0);
        assert_eq!(value(flow, 1.0, &times, Some(&count(&[(1100, 50)], false))), 65.0);
    }
}
