//! From a reading to a trigger's answer.

use std::time::Duration;

use super::Source;
use crate::{
    base::error::{Error, Result},
    poller::Reading,
    trigger::{Settings, keys, parse},
};

pub(crate) struct Answer {
    /// Finite, and 0 or more.
    pub(crate) value: f64,
    pub(crate) active: bool,
    /// How long ago the read behind it began.
    pub(crate) age: Duration,
    /// How old the cloud's own sample is, where the cloud samples.
    pub(crate) sample_age: Option<Duration>,
    /// The passing failure that an earlier reading answers in place of.
    pub(crate) stale_because: Option<Error>,
}

#[derive(Clone, Copy)]
pub(super) struct Thresholds {
    pub(super) activation: f64,
    pub(super) max_stale: Duration,
}

impl Thresholds {
    pub(super) fn parse(settings: &Settings, max_stale: Duration) -> Result<Self> {
        // GetMetricSpec has answered with the default, so this is where a bad target is reported.
        settings.target()?;
        Ok(Self {
            activation: settings.get(settings.schema.activation).map_or(Ok(0.0), parse::number)?,
            max_stale: settings.get(keys::MAX_STALE).map_or(Ok(max_stale), parse::duration)?,
        })
    }

    pub(super) fn answer<V>(self, value: f64, reading: Reading<V>, source: &dyn Source) -> Answer {
        let value = value.clamp(0.0, f64::MAX);
        Answer {
            value,
            active: value > self.activation,
            age: reading.started.elapsed(),
            sample_age: None,
            stale_because: reading.stale_because.map(|error| source.explain(error)),
        }
    }
}
