//! Ties a checked trigger to its cloud's client and its share of the readings.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;

use super::{
    bound::{Feed, ResolvedTrigger},
    feeds::{PubSubFeed, Rule, ServiceBusFeed},
    options::Tuning,
};
use crate::{
    base::{error::Result, metrics::Metrics},
    cloud::{RequestCounter, http_client},
    poller::{BatchPlanner, EntryKey, ListPlanner, Poller},
    pubsub::{self, Kind, PubSub, Query, Resource},
    resolve::Settings,
    servicebus::ServiceBus,
    trigger::{Backlog, PubSubTrigger, ServiceBusTrigger, Trigger},
    wake::{WakeKey, WakeListeners},
};

pub(super) struct Clouds {
    servicebus: ServiceBus,
    servicebus_readings: Poller<ListPlanner>,
    pubsub: PubSub,
    pubsub_readings: Poller<BatchPlanner>,
    wakes: WakeListeners,
    max_stale: Duration,
}

impl Clouds {
    pub(super) fn new(
        tuning: &Tuning,
        google: pubsub::GoogleOptions,
        metrics: &mut Metrics,
    ) -> Result<Self> {
        let (http, requests) = (http_client()?, RequestCounter::register(metrics));
        Ok(Self {
            servicebus: ServiceBus::new(http.clone(), requests.clone()),
            servicebus_readings: Poller::new(tuning.refresh, Some(tuning.servicebus_rate)),
            pubsub: PubSub::new(google, http, requests),
            pubsub_readings: Poller::new(tuning.pubsub_refresh, None),
            wakes: WakeListeners::new(tuning.wake_hold, metrics),
            max_stale: tuning.max_stale,
        })
    }

    pub(super) async fn resolve(
        &self,
        trigger: Trigger,
        settings: &Settings,
    ) -> Result<ResolvedTrigger> {
        let rule = Rule {
            activation: trigger.activation,
            max_stale: trigger.max_stale.unwrap_or(self.max_stale),
        };
        let feed = match trigger.backlog {
            Backlog::ServiceBus(trigger) => {
                Feed::ServiceBus(Arc::new(self.servicebus_feed(trigger, rule)))
            }
            Backlog::PubSub(trigger) => {
                Feed::PubSub(Arc::new(self.pubsub_feed(trigger, rule).await?))
            }
        };
        Ok(ResolvedTrigger::new(feed, settings))
    }

    fn servicebus_feed(&self, trigger: ServiceBusTrigger, rule: Rule) -> ServiceBusFeed {
        let client = Arc::new(self.servicebus.client(
            &trigger.endpoint,
            &trigger.credential,
            &trigger.parent,
        ));
        let address = EntryKey {
            endpoint: trigger.endpoint.url().to_string(),
            credential: trigger.credential.fingerprint(),
            scope: trigger.parent.clone(),
            name: trigger.selector.clone(),
        };
        let handle = self.servicebus_readings.open(
            address,
            Arc::new(move |step| {
                let client = client.clone();
                async move { client.send(step.request).await }.boxed()
            }),
        );
        ServiceBusFeed { trigger, rule, handle }
    }

    async fn pubsub_feed(&self, trigger: PubSubTrigger, rule: Rule) -> Result<PubSubFeed> {
        let project = match trigger.project.clone() {
            Some(project) => project,
            None => self
                .pubsub
                .default_project(&trigger.credential)
                .await
                .map_err(|error| trigger.context.explain(error))?,
        };
        let (client, credential) =
            (self.pubsub.client(&trigger.credential), trigger.credential.fingerprint());
        let resource =
            Resource { kind: trigger.kind, project: project.clone(), id: trigger.id.clone() };
        let query = Query {
            project: project.clone(),
            kind: trigger.kind,
            metric: trigger.metric.clone(),
            horizon: trigger.horizon,
        };
        let address = EntryKey {
            endpoint: project.to_string(),
            credential,
            scope: query.clone(),
            name: trigger.id.clone(),
        };
        let reader = client.clone();
        let handle = self.pubsub_readings.open(
            address,
            Arc::new(move |ids| {
                let (client, query) = (reader.clone(), query.clone());
                async move { client.list_series(&query, &ids).await }.boxed()
            }),
        );
        let wake = trigger.wake.as_ref().map(|given| {
            let wake = Resource {
                kind: Kind::Subscription,
                project: given.project.clone().unwrap_or(project),
                id: given.id.clone(),
            };
            self.wakes.open(
                WakeKey { credential, workload: resource.clone(), wake },
                client.clone(),
                &given.label,
            )
        });
        Ok(PubSubFeed { trigger, rule, resource, client, handle, wake })
    }
}
