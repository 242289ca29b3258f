//! A trigger that scales on the management API's counts.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    Measure, Selection,
    management::{Entities, ListPlanner},
    warnings,
};
use crate::{
    base::{Error, Result},
    poller::{EntryWatch, Handle, Reading},
    source::{Answer, Source, Thresholds, Watch},
};

const REREAD_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct CountedSource {
    pub(super) measure: Measure,
    pub(super) selection: Selection,
    pub(super) thresholds: Thresholds,
    pub(super) handle: Arc<Handle<ListPlanner>>,
}

impl CountedSource {
    pub(super) fn answer(&self, reading: Result<Reading<Entities>>) -> Result<Answer> {
        let reading = reading.map_err(|error| self.explain(error))?;
        Ok(self.thresholds.answer(self.measure.of(&reading.value).size, reading, self))
    }
}

#[async_trait::async_trait]
impl Source for CountedSource {
    async fn read(&self, deadline: Instant) -> Result<Answer> {
        self.answer(self.handle.read(self.thresholds.max_stale, deadline).await)
    }

    fn latest(&self) -> Option<Result<Answer>> {
        self.handle.latest(self.thresholds.max_stale).map(|reading| self.answer(reading))
    }

    fn watch(self: Arc<Self>) -> Box<dyn Watch> {
        Box::new(CountedWatch { entry: self.handle.watch(), source: self })
    }

    fn notes(&self) -> Vec<String> {
        let entities = self.handle.latest(self.thresholds.max_stale).and_then(Result::ok);
        entities.and_then(|it| warnings::sessions(&self.selection, &it.value)).into_iter().collect()
    }

    fn explain(&self, error: Error) -> Error {
        self.selection.explain(error)
    }

    async fn warnings(&self) -> Vec<String> {
        // The answer's own reading serves, unless it has just run out.
        let reading = self.handle.read(self.thresholds.max_stale, Instant::now() + REREAD_TIMEOUT);
        let entities = reading.await.map(|reading| reading.value);
        let Ok(entities) = entities else { return Vec::new() };
        warnings::of(&self.selection, &entities)
    }
}

struct CountedWatch {
    source: Arc<CountedSource>,
    entry: EntryWatch<ListPlanner>,
}

#[async_trait::async_trait]
impl Watch for CountedWatch {
    fn observe(&mut self) -> (bool, Option<Result<Answer>>) {
        let reading = self.entry.latest(self.source.thresholds.max_stale);
        let outcome = reading.map(|reading| self.source.answer(reading));
        let active = matches!(&outcome, Some(Ok(answer)) if answer.active);
        self.entry.set_active(active);
        (active, outcome)
    }

    async fn changed(&mut self) {
        self.entry.changed().await;
    }
}
