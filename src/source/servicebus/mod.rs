//! Azure Service Bus: the backlog of a queue or a subscription, or of all that match a regex.

mod access;
mod built_in;
mod config;
mod connection;
mod entity;
mod keys;
mod management;
mod sas;
mod warnings;

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use self::entity::{Count, Counts, Name, PAGE_LIMIT, PAGE_SIZE, Page, Parent, TopicSize};
use self::{
    config::{Measure, Selection},
    connection::{Connection, Credential},
    management::{Entities, ListPlanner, ManagementClient, ManagementPoller},
};
use super::{Answer, Connector, Shared, Source, SourceType, Thresholds, Watch};
use crate::{
    base::{Error, Metrics, Result, text},
    cloud::azure::Entra,
    poller::{EntryWatch, GroupKey, Handle, Reading},
    trigger::Settings,
};

const REREAD_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) static SOURCE: SourceType =
    SourceType { schema: keys::SCHEMA, built_in: built_in::BUILT_IN };

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Service Bus")]
pub(super) struct ServiceBusOptions {
    /// How long a Service Bus reading is reused, and how often an idle trigger is checked
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = text::period_flag)]
    refresh: Duration,

    /// Requests a second to one Service Bus namespace that background polls may fill up to
    #[arg(long, value_name = "RATE", default_value = "10", value_parser = rate)]
    servicebus_rate: f64,
}

fn rate(given: &str) -> Result<f64, &'static str> {
    given
        .trim()
        .parse()
        .ok()
        .filter(|rate| (0.01..=10_000.0).contains(rate))
        .ok_or("give a number from 0.01 to 10000")
}

impl ServiceBusOptions {
    pub(super) fn connector(self, shared: &Shared, _: &mut Metrics) -> Box<dyn Connector> {
        let entra = Entra::new(shared.http.clone(), &shared.policy.environment);
        let poller = ManagementPoller::new(
            self.refresh,
            self.servicebus_rate,
            shared.delays.of(SOURCE.schema.name),
        );
        Box::new(ServiceBus { shared: shared.clone(), entra, poller })
    }
}

struct ServiceBus {
    shared: Shared,
    entra: Entra,
    poller: ManagementPoller,
}

#[async_trait::async_trait]
impl Connector for ServiceBus {
    async fn open(&self, settings: &Settings, thresholds: Thresholds) -> Result<Arc<dyn Source>> {
        let measure = Measure::parse(settings)?;
        let Connection { endpoint, credential, entity_path } =
            access::connection(settings, &self.shared.policy, &self.entra)?;
        let selection = Selection::parse(settings, &measure, entity_path.as_deref())?;
        let key = GroupKey {
            endpoint: endpoint.url().as_str().into(),
            credential: credential.fingerprint(),
            scope: selection.parent.clone(),
        };
        let (http, requests) = (self.shared.http.clone(), self.shared.requests.clone());
        let group = self
            .poller
            .group(key, Arc::new(ManagementClient { http, requests, endpoint, credential }));
        let own = measure.clone();
        let handle =
            Handle::open(group, selection.selector.clone(), move |entities| own.of(entities));
        Ok(Arc::new(ServiceBusSource { measure, selection, thresholds, handle }))
    }
}

struct ServiceBusSource {
    measure: Measure,
    selection: Selection,
    thresholds: Thresholds,
    handle: Arc<Handle<ListPlanner>>,
}

impl ServiceBusSource {
    fn answer(&self, reading: Result<Reading<Entities>>) -> Result<Answer> {
        let reading = reading.map_err(|error| self.explain(error))?;
        Ok(self.thresholds.answer(self.measure.of(&reading.value).size, reading, self))
    }
}

#[async_trait::async_trait]
impl Source for ServiceBusSource {
    async fn read(&self, deadline: Instant) -> Result<Answer> {
        self.answer(self.handle.read(self.thresholds.max_stale, deadline).await)
    }

    fn latest(&self) -> Option<Result<Answer>> {
        self.handle.latest(self.thresholds.max_stale).map(|reading| self.answer(reading))
    }

    fn watch(self: Arc<Self>) -> Box<dyn Watch> {
        Box::new(ServiceBusWatch { entry: self.handle.watch(), source: self })
    }

    fn explain(&self, error: Error) -> Error {
        self.selection.explain(error)
    }

    async fn warnings(&self) -> Vec<String> {
        // The answer's own reading serves, unless it has just run out.
        let reading = self.handle.read(self.thresholds.max_stale, Instant::now() + REREAD_TIMEOUT);
        let entities = reading.await.map(|reading| reading.value);
        entities.map(|found| warnings::of(&self.selection, &found)).unwrap_or_default()
    }
}

struct ServiceBusWatch {
    source: Arc<ServiceBusSource>,
    entry: EntryWatch<ListPlanner>,
}

#[async_trait::async_trait]
impl Watch for ServiceBusWatch {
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
