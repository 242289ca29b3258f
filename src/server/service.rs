//! The four gRPC methods that KEDA calls. Each translates between protobuf messages and the engine.

use std::sync::Arc;

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};

use tokio_util::sync::CancellationToken;
use tonic::{Code, Response, Status};
use tracing::{debug, field::display};

use super::grpc::proto::{
    GetMetricSpecResponse, GetMetricsRequest, GetMetricsResponse, IsActiveResponse, MetricSpec,
    MetricValue, ScaledObjectRef, external_scaler_server::ExternalScaler,
};
use crate::{
    base::{Error, ErrorKind, Metrics, Outcomes, Result},
    engine::{ActivationStream, Engine, ObjectName},
    source::{self, Answer, Method},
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
        let calls = Outcomes::register(metrics, "calls", "method", "Calls, by method and outcome")
            .with_initial_series(&["GetMetricSpec", "GetMetrics", "IsActive", "StreamIsActive"]);
        Self { engine, calls, stopping }
    }

    async fn answer(&self, method: Method, request: &Request) -> Result<Answer> {
        let outcome = self.engine.answer(method, request).await;
        let method = method.name();
        match &outcome {
            Ok(Answer { reading, active, .. }) => {
                let value = reading.value;
                let age = reading.age().as_secs();
                let quality = &reading.quality;
                debug!(method, object = %ObjectName::of(request), value, active, age, %quality, "a call");
            }
            Err(error) => debug!(method, object = %ObjectName::of(request), %error, "a call"),
        }
        outcome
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
        let answer = self.answer(Method::IsActive, &to_request(request)).await;
        self.reply("IsActive", answer.map(|answer| IsActiveResponse { result: answer.active }))
    }

    /// The stream never sends `false`, because KEDA before 2.18 lets that override an object's
    /// other triggers: <https://github.com/kedacore/keda/issues/6986>
    ///
    /// At shutdown the stream ends with OK, since no other ending resets KEDA's back-off for
    /// reopening it:
    /// <https://github.com/kedacore/keda/blob/v2.20.2/pkg/scalers/external_scaler.go#L243-L250>
    async fn stream_is_active(
        &self,
        request: tonic::Request<ScaledObjectRef>,
    ) -> GrpcReply<Self::StreamIsActiveStream> {
        let request = to_request(request);
        let opened = ActivationStream::open(self.engine.clone(), &request).await;
        let error = opened.as_ref().err().map(display);
        debug!(method = "StreamIsActive", object = %ObjectName::of(&request), error, "a call");
        let stream = opened.map(|activations| {
            // This is not an async closure, whose future would be larger by a second copy of
            // `activations`.
            let pushes = stream::unfold(activations, |mut activations| async move {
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
        let request = to_request(request);
        self.engine.announce_edit(&request).await;
        let source::MetricSpec { name, target, .. } = source::MetricSpec::of(&request.metadata);
        let target = self.engine.job_target(&request).await.unwrap_or(target);
        let method = "GetMetricSpec";
        debug!(method, object = %ObjectName::of(&request), metric = name, target_size = target, "a call");
        let spec = MetricSpec {
            metric_name: name,
            target_size: round_up(target),
            target_size_float: target,
        };
        self.reply(method, Ok(GetMetricSpecResponse { metric_specs: vec![spec] }))
    }

    async fn get_metrics(
        &self,
        request: tonic::Request<GetMetricsRequest>,
    ) -> GrpcReply<GetMetricsResponse> {
        let (headers, extensions, GetMetricsRequest { scaled_object_ref, metric_name }) =
            request.into_parts();
        let outcome = async {
            let missing = || {
                ErrorKind::Invalid
                    .error("scaledObjectRef is missing; GetMetrics takes the trigger inside it")
            };
            let reference = scaled_object_ref.ok_or_else(missing)?;
            let request = to_request(tonic::Request::from_parts(headers, extensions, reference));
            let value = self.answer(Method::GetMetrics, &request).await?.reading.value;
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

/// Rounds up for the integer fields, so that a KEDA that reads only those never sees a backlog as
/// 0.
fn round_up(value: f64) -> i64 {
    value.ceil() as i64
}

fn to_request(request: tonic::Request<ScaledObjectRef>) -> Request {
    let transport = request.extensions().get().copied().unwrap_or_default();
    let ScaledObjectRef { namespace, name, scaler_metadata: metadata } = request.into_inner();
    Request { namespace, name, metadata, transport }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = match error.kind() {
            ErrorKind::Invalid | ErrorKind::WrongEntity => Code::InvalidArgument,
            ErrorKind::Unresolved => Code::FailedPrecondition,
            ErrorKind::Denied => Code::PermissionDenied,
            ErrorKind::NotFound => Code::NotFound,
            ErrorKind::Unavailable | ErrorKind::Throttled | ErrorKind::Busy => Code::Unavailable,
            ErrorKind::Limit => Code::ResourceExhausted,
        };
        Self::new(code, error.to_string())
    }
}
