//! One trigger's last value and present faults.

use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use tracing::{info, warn};

use super::{Answer, ObjectName};
use crate::{
    base::{Error, ErrorKind, Result},
    source::ValueParts,
};

#[derive(Default)]
pub(super) struct Health {
    /// It stays while the trigger fails.
    pub(super) last: Option<LastValue>,
    /// Boxed, because most triggers have none.
    fault: Option<Box<ReadFault>>,
    /// Why KEDA ignores the trigger, and the cure, while its HPA lacks its metric.
    pub(super) missing_metric: Option<Box<str>>,
}

#[derive(Clone, Copy)]
pub(super) struct LastValue {
    pub(super) value: f64,
    pub(super) active: bool,
    pub(super) read_at: Instant,
    pub(super) parts: Option<ValueParts>,
}

struct ReadFault {
    error: Error,
    /// Whether the last value still answers in its place.
    is_stale: bool,
    /// When a call met it, if it was no background read that did.
    called_at: Option<Instant>,
}

/// Worst first.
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

impl Health {
    pub(super) fn state(&self) -> HealthState {
        match &self.fault {
            _ if self.missing_metric.is_some() => HealthState::Failing,
            Some(fault) if fault.is_stale => HealthState::Stale,
            Some(_) => HealthState::Failing,
            None => HealthState::Ok,
        }
    }

    pub(super) fn error(&self) -> Option<String> {
        let read = self.fault.as_ref().map(|fault| fault.error.to_string());
        let faults = read.into_iter().chain(self.missing_metric.as_deref().map(String::from));
        faults.reduce(|read, missing| format!("{read}. Also, {missing}"))
    }

    pub(super) fn is_refused(&self) -> bool {
        self.fault.as_ref().is_some_and(|fault| fault.error.kind() == ErrorKind::Denied)
    }

    pub(super) fn record_call(&mut self, object: &ObjectName, outcome: &Result<Answer>) {
        self.record(object, outcome, Some(Instant::now()));
    }

    /// A call can fail with no read having failed, as when the cloud hangs. A reading from before
    /// that call does not end the fault.
    pub(super) fn record_reading(&mut self, object: &ObjectName, outcome: &Result<Answer>) {
        let called_at = self.fault.as_ref().and_then(|fault| fault.called_at);
        match (outcome, called_at) {
            (Ok(Answer { age, stale_because: None, .. }), Some(at)) if *age > at.elapsed() => {}
            _ => self.record(object, outcome, None),
        }
    }

    /// Logs a fault when it starts, changes kind or ends, and not at every poll.
    fn record(
        &mut self,
        object: &ObjectName,
        outcome: &Result<Answer>,
        called_at: Option<Instant>,
    ) {
        let (error, is_stale) = match outcome {
            Ok(Answer { value, active, age, stale_because, parts, .. }) => {
                let read_at = Instant::now().checked_sub(*age).unwrap_or_else(Instant::now);
                self.last =
                    Some(LastValue { value: *value, active: *active, read_at, parts: *parts });
                (stale_because.as_ref(), true)
            }
            Err(error) => (Some(error), false),
        };
        let fault = error.map(|error| ReadFault { error: error.clone(), is_stale, called_at });
        match (&fault, self.fault.as_deref()) {
            (None, None) => {}
            (Some(new), Some(old)) if new.continues(old) => {}
            (None, Some(_)) => info!(%object, "the trigger reads again"),
            (Some(ReadFault { error, is_stale: true, .. }), _) => {
                warn!(%object, %error, "reads fail, so the last reading answers");
            }
            (Some(ReadFault { error, .. }), _) => {
                warn!(%object, class = error.kind().label(), %error, "the trigger fails");
            }
        }
        self.fault = fault.map(Box::new);
    }
}

impl ReadFault {
    fn continues(&self, earlier: &Self) -> bool {
        let (new, old) = (&self.error, &earlier.error);
        self.is_stale == earlier.is_stale
            && (new.kind() == old.kind() || (new.is_transient() && old.is_transient()))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::trigger::Request;

    #[tokio::test(start_paused = true)]
    async fn only_a_reading_newer_than_a_calls_fault_ends_it() {
        let read = |seconds_ago| {
            let age = Duration::from_secs(seconds_ago);
            Ok(Answer {
                value: 4.0,
                active: true,
                age,
                sample_age: None,
                stale_because: None,
                parts: None,
            })
        };
        let (mut health, object) = (Health::default(), ObjectName::of(&Request::default()));
        health.record_call(&object, &read(0));
        health.record_call(&object, &Err(ErrorKind::Unavailable.error("the cloud hangs")));
        tokio::time::advance(Duration::from_secs(5)).await;
        assert_eq!(health.last.unwrap().value, 4.0);
        for (age, expected) in [(9, HealthState::Failing), (1, HealthState::Ok)] {
            health.record_reading(&object, &read(age));
            assert_eq!(health.state(), expected);
        }
    }
}
