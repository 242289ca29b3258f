//! Tracing, the deadline and the size limit, for every method.

use std::time::Duration;

use http::Response;
use tonic::{Code, Status};
use tower::{BoxError, timeout::error::Elapsed};
use tower_http::trace::{DefaultOnFailure, GrpcMakeClassifier, TraceLayer};
use tracing::Level;

pub(super) const MAX_REQUEST: usize = 256 << 10;
/// KEDA's polls have no deadline of their own. For a stream this covers only its opening.
pub(super) const DEADLINE: Duration = Duration::from_millis(7_900);

/// All at debug level: a trigger's fault is logged when it starts and ends, not at every poll.
pub(super) fn trace() -> TraceLayer<GrpcMakeClassifier> {
    TraceLayer::new_for_grpc().on_failure(DefaultOnFailure::new().level(Level::DEBUG))
}

pub(super) fn name_deadline(error: BoxError) -> BoxError {
    if error.is::<Elapsed>() {
        return Status::unavailable(
            "the call did not end within 8 seconds; check the scaler's load and log",
        )
        .into();
    }
    error
}

/// Tonic refuses a large message by its length prefix, unread, with a code that nothing else here gives.
pub(super) fn name_size_limit<B: Default>(response: Response<B>) -> Response<B> {
    let code =
        response.headers().get(Status::GRPC_STATUS).map(|code| Code::from_bytes(code.as_bytes()));
    if code == Some(Code::OutOfRange) {
        return Status::resource_exhausted(
            "the request is over the limit of 256 KiB; shorten the trigger's metadata",
        )
        .into_http();
    }
    response
}
