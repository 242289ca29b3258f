//! KEDA's side of the wire.

use tonic::{Status, Streaming, transport::Channel};

pub use self::proto::ScaledObjectRef as Trigger;
use self::proto::{
    GetMetricsRequest, IsActiveResponse, MetricSpec, MetricValue,
    external_scaler_client::ExternalScalerClient,
};
use super::patiently;

#[allow(clippy::all, clippy::pedantic, reason = "generated code")]
pub mod proto {
    use tonic_prost::ProstCodec as Codec;

    tonic::include_proto!("externalscaler");
}

impl Trigger {
    pub fn new(source: &str) -> Self {
        Self::default().of("shop", "worker").with("source", source)
    }

    /// Names the ScaledObject or ScaledJob.
    pub fn of(self, namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into(), ..self }
    }

    pub fn with(mut self, key: &str, value: impl Into<String>) -> Self {
        self.scaler_metadata.insert(key.into(), value.into());
        self
    }

    pub fn and(self, pairs: &[(&str, &str)]) -> Self {
        pairs.iter().fold(self, |trigger, (key, value)| trigger.with(key, *value))
    }

    pub fn without(mut self, key: &str) -> Self {
        self.scaler_metadata.remove(key).expect("the key should be there");
        self
    }
}

/// One connection, as KEDA has.
#[derive(Clone)]
pub struct Keda(pub Channel);

impl Keda {
    fn client(&self) -> ExternalScalerClient<Channel> {
        ExternalScalerClient::new(self.0.clone())
    }

    pub async fn spec(&self, trigger: &Trigger) -> Result<MetricSpec, Status> {
        Ok(self
            .client()
            .get_metric_spec(trigger.clone())
            .await?
            .into_inner()
            .metric_specs
            .remove(0))
    }

    pub async fn metric(&self, trigger: &Trigger, name: &str) -> Result<MetricValue, Status> {
        let request = GetMetricsRequest {
            scaled_object_ref: Some(trigger.clone()),
            metric_name: name.into(),
        };
        Ok(self.client().get_metrics(request).await?.into_inner().metric_values.remove(0))
    }

    pub async fn value(&self, trigger: &Trigger) -> Result<f64, Status> {
        Ok(self.metric(trigger, "metric").await?.metric_value_float)
    }

    /// Asks again after each time-out, for a read that takes so much CPU that a busy machine may not
    /// finish it within one call.
    pub async fn value_at_length(&self, trigger: &Trigger) -> Result<f64, Status> {
        patiently("an answer in time", async {
            loop {
                match self.value(trigger).await {
                    Err(late) if late.message().contains(" in time") => {}
                    outcome => return outcome,
                }
            }
        })
        .await
    }

    pub async fn active(&self, trigger: &Trigger) -> Result<bool, Status> {
        Ok(self.client().is_active(trigger.clone()).await?.into_inner().result)
    }

    /// The three calls of one of KEDA's polls.
    pub async fn poll(&self, trigger: &Trigger) -> Result<(f64, bool), Status> {
        let name = self.spec(trigger).await?.metric_name;
        Ok((self.metric(trigger, &name).await?.metric_value_float, self.active(trigger).await?))
    }

    /// Waits for the value to be `expected`.
    pub async fn reaches(&self, trigger: &Trigger, expected: f64) {
        super::eventually(&format!("a value of {expected}"), async || {
            self.value(trigger).await.ok() == Some(expected)
        })
        .await;
    }

    pub async fn stream(&self, trigger: &Trigger) -> Result<Pushes, Status> {
        Ok(Pushes(self.client().stream_is_active(trigger.clone()).await?.into_inner()))
    }
}

#[derive(Debug)]
pub struct Pushes(pub Streaming<IsActiveResponse>);

impl Pushes {
    /// `None` when the stream ends with OK.
    pub async fn next(&mut self) -> Option<bool> {
        patiently("a push", self.0.message()).await.unwrap().map(|push| push.result)
    }

    /// Everything up to an ending with OK.
    pub async fn rest(mut self) -> Vec<bool> {
        let mut pushes = Vec::new();
        while let Some(push) = self.next().await {
            pushes.push(push);
        }
        pushes
    }
}
