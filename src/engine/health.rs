//! One trigger's last answer and present faults.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::{
    base::{Error, ErrorKind, Incomplete, Quality, Result},
    source::{Adjustment, Answer},
};

#[derive(Clone, Default)]
pub(super) struct Health {
    /// The last answer, which stays while the trigger fails.
    pub(super) last: Option<Answer>,
    /// Why there is no answer now. Boxed, because most triggers have one.
    failure: Option<Box<Error>>,
    /// When a call last got a failure or a stale value. `None` once that fault has ended.
    call_fault_at: Option<Instant>,
    /// The cause and the fix, while the trigger's HPA lacks its metric and so ignores it.
    pub(super) missing_metric: Option<Box<str>>,
}

/// The variants sort worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum HealthState {
    Failing,
    Stale,
    Ok,
}

impl HealthState {
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Failing => "failing",
            Self::Stale => "stale",
            Self::Ok => "ok",
        }
    }
}

/// The parts of a trigger's health that are compared to find a change.
pub(super) struct HealthSummary {
    pub(super) read: ReadState,
    /// This and the adjustment come from the last answer, so they stay while the trigger fails.
    pub(super) active: Option<bool>,
    pub(super) adjustment: Option<Arc<Adjustment>>,
    pub(super) lacks_metric: bool,
}

impl HealthSummary {
    /// Whether the trigger has had neither an answer nor a failure.
    pub(super) fn has_no_outcome(&self) -> bool {
        self.active.is_none() && self.read == ReadState::Healthy
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ReadState {
    Healthy,
    LowerBound,
    Stale,
    /// Holds the failure's kind only if the failure is permanent. During an outage the kinds
    /// alternate, and that should not count as a change.
    Failing(Option<ErrorKind>),
}

impl Health {
    pub(super) fn state(&self) -> HealthState {
        match self.read_state() {
            _ if self.missing_metric.is_some() => HealthState::Failing,
            ReadState::Failing(_) => HealthState::Failing,
            ReadState::Stale => HealthState::Stale,
            ReadState::LowerBound | ReadState::Healthy => HealthState::Ok,
        }
    }

    /// Whether the trigger answers, and with a lower bound.
    pub(super) fn is_lower_bound(&self) -> bool {
        self.quality().is_some_and(Quality::is_lower_bound)
    }

    /// Why the trigger is stale or failing.
    pub(super) fn error(&self) -> Option<String> {
        let read = self.read_fault().map(|error| error.to_string());
        let faults = read.into_iter().chain(self.missing_metric.as_deref().map(String::from));
        faults.reduce(|read, missing| format!("{read}. Also, {missing}"))
    }

    pub(super) fn is_refused(&self) -> bool {
        self.read_fault().is_some_and(|error| error.kind() == ErrorKind::Denied)
    }

    /// The answer that the trigger gives now. `None` while it gives none.
    pub(super) fn answer(&self) -> Option<&Answer> {
        self.last.as_ref().filter(|_| self.failure.is_none())
    }

    pub(super) fn adjustment(&self) -> Option<&Arc<Adjustment>> {
        self.answer()?.adjustment.as_ref()
    }

    /// Why there is no answer, or no exact one.
    pub(super) fn read_error(&self) -> Option<Error> {
        self.failure.as_deref().cloned().or_else(|| self.quality()?.reason())
    }

    pub(super) fn summary(&self) -> HealthSummary {
        HealthSummary {
            read: self.read_state(),
            active: self.last.as_ref().map(|last| last.active),
            adjustment: self.last.as_ref().and_then(|last| last.adjustment.clone()),
            lacks_metric: self.missing_metric.is_some(),
        }
    }

    pub(super) fn record_call(&mut self, outcome: &Result<Answer>) {
        self.set(outcome);
        self.call_fault_at = self.read_fault().map(|_| Instant::now());
    }

    /// Records a background read. A reading from before a failed call does not end that call's
    /// fault, since a call can fail with no read having failed, as when the cloud hangs.
    pub(super) fn record_reading(&mut self, outcome: &Result<Answer>) {
        let predates_fault = outcome.as_ref().is_ok_and(|Answer { reading, .. }| {
            !reading.quality.is_stale() && self.call_fault_at.is_some_and(|at| reading.read_at < at)
        });
        if !predates_fault {
            self.set(outcome);
            self.call_fault_at = None;
        }
    }

    fn set(&mut self, outcome: &Result<Answer>) {
        match outcome {
            Ok(answer) => {
                self.last = Some(answer.clone());
                self.failure = None;
            }
            Err(error) => self.failure = Some(Box::new(error.clone())),
        }
    }

    fn quality(&self) -> Option<&Quality> {
        Some(&self.answer()?.reading.quality)
    }

    fn read_fault(&self) -> Option<Error> {
        match &self.failure {
            Some(error) => Some((**error).clone()),
            None => self.quality().filter(|quality| quality.is_stale())?.reason(),
        }
    }

    fn read_state(&self) -> ReadState {
        match (&self.failure, self.quality()) {
            (Some(error), _) => ReadState::Failing((!error.is_transient()).then(|| error.kind())),
            (None, Some(Quality::Stale { .. })) => ReadState::Stale,
            (None, Some(Quality::LowerBound(Incomplete::Failed(_)))) => ReadState::LowerBound,
            // An unconfirmed lower bound counts as healthy. It is routine for a regex's first
            // listing, and not worth a line in the log.
            (None, _) => ReadState::Healthy,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::base::Reading;

    #[tokio::test(start_paused = true)]
    async fn only_a_reading_newer_than_a_calls_fault_ends_it() {
        let read = |seconds_ago| {
            let read_at = Instant::now() - Duration::from_secs(seconds_ago);
            Ok(Answer::new(Reading::exact(4.0, read_at), true))
        };
        let mut health = Health::default();
        health.record_call(&read(0));
        health.record_call(&Err(ErrorKind::Unavailable.error("the cloud hangs")));
        tokio::time::advance(Duration::from_secs(5)).await;
        assert_eq!(health.last.as_ref().unwrap().reading.value, 4.0);
        for (age, expected) in [(9, HealthState::Failing), (1, HealthState::Ok)] {
            health.record_reading(&read(age));
            assert_eq!(health.state(), expected);
        }
    }
}
