//! A trigger that scales on the management API's counts.

use std::sync::Arc;

use tokio::time::Instant;

use super::{Measure, Selection, management::ListPlanner, warnings};
use crate::{
    base::{Error, Result, timeouts},
    poller::{EntryWatch, Handle, Outcome},
    source::{Answer, Method, Source, Thresholds, Watch},
};

pub(super) struct CountedSource {
    pub(super) measure: Measure,
    pub(super) selection: Selection,
    pub(super) thresholds: Thresholds,
    pub(super) handle: Arc<Handle<ListPlanner>>,
}

impl CountedSource {
    pub(super) fn answer(&self, reading: Outcome<ListPlanner>) -> Result<Answer> {
        let reading = reading.map_err(|error| self.explain(error))?;
        let (size, _) = self.measure.of(&reading.value);
        let adjustment = warnings::adjustment(&self.selection, &self.measure, &reading.value);
        Ok(Answer { adjustment, ..self.thresholds.answer(reading.with_value(size), self) })
    }
}

#[async_trait::async_trait]
impl Source for CountedSource {
    async fn read(&self, method: Method, deadline: Instant) -> Result<Answer> {
        let since = self.thresholds.backlog_since(method);
        self.answer(self.handle.read_since(self.thresholds, since, deadline).await)
    }

    fn latest(&self) -> Option<Result<Answer>> {
        self.handle.latest(self.thresholds).map(|reading| self.answer(reading))
    }

    fn watch(self: Arc<Self>) -> Box<dyn Watch> {
        Box::new(CountedWatch { entry: self.handle.watch(), source: self })
    }

    fn notes(&self) -> Vec<String> {
        let entities = self.handle.latest(self.thresholds).and_then(Result::ok);
        entities.and_then(|it| warnings::sessions(&self.selection, &it.value)).into_iter().collect()
    }

    fn explain(&self, error: Error) -> Error {
        self.selection.explain(error)
    }

    async fn warnings(&self) -> Vec<String> {
        // This normally reuses the cached reading that gave the answer, and reads again only if
        // that has just expired.
        let reading = self.handle.read(self.thresholds, Instant::now() + timeouts::LONGEST_CALL);
        let Ok(reading) = reading.await else { return Vec::new() };
        let adjustment = warnings::adjustment(&self.selection, &self.measure, &reading.value);
        adjustment.iter().map(|adjustment| adjustment.text.to_string()).collect()
    }
}

struct CountedWatch {
    source: Arc<CountedSource>,
    entry: EntryWatch<ListPlanner>,
}

#[async_trait::async_trait]
impl Watch for CountedWatch {
    fn observe(&mut self) -> (bool, Option<Result<Answer>>) {
        let reading = self.entry.observe(self.source.thresholds);
        let outcome = reading.map(|reading| self.source.answer(reading));
        let active = matches!(&outcome, Some(Ok(answer)) if answer.active);
        self.entry.set_active(active);
        (active, outcome)
    }

    async fn changed(&mut self) {
        self.entry.changed().await;
    }
}
