//! The value of a trigger with `replicaRate`. It gathers what `rule.rs` needs from two of Monitoring's
//! metrics: the backlog, and the acknowledgements.

mod rule;
#[cfg(test)]
mod tests;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use self::rule::{Capacity, FlowMinute};
use super::{
    monitoring::{BatchPlanner, SeriesSet},
    time::MINUTE,
};
use crate::{base::Reading, poller::Handle, source::Answer};

/// How late Google shows a point of `ack_message_count`.
///
/// <https://cloud.google.com/monitoring/api/metrics_gcp_p_z#gcp-pubsub>
const ACK_DELAY: Duration = Duration::from_secs(181);

pub(super) struct FlowSizing {
    /// The trigger's target.
    pub(super) replica_rate: f64,
    pub(super) acks: Arc<Handle<BatchPlanner>>,
}

/// What goes into a flow's value, beside the newest backlog.
pub(super) struct FlowInputs<'a> {
    /// `None` without `wakeCount`.
    pub(super) surge: Option<f64>,
    pub(super) backlogs: &'a SeriesSet,
    pub(super) acks: Reading<Arc<SeriesSet>>,
}

impl FlowSizing {
    /// Turns the answer for a backlog into one for a rate.
    pub(super) fn apply(
        &self,
        answer: &mut Answer,
        inputs: &FlowInputs<'_>,
        activation: f64,
        now: SystemTime,
    ) {
        let FlowInputs { surge, backlogs, acks } = inputs;
        let backlog = answer.reading.value;
        // Find the newest minute whose acknowledgements are complete. The delay counts from the
        // time of the read, and not from now, since the reply could not hold anything later.
        let shown_until = backlogs.google_time(now - acks.read_at.elapsed()) - ACK_DELAY;
        let end = backlogs.newest_point_until(shown_until).unwrap_or(shown_until);
        let levels = backlogs.level_at(end).zip(backlogs.level_at(end - MINUTE));
        let minute = FlowMinute {
            acknowledged: acks.value.delta_until(end),
            growth: levels.map_or(0.0, |(after, before)| after - before),
        };
        let capacity = Capacity::of(minute, backlog, surge.unwrap_or(0.0));

        answer.reading.value = capacity.value();
        answer.active = backlog > activation || (activation == 0.0 && capacity.arrivals > 0.0);
        let own = [
            ("arrivals", capacity.arrivals),
            ("arrivalReplicas", capacity.for_arrivals / self.replica_rate),
            ("backlogReplicas", capacity.for_backlog / self.replica_rate),
        ];
        let given = answer.parts.iter().map(|part| (part.name.clone(), part.value));
        answer.parts = given.chain(own.map(|(name, value)| (name.into(), Some(value)))).collect();
    }
}
