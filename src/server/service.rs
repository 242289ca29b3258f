//! KEDA's four methods, as translations between the wire and the scaler.

use std::sync::Arc;

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};

use tokio_util::sync::CancellationToken;
use tonic::{Code, Response, Status};

use super::grpc::proto::{
    GetMetricSpecResponse, GetMetricsRequest, GetMetricsResponse, IsActiveResponse, MetricSpec,
    MetricValue, ScaledObjectRef, external_scaler_server::ExternalScaler,
};
use crate::{
    base::{Error, ErrorKind, Metrics, Outcomes, Result},
    engine::{ActivationStream, Engine},
    source,
    trigger::Request,
};

pub(super) struct Service {
    engine: Arc<Engine>,
    calls: Outcomes,
    pub(super) stopping: CancellationToken,
}

type GrpcReply<T> = Result<Response<T>, Status>;

impl Service {
    pub(super) fn new(
        engine: Arc<Engine>,
        stopping: CancellationToken,
        metrics: &mut Metrics,
    ) -> Self {
        let calls = Outcomes::register(metrics, "calls", "method", "Calls, by method and outcome");
        Self { engine, calls, stopping }
    }

    fn reply<T>(&self, method: &'static str, outcome: Result<T>) -> GrpcReply<T> {
        self.calls.count(method, &outcome);
        Ok(Response::new(outcome?))
    }
}

#[tonic::async_trait]
impl ExternalScaler for Service {
    type StreamIsActiveStream = BoxStream<'static, Result<IsActiveResponse, Status>>;

    async fn is_active(
        &self,
        request: tonic::Request<ScaledObjectRef>,
    ) -> GrpcReply<IsActiveResponse> {
        let answer = self.engine.answer(&request.into_inner().into()).await;
        self.reply("IsActive", answer.map(|answer| IsActiveResponse { result: answer.active }))
    }

    /// Never sends `false`: older KEDA releases let that override an object's other triggers. Ends
    /// with OK at shutdown, the only ending that resets KEDA's pause before it reopens.
    async fn stream_is_active(
        &self,
        request: tonic::Request<ScaledObjectRef>,
    ) -> GrpcReply<Self::StreamIsActiveStream> {
        let opened = ActivationStream::open(self.engine.clone(), request.into_inner().into()).await;
        let stream = opened.map(|activations| {
            let pushes = stream::unfold(activations, async |mut activations| {
                activations.next().await;
                Some((Ok(IsActiveResponse { result: true }), activations))
            });
            pushes.take_until(self.stopping.clone().cancelled_owned()).boxed()
        });
        self.reply("StreamIsActive", stream)
    }

    async fn get_metric_spec(
        &self,
        request: tonic::Request<ScaledObjectRef>,
    ) -> GrpcReply<GetMetricSpecResponse> {
        let source::MetricSpec { name, target } =
            source::MetricSpec::of(&request.get_ref().scaler_metadata);
        let spec = MetricSpec {
            metric_name: name,
            target_size: round_up(target),
            target_size_float: target,
        };
        self.reply("GetMetricSpec", Ok(GetMetricSpecResponse { metric_specs: vec![spec] }))
    }

    async fn get_metrics(
        &self,
        request: tonic::Request<GetMetricsRequest>,
    ) -> GrpcReply<GetMetricsResponse> {
        let GetMetricsRequest { scaled_object_ref, metric_name } = request.into_inner();
        let outcome = async {
            let missing = || {
                ErrorKind::Invalid
                    .error("scaledObjectRef is missing; GetMetrics takes the trigger inside it")
            };
            let request: Request = scaled_object_ref.ok_or_else(missing)?.into();
            let value = self.engine.answer(&request).await?.value;
            let metric_name = if metric_name.is_empty() {
                source::MetricSpec::of(&request.metadata).name
            } else {
                metric_name
            };
            let metric = MetricValue {
                metric_name,
                metric_value: round_up(value),
                metric_value_float: value,
            };
            Ok(GetMetricsResponse { metric_values: vec![metric] })
        };
        self.reply("GetMetrics", outcome.await)
    }
}

/// Up, so that a KEDA that knows only integers never sees a backlog as 0.
fn round_up(value: f64) -> i64 {
    value.ceil() as i64
}

impl From<ScaledObjectRef> for Request {
    fn from(reference: ScaledObjectRef) -> Self {
        Self {
            namespace: reference.namespace,
            name: reference.name,
            metadata: reference.scaler_metadata,
        }
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = match error.kind() {
            ErrorKind::Invalid | ErrorKind::WrongEntity => Code::InvalidArgument,
            ErrorKind::Unresolved => Code::FailedPrecondition,
            ErrorKind::Denied => Code::PermissionDenied,
            ErrorKind::NotFound => Code::NotFound,
            ErrorKind::Unavailable | ErrorKind::Throttled => Code::Unavailable,
            ErrorKind::Limit => Code::ResourceExhausted,
        };
        Self::new(code, error.to_string())
    }
}
