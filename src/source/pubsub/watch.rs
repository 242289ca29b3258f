//! What the stream of a Pub/Sub trigger follows: Monitoring's readings, and the wake subscription.

use std::sync::Arc;

use futures::future::OptionFuture;

use super::{
    backlog::{MonitoringReadings, PubSubSource},
    monitoring::BatchPlanner,
    wake::{Wake, WakeWatch},
};
use crate::{
    base::Result,
    poller::EntryWatch,
    source::{Answer, Watch},
};

pub(super) struct PubSubWatch {
    source: Arc<PubSubSource>,
    entry: EntryWatch<BatchPlanner>,
    acks: Option<Box<EntryWatch<BatchPlanner>>>,
    wake: Option<WakeWatch>,
}

impl PubSubWatch {
    pub(super) fn new(source: Arc<PubSubSource>) -> Self {
        let entry = source.handle.watch();
        let wake = source.wake.as_ref().map(Wake::listen);
        let acks = source.flow().map(|flow| Box::new(flow.acks.watch()));
        Self { source, entry, acks, wake }
    }
}

#[async_trait::async_trait]
impl Watch for PubSubWatch {
    fn observe(&mut self) -> (bool, Option<Result<Answer>>) {
        let source = &self.source;
        let mode = self.entry.observe(source.thresholds);
        let acks = self.acks.as_mut().map(|acks| acks.observe(source.ack_thresholds()));
        let outcome = match (mode, acks) {
            (None, _) | (_, Some(None)) => None,
            (Some(mode), acks) => {
                source.answer(MonitoringReadings { mode, acks: acks.flatten() }).transpose()
            }
        };
        let active = source.is_held().unwrap_or(false)
            || matches!(&outcome, Some(Ok(answer)) if answer.active);
        self.entry.set_active(active);
        if let Some(acks) = &mut self.acks {
            acks.set_active(active);
        }
        (active, outcome)
    }

    async fn changed(&mut self) {
        let acks = OptionFuture::from(self.acks.as_mut().map(|acks| Box::pin(acks.changed())));
        let wake = OptionFuture::from(self.wake.as_mut().map(|wake| Box::pin(wake.changed())));
        tokio::select! {
            () = self.entry.changed() => {}
            Some(()) = acks => {}
            Some(()) = wake => {}
        }
    }
}
