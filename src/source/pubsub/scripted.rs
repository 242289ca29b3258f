//! The real source for a subscription, with a script in place of Google. A backlog of 0 has no data.

use std::time::{SystemTime, UNIX_EPOCH};

use super::{
    monitoring::{BatchReply, Monitoring, Query, Series, SeriesSet},
    *,
};
use crate::{poller::PollDelays, source::scripted::CloudScript};

struct ScriptedGoogle {
    script: Arc<CloudScript>,
    poller: Poller<BatchPlanner>,
}

pub(in crate::source) fn connector(script: &Arc<CloudScript>) -> Box<dyn Connector> {
    let delays = PollDelays::register(&mut Metrics::default());
    let poller = Poller::new(Duration::from_secs(30), None, delays);
    Box::new(ScriptedGoogle { script: script.clone(), poller })
}

#[async_trait::async_trait]
impl Connector for ScriptedGoogle {
    async fn open(
        &self,
        settings: &Settings,
        thresholds: Thresholds,
        jobs: Option<Arc<dyn JobHistory>>,
    ) -> Result<Arc<dyn Source>> {
        let config = PubSubConfig::parse(settings, thresholds.activation)?;
        let resource =
            Resource { kind: config.kind, project: "project".into(), id: config.id.clone() };
        let credential = Fingerprint::of([&*config.id]);
        let client = self.script.clone();
        let reader = SeriesReader { poller: &self.poller, credential, client: client.clone() };
        Ok(Arc::new(PubSubSource::new(config, thresholds, resource, &reader, client, None, jobs)))
    }
}

#[async_trait::async_trait]
impl Monitoring for CloudScript {
    async fn list_series(&self, _: &Query, ids: &[Arc<str>]) -> Result<BatchReply> {
        let backlog = self.ask("monitoring", &ids[0]).await?;
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
        let series = Vec::from_iter((backlog > 0).then(|| Series::of(backlog.into(), now)));
        Ok(vec![Ok(SeriesSet { series, ..SeriesSet::default() })])
    }
}

#[async_trait::async_trait]
impl PubSubAdmin for CloudScript {
    async fn exists(self: Arc<Self>, _: &Resource) -> Result<bool> {
        Ok(true)
    }

    async fn describe(&self, _: &Resource) -> Result<Subscription> {
        Ok(Subscription::default())
    }
}
