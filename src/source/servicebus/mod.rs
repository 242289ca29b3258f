//! Azure Service Bus: the backlog of a queue or a subscription, or of all that match a regex.

mod access;
mod amqp;
mod built_in;
mod config;
mod connection;
mod counted;
mod entity;
mod keys;
mod management;
mod peeked;
mod refusal;
mod sas;
#[cfg(test)]
pub(super) mod scripted;
mod warnings;

use std::{sync::Arc, time::Duration};

use self::{
    amqp::AmqpPoller,
    config::{Measure, PeekQuery, Selection},
    connection::{Connection, Credential},
    counted::CountedSource,
    entity::{Count, Counts, Name, PAGE_LIMIT, PAGE_SIZE, Page, Parent, Routing, TopicSize},
    management::{ManagementClient, ManagementPoller, Selector},
    peeked::PeekedSource,
};
use super::{Advice, Connector, JobHistory, Shared, Source, SourceType, Thresholds};
use crate::{
    base::{Metrics, Result, text},
    poller::{GroupKey, Handle},
    trigger::Settings,
};

pub(super) static SOURCE: SourceType =
    SourceType { schema: keys::SCHEMA, built_in: &built_in::AzureServiceBus, advise };

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Service Bus")]
pub(super) struct ServiceBusOptions {
    /// How long a Service Bus reading is reused, and how often an idle trigger is checked
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = text::period_flag)]
    refresh: Duration,

    /// Requests a second to one Service Bus namespace that background polls may fill up to
    #[arg(long, value_name = "RATE", default_value = "10", value_parser = rate)]
    servicebus_rate: f64,

    /// The port for AMQP, whatever port a connection string has [default: 5671, or 5672 for the emulator]
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    amqp_port: Option<u16>,
}

fn advise(settings: &Settings, advice: &mut Advice) {
    if let Some(scaling) = settings.scaled_job.filter(|_| settings.target_keys().unit.is_none()) {
        advice.add_for_jobs(settings, scaling, 1.0);
    }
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
    pub(super) fn connector(self, shared: &Shared, metrics: &mut Metrics) -> Box<dyn Connector> {
        let poller = ManagementPoller::new(
            self.refresh,
            self.servicebus_rate,
            shared.delays.of(SOURCE.schema.name),
        );
        let amqp =
            AmqpPoller::new(&self, poller.poller.sibling(), shared.requests.clone(), metrics);
        Box::new(ServiceBus { shared: shared.clone(), poller, amqp })
    }
}

struct ServiceBus {
    shared: Shared,

    poller: ManagementPoller,
    amqp: AmqpPoller,
}

#[async_trait::async_trait]
impl Connector for ServiceBus {
    async fn open(
        &self,
        settings: &Settings,
        thresholds: Thresholds,
        _: Option<Arc<dyn JobHistory>>,
    ) -> Result<Arc<dyn Source>> {
        let measure = Measure::parse(settings)?;
        let Connection { endpoint, credential, entity_path } =
            access::connection(settings, &self.shared.policy, &self.shared.clouds.entra)?;
        let selection = Selection::parse(settings, &measure, entity_path.as_deref())?;
        let peeks = match (measure.query, &selection.selector) {
            (Some(query), Selector::Named(name)) => Some((
                query,
                self.amqp.open(&endpoint, &credential, &selection.parent, name, query),
            )),
            _ => None,
        };
        let key = GroupKey {
            endpoint: endpoint.url().as_str().into(),
            credential: credential.fingerprint(),
            scope: selection.parent.clone(),
        };
        let http = self.shared.clouds.http.clone();
        let requests = self.shared.requests.clone();
        let group = self
            .poller
            .group(key, Arc::new(ManagementClient { http, requests, endpoint, credential }));
        let own = measure.clone();
        let handle =
            Handle::open(group, selection.selector.clone(), move |entities| own.of(entities));
        let counted = CountedSource { measure, selection, thresholds, handle };
        Ok(match peeks {
            Some((query, peeks)) => {
                Arc::new(PeekedSource::new(counted, query, peeks, settings.target()?))
            }
            None => Arc::new(counted),
        })
    }
}
