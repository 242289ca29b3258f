//! The value of a ScaledJob's trigger. It gathers what `rule.rs` needs: Monitoring's points, the
//! Jobs' times, and the wake subscription's count.

mod rule;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod world;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::future::OptionFuture;
use tokio::time::{Instant, timeout_at};

use self::rule::{Completion, Completions, Correction, Points, lowered_target};
use super::{
    config::JobConfig,
    monitoring::SeriesSet,
    time::{MINUTE, second},
    wake::{PolledWake, Wake},
};
use crate::{
    base::timeouts,
    keda::JobTimes,
    source::{Adjustment, Answer, JobHistory, Method},
};

/// How late Monitoring shows a message.
const LONGEST_DELAY: Duration = Duration::from_mins(4);

pub(super) struct JobSizing {
    config: JobConfig,
    history: Arc<dyn JobHistory>,
    wake: Option<PolledWake>,
}

impl JobSizing {
    pub(super) fn new(config: JobConfig, history: Arc<dyn JobHistory>, wake: Option<Wake>) -> Self {
        // Listening ends after two missed polls. KEDA's polls may then have moved to another
        // replica of the scaler, which must get all the messages.
        let lease = config.scaling.polling_interval * 2 + timeouts::LONGEST_CALL;
        Self { config, history, wake: wake.map(|wake| PolledWake::new(wake, lease)) }
    }

    pub(super) fn wake(&self) -> Option<&Wake> {
        self.wake.as_ref().map(PolledWake::wake)
    }

    /// Whether messages have been counted that Monitoring may not show yet.
    pub(super) fn has_new_messages(&self, now: SystemTime) -> bool {
        let count = self.wake().and_then(|wake| wake.published_since(now - LONGEST_DELAY));
        count.is_some_and(|count| !count.published.is_empty())
    }

    /// Keeps the watch of Jobs and the wake subscription's listener running. The wait for the Jobs
    /// may take all of the call's time, since a value without them would start each finished Job
    /// again.
    pub(super) async fn prepare(&self, method: Method, verify_by: Instant, deadline: Instant) {
        let verify = OptionFuture::from(self.wake().map(|wake| wake.verify_by(verify_by)));
        let follow = async { timeout_at(deadline, self.history.follow()).await.ok() };
        tokio::join!(follow, verify);
        if let Some(wake) = &self.wake
            && method != Method::Check
            && self.history.is_available()
        {
            wake.keep_listening();
        }
    }

    /// Brings an answer up to date. It comes in with Monitoring's backlog from `found`, which is
    /// minutes old, and leaves with the backlog as of `now`.
    pub(super) fn apply(
        &self,
        answer: &mut Answer,
        found: &SeriesSet,
        activation: f64,
        now: SystemTime,
    ) {
        let backlog = answer.reading.value;
        let runs = match self.history.runs() {
            Ok(runs) => runs,
            Err(error) => {
                let text = format!("finished Jobs are not subtracted: {error}");
                answer.adjustment = Some(Adjustment::warning("JobsUnknown", text));
                return;
            }
        };
        // If there is no point, the backlog is taken to be from as long ago as Monitoring can be
        // late.
        let sampled = found.sampled().unwrap_or(found.google_time(now) - LONGEST_DELAY);
        let earlier = found.level_at(sampled - MINUTE).zip(found.level_at(sampled - 2 * MINUTE));
        let earlier = earlier.map(Into::into);
        let points = Points { sampled: second(sampled), backlog, earlier };

        let on_googles_clock = |time| second(found.google_time(time));
        let jobs = runs.iter().filter_map(|run| {
            let at = on_googles_clock(self.dequeued_at(run)?);
            Some(Completion { at, began: run.began.map(on_googles_clock) })
        });
        let completions =
            Completions { jobs: jobs.collect(), messages_per_job: self.config.messages_per_job };

        let count = self.wake().and_then(|wake| wake.published_since(sampled));
        let correction =
            Correction::of(points, &completions, count.as_ref(), on_googles_clock(now));
        let most = backlog + self.wake().map_or(0.0, |wake| wake.limit() as f64);
        let added = if correction.is_counted { "published" } else { "estimated" };
        let parts = [
            ("monitoring", found.sampled().map(|_| backlog)),
            ("finished", Some(correction.finished)),
            (added, Some(correction.added)),
        ];
        answer.parts = parts.into_iter().collect();
        answer.reading.value = (backlog + correction.change()).clamp(0.0, most);
        answer.active = answer.reading.value > activation;
        if let Some(Err(error)) = self.wake().map(Wake::require_counting) {
            let text = format!("new messages may wait for Cloud Monitoring: {error}");
            answer.adjustment = Some(Adjustment::warning("NotCounting", text));
        }
    }

    /// Whether the target is more than one Job's messages, so that [`Self::target`] can be lower.
    pub(super) fn can_lower_target(&self) -> bool {
        self.config.target > self.config.messages_per_job
    }

    /// The target for an answer that has been through [`Self::apply`], if it is not the trigger's own.
    pub(super) fn target(&self, answer: &Answer) -> Option<f64> {
        let JobConfig { target, messages_per_job, .. } = self.config;
        lowered_target(
            target,
            messages_per_job,
            answer.parts.get("monitoring")?,
            answer.reading.value,
        )
    }

    /// The time from which KEDA should no longer start a Job for this Job's messages. That is
    /// usually its success. Under the strategy `accurate` it is its start, because such Jobs
    /// acknowledge as they begin, and KEDA does not subtract running ones.
    fn dequeued_at(&self, run: &JobTimes) -> Option<SystemTime> {
        if self.config.scaling.is_accurate { run.began } else { run.succeeded }
    }
}
