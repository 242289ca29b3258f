//! This machine's clock beside Google's. A query names its interval by ours, and points are stamped
//! by Google's, so a clock that is minutes off finds no data, or takes old data for new.

use std::{
    fmt,
    time::{Duration, SystemTime},
};

use http::{HeaderMap, header::DATE};

/// A smaller skew is ignored. This is far more than a reply can take to arrive, and less than the
/// skew that could hide every point.
const TOLERANCE: Duration = Duration::from_mins(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ClockSkew {
    Ahead(Duration),
    Behind(Duration),
}

impl ClockSkew {
    /// `None` if this clock agrees with the `Date` of a reply that has just come, or there is no `Date`.
    pub(super) fn of(headers: &HeaderMap) -> Option<Self> {
        let date = httpdate::parse_http_date(headers.get(DATE)?.to_str().ok()?).ok()?;
        let skew = match SystemTime::now().duration_since(date) {
            Ok(by) => Self::Ahead(by),
            Err(behind) => Self::Behind(behind.duration()),
        };
        let (Self::Ahead(by) | Self::Behind(by)) = skew;
        (by >= TOLERANCE).then_some(skew)
    }

    /// What Google's clock shows when ours shows `time`.
    pub(super) fn correct(self, time: SystemTime) -> SystemTime {
        match self {
            Self::Ahead(by) => time - by,
            Self::Behind(by) => time + by,
        }
    }
}

/// Displays the cause and the fix, for an error.
impl fmt::Display for ClockSkew {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (by, side) = match self {
            Self::Ahead(by) => (by, "ahead of"),
            Self::Behind(by) => (by, "behind"),
        };
        let minutes = (by.as_secs_f64() / 60.0).round();
        write!(
            f,
            "this machine's clock is {minutes} minutes {side} Google's; correct the clock of the scaler's node"
        )
    }
}
