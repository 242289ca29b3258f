//! A value from a cloud, with the time that it is true of and how far it can be relied on. The cache,
//! the answers to KEDA, the status, `check`, the log and the metrics all hold this one type.

use std::{fmt, time::Duration};

use tokio::time::Instant;

use super::Error;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Reading<T> {
    pub(crate) value: T,
    /// When the request for the value began.
    pub(crate) read_at: Instant,
    /// When the cloud took its sample, for a cloud that samples periodically and does not count on
    /// request.
    pub(crate) sampled_at: Option<Instant>,
    pub(crate) quality: Quality,
}

/// The errors are boxed because every trigger keeps readings, and nearly all are exact.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Quality {
    #[default]
    Exact,
    /// The true value may be higher.
    LowerBound(Incomplete),
    /// The value is an old one, because no newer one can be had.
    Stale { reason: Box<Error>, is_lower_bound: bool },
}

/// Why a value is only a lower bound.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Incomplete {
    /// A list may have left something out, and the next read will tell.
    Unconfirmed,
    Failed(Box<Error>),
}

impl<T> Reading<T> {
    pub(crate) fn exact(value: T, read_at: Instant) -> Self {
        Self { value, read_at, sampled_at: None, quality: Quality::Exact }
    }

    /// The time since the moment that the value is true of.
    pub(crate) fn age(&self) -> Duration {
        self.sampled_at.unwrap_or(self.read_at).elapsed()
    }

    /// A value that is derived from this one, and so has its time and quality.
    pub(crate) fn with_value<U>(self, value: U) -> Reading<U> {
        let Self { read_at, sampled_at, quality, .. } = self;
        Reading { value, read_at, sampled_at, quality }
    }

    /// Marks the reading as stale. A lower bound stays one.
    pub(crate) fn stale(self, reason: Error) -> Self {
        let is_lower_bound = self.quality.is_lower_bound();
        Self { quality: Quality::Stale { reason: Box::new(reason), is_lower_bound }, ..self }
    }
}

impl Quality {
    pub(crate) fn lower_bound(reason: Error) -> Self {
        Self::LowerBound(Incomplete::Failed(Box::new(reason)))
    }

    pub(crate) fn is_exact(&self) -> bool {
        matches!(self, Self::Exact)
    }

    pub(crate) fn is_lower_bound(&self) -> bool {
        matches!(self, Self::LowerBound(_) | Self::Stale { is_lower_bound: true, .. })
    }

    pub(crate) fn is_stale(&self) -> bool {
        matches!(self, Self::Stale { .. })
    }

    /// Why the value is not exact.
    pub(crate) fn reason(&self) -> Option<Error> {
        match self {
            Self::Exact => None,
            Self::LowerBound(incomplete) => Some(incomplete.reason()),
            Self::Stale { reason, .. } => Some((**reason).clone()),
        }
    }

    /// The quality of a value that is made from two others: the first that is not exact.
    pub(crate) fn and(self, other: Self) -> Self {
        if self.is_exact() { other } else { self }
    }

    pub(crate) fn map_reason(self, change: impl FnOnce(Error) -> Error) -> Self {
        match self {
            Self::LowerBound(Incomplete::Failed(reason)) => Self::lower_bound(change(*reason)),
            Self::Stale { reason, is_lower_bound } => {
                Self::Stale { reason: Box::new(change(*reason)), is_lower_bound }
            }
            Self::Exact | Self::LowerBound(Incomplete::Unconfirmed) => self,
        }
    }
}

impl Incomplete {
    pub(crate) fn reason(&self) -> Error {
        match self {
            Self::Unconfirmed => super::ErrorKind::Unavailable
                .error("the list may have left out an entity, which the next read will show"),
            Self::Failed(error) => (**error).clone(),
        }
    }
}

/// For the log.
impl fmt::Display for Quality {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Exact => "exact",
            Self::LowerBound(_) => "lower bound",
            Self::Stale { is_lower_bound: false, .. } => "stale",
            Self::Stale { is_lower_bound: true, .. } => "stale lower bound",
        })
    }
}
