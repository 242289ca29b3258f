//! A trigger with no credential under `PUBSUB_EMULATOR_HOST`. Google's emulator has no Monitoring, so
//! the wake subscription alone gives the value: 1 or the surge during a hold, and 0 otherwise.

use std::sync::Arc;

use tokio::time::{Instant, timeout_at};

use super::wake::{Wake, WakeWatch, during_hold};
use crate::{
    base::{Error, ErrorKind, Reading, Result},
    source::{Answer, Method, Source, Watch},
    trigger::ErrorContext,
};

pub(super) struct EmulatedSource {
    pub(super) wake: Wake,
    pub(super) context: ErrorContext,
}

#[async_trait::async_trait]
impl Source for EmulatedSource {
    async fn read(&self, _: Method, deadline: Instant) -> Result<Answer> {
        let late = "the emulator did not answer in time; check PUBSUB_EMULATOR_HOST";
        let verdict = timeout_at(deadline, self.wake.verify()).await;
        let held = self.wake.is_held()?;
        // If the scaler cannot listen, it cannot know that no message has come. That is an error,
        // and not a zero.
        match verdict.unwrap_or_else(|_| Err(ErrorKind::Unavailable.error(late))) {
            Err(error) if !held => Err(self.explain(error)),
            _ => self.answer(held),
        }
    }

    fn latest(&self) -> Option<Result<Answer>> {
        self.wake.is_held().unwrap_or(false).then(|| self.answer(true))
    }

    fn watch(self: Arc<Self>) -> Box<dyn Watch> {
        Box::new(EmulatedWatch { wake: self.wake.listen(), source: self })
    }

    fn explain(&self, error: Error) -> Error {
        self.context.explain(error)
    }

    async fn warnings(&self) -> Vec<String> {
        vec!["On the emulator the value is 1, 0 or what wakeCount counts, and only a running scaler sees a message".into()]
    }
}

impl EmulatedSource {
    fn answer(&self, held: bool) -> Result<Answer> {
        let surge = self.wake.surge(None)?;
        let value = if held { during_hold(0.0, surge) } else { 0.0 };
        let mut answer = Answer::new(Reading::exact(value, Instant::now()), held);
        if self.wake.counts() {
            answer.parts = [("monitoring", None), ("surge", surge)].into_iter().collect();
        }
        Ok(answer)
    }
}

struct EmulatedWatch {
    source: Arc<EmulatedSource>,
    wake: WakeWatch,
}

#[async_trait::async_trait]
impl Watch for EmulatedWatch {
    fn observe(&mut self) -> (bool, Option<Result<Answer>>) {
        let latest = self.source.latest();
        (latest.is_some(), latest)
    }

    async fn changed(&mut self) {
        self.wake.changed().await;
    }
}
