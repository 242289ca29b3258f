//! What an entry has read, and which of it may answer a trigger.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::base::{Error, Result};

pub(crate) struct Reading<V> {
    pub(crate) value: Arc<V>,
    /// When the read began, which is the last moment that the value is sure to be newer than.
    pub(crate) started: Instant,
    /// The temporary failure that this reading answers in place of.
    pub(crate) stale_because: Option<Error>,
}

/// What a value comes to for one trigger.
pub(crate) struct Measured {
    pub(crate) size: f64,
    /// Why the size is only a lower bound.
    pub(crate) gap: Option<Gap>,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Gap {
    /// Reading on will close it.
    Unconfirmed,
    Failed(Error),
}

/// How one trigger judges an entry's readings.
pub(super) struct View<'a, V> {
    pub(super) measure: &'a (dyn Fn(&V) -> Measured + Send + Sync),
    pub(super) max_stale: Duration,
}

pub(super) struct Snapshot<V> {
    pub(super) value: Arc<V>,
    pub(super) started: Instant,
    /// Calls from before this time take it as it is.
    pub(super) fresh_until: Instant,
}

impl<V> Snapshot<V> {
    fn reading(&self, stale_because: Option<Error>) -> Reading<V> {
        Reading { value: self.value.clone(), started: self.started, stale_because }
    }

    fn may_stand_in(&self, view: &View<'_, V>) -> bool {
        Instant::now() <= self.fresh_until + view.max_stale
    }
}

pub(super) struct Readings<V> {
    pub(super) newest: Option<Snapshot<V>>,
    /// While the newest has a gap, the last one that had none.
    last_whole: Option<Snapshot<V>>,
    is_whole: bool,
}

impl<V> Default for Readings<V> {
    fn default() -> Self {
        Self { newest: None, last_whole: None, is_whole: false }
    }
}

impl<V> Readings<V> {
    pub(super) fn push(&mut self, snapshot: Snapshot<V>, is_whole: bool) {
        let earlier = self.newest.replace(snapshot);
        if std::mem::replace(&mut self.is_whole, is_whole) || is_whole {
            self.last_whole = earlier.filter(|_| !is_whole);
        }
    }

    /// What the newest reading says. A lower bound above 0 answers, unless a greater whole reading may
    /// still stand in. A lower bound of 0 says nothing: it is a failure, or `None` if reading goes on.
    pub(super) fn answer(&self, view: &View<'_, V>) -> Option<Result<Reading<V>>> {
        let newest = self.newest.as_ref()?;
        let Measured { size, gap } = (view.measure)(&newest.value);
        let error = match gap {
            None => return Some(Ok(newest.reading(None))),
            Some(Gap::Unconfirmed) if size <= 0.0 => return None,
            Some(Gap::Unconfirmed) => None,
            Some(Gap::Failed(error)) => Some(error),
        };
        let whole = self.last_whole.as_ref().filter(|whole| whole.may_stand_in(view));
        match whole.filter(|whole| (view.measure)(&whole.value).size >= size) {
            Some(whole) => Some(Ok(whole.reading(error))),
            None if size > 0.0 => Some(Ok(newest.reading(None))),
            None => error.map(Err),
        }
    }

    /// The last reading stands in for a temporary failure until it is `max_stale` past its refresh.
    /// A permanent failure has already dropped it.
    pub(super) fn stale_or(&self, error: Error, view: &View<'_, V>) -> Result<Reading<V>> {
        let may_stand_in = |snapshot: &&Snapshot<V>| snapshot.may_stand_in(view);
        let newest =
            self.newest.as_ref().filter(may_stand_in).and_then(|_| self.answer(view)?.ok());
        let whole = || Some(self.last_whole.as_ref().filter(may_stand_in)?.reading(None));
        match newest.or_else(whole) {
            Some(reading) => Ok(Reading { stale_because: Some(error), ..reading }),
            None => Err(error),
        }
    }
}
