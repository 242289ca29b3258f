//! Conversions of times. Jobs and messages are compared in whole seconds, since a Job's status is
//! no more exact.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use google_cloud_wkt::Timestamp;

/// The time between two of Monitoring's points.
pub(super) const MINUTE: Duration = Duration::from_mins(1);

/// A time, in seconds since the epoch.
pub(super) type Second = u64;

pub(super) fn second(time: SystemTime) -> Second {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

pub(super) fn timestamp(time: SystemTime) -> Timestamp {
    Timestamp::try_from(time).unwrap_or_default()
}
