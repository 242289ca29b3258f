//! Turns a failed request to Google into an error that names the cause and the fix.

use google_cloud_gax::error::{
    Error as SdkError,
    rpc::{Code, StatusDetails},
};

use crate::{
    base::{Error, ErrorKind, root_cause, text},
    cloud::{google::GoogleTokens, token::own_error},
};

/// One kind of request to Google, with the words that its errors use.
pub(super) struct ApiCall {
    /// The request's label in the scaler's metrics.
    pub(super) label: &'static str,
    service: &'static str,
    api: &'static str,
    role: &'static str,
    not_found: &'static str,
    throttled: &'static str,
    /// Whether the request carries messages, so that the topic's message storage policy applies.
    moves_messages: bool,
}

pub(super) const LIST_SERIES: ApiCall = ApiCall {
    label: "monitoring",
    service: "Cloud Monitoring",
    api: "monitoring.googleapis.com",
    role: "roles/monitoring.viewer on the project",
    not_found: "it knows no such metric or project; check mode and the project's ID",
    throttled: "raise --pubsub-refresh or the project's quota",
    moves_messages: false,
};

pub(super) const DESCRIBE: ApiCall = ApiCall {
    label: "pubsub",
    service: "Pub/Sub",
    api: "pubsub.googleapis.com",
    role: "roles/pubsub.viewer on both subscriptions",
    not_found: "it does not exist; create it or correct its name",
    throttled: "raise --wake-hold, or the quota for administrator operations in the credential's own project",
    moves_messages: false,
};

pub(super) const SEEK: ApiCall =
    ApiCall { role: "roles/pubsub.subscriber on the wake subscription", ..DESCRIBE };

pub(super) const PULL: ApiCall = ApiCall {
    throttled: "raise the quota for open StreamingPull connections",
    moves_messages: true,
    ..SEEK
};

pub(super) const ACKNOWLEDGE: ApiCall = ApiCall {
    label: "pubsub-acknowledge",
    throttled: "raise the quota for acknowledgements",
    ..PULL
};

impl ApiCall {
    pub(super) fn explain(&self, error: &SdkError, tokens: Option<&GoogleTokens>) -> Error {
        if let Some(own) = own_error(error) {
            return own;
        }
        let Some(code) = code(error) else {
            let cause = if error.is_timeout() {
                "it did not answer in time".into()
            } else if error.is_deserialization() {
                "its reply could not be read".into()
            } else {
                root_cause(error)
            };
            return self.unreachable(&cause);
        };
        let grantee = tokens.map_or_else(|| "the caller".into(), GoogleTokens::grantee);
        let (reason, consumer) = reason(error).unzip();
        let (kind, fix) = match (code, reason) {
            (Code::Unauthenticated, _) => {
                tokens.inspect(|tokens| tokens.invalidate());
                (
                    ErrorKind::Denied,
                    format!(
                        "it does not accept {grantee}; check that the account and its key are not deleted or disabled"
                    ),
                )
            }
            (Code::PermissionDenied, Some("SERVICE_DISABLED")) => (
                ErrorKind::Denied,
                format!(
                    "enable the API in the project that is charged for the request, which can be the \
                     credential's own: gcloud services enable {} --project {}",
                    self.api,
                    consumer.flatten().map_or("PROJECT".into(), |number| number.to_string())
                ),
            ),
            (Code::PermissionDenied, Some("ACCESS_TOKEN_SCOPE_INSUFFICIENT")) => (
                ErrorKind::Denied,
                "the token has only the node's access scopes; turn on Workload Identity for the node \
                 pool, or give it the scope cloud-platform".into(),
            ),
            (Code::PermissionDenied, Some("SECURITY_POLICY_VIOLATED")) => (
                ErrorKind::Denied,
                format!("VPC Service Controls block the request; give the perimeter an ingress rule for {grantee}"),
            ),
            (Code::PermissionDenied, Some("BILLING_DISABLED")) => {
                (ErrorKind::Denied, "turn on billing for the project".into())
            }
            (Code::PermissionDenied, _) => {
                (ErrorKind::Denied, format!("grant {grantee} {}", self.role))
            }
            (Code::NotFound, _) => (ErrorKind::NotFound, self.not_found.into()),
            (Code::ResourceExhausted, _) => {
                (ErrorKind::Throttled, format!("it is throttling; {}", self.throttled))
            }
            // The safety check has ruled out the other causes: a push or detached subscription.
            (Code::FailedPrecondition, _) if self.moves_messages => (
                ErrorKind::Unresolved,
                "the topic's message storage policy may bar this region; set --pubsub-endpoint to an \
                 allowed region's, such as https://europe-west1-pubsub.googleapis.com".into(),
            ),
            (Code::InvalidArgument | Code::FailedPrecondition | Code::OutOfRange, _) => {
                (ErrorKind::Invalid, "it rejects the request; check the names and mode".into())
            }
            _ => (ErrorKind::Unavailable, "if it lasts, see Google Cloud's service health".into()),
        };
        let http = error.http_status_code().map(|status| format!("HTTP {status}"));
        let signs: Vec<&str> =
            [http.as_deref(), Some(code.name()), reason].into_iter().flatten().collect();
        kind.error(format!("{} answered {}: {fix}", self.service, signs.join(", ")))
            .with_cloud_text(error.status().map_or("", |status| &status.message))
            .with_retry_after(error.http_headers().unwrap_or(&http::HeaderMap::new()))
    }

    fn unreachable(&self, cause: &str) -> Error {
        ErrorKind::Unavailable.error(format!(
            "{} cannot be reached ({cause}); check the scaler's egress",
            self.service
        ))
    }
}

pub(super) fn setup_error(error: impl std::fmt::Display) -> Error {
    ErrorKind::Unresolved.error(format!(
        "Google's client cannot be set up ({error}); check the endpoint flags and the CA roots"
    ))
}

/// The error's gRPC code. An error from a proxy or a front end has only an HTTP status, which is
/// mapped to one.
fn code(error: &SdkError) -> Option<Code> {
    let given = error.status().map(|status| status.code).filter(|code| *code != Code::Unknown);
    given.or_else(|| {
        Some(match error.http_status_code()? {
            400 => Code::InvalidArgument,
            401 => Code::Unauthenticated,
            403 => Code::PermissionDenied,
            404 => Code::NotFound,
            429 => Code::ResourceExhausted,
            _ => Code::Unavailable,
        })
    })
}

/// Google's reason for an error, and the number of the project that was charged. A project's ID is
/// left out, since it could have come from a Secret.
fn reason(error: &SdkError) -> Option<(&str, Option<u64>)> {
    error.status()?.details.iter().find_map(|detail| match detail {
        StatusDetails::ErrorInfo(info) if text::is_code(&info.reason) => {
            let consumer = info.metadata.get("consumer");
            let number = consumer.and_then(|name| name.strip_prefix("projects/")?.parse().ok());
            Some((info.reason.as_str(), number))
        }
        _ => None,
    })
}
