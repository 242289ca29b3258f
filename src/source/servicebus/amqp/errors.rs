//! Turns a failure on an AMQP connection into a kind and a fix.
//!
//! <https://learn.microsoft.com/azure/service-bus-messaging/service-bus-amqp-troubleshoot>

use fe2o3_amqp::{
    connection::ConnectionStopReason,
    link::{
        DetachError, LinkStateError, ReceiverAttachError, RecvError, SendError, SenderAttachError,
        SessionStopReason,
    },
    types::{definitions, primitives::Value},
};

use crate::{
    base::{Error, ErrorKind},
    source::servicebus::{
        Credential, Parent,
        refusal::{FAILED_OVER, Rights, cloud_text, denial, is_failover, is_throttle},
    },
};

const LISTENING: Rights = Rights {
    claim: "Listen",
    missing: "peeking and listing sessions need the Listen right; use a shared access policy that has it",
    role: "Azure Service Bus Data Receiver",
};

#[derive(Clone)]
pub(super) enum AmqpFault {
    /// Service Bus refused, in a reply or by closing a link. Only a reply has a status.
    Refused {
        status: Option<i64>,
        condition: String,
        description: String,
    },
    /// The link, its session or its connection ended, as they routinely do.
    Detached,
    TimedOut,
    Oversized,
    Other(Error),
}

/// Why a node gave no count.
#[derive(Clone)]
pub(super) enum NodeError {
    /// The entity is disabled, so no receiver could get its messages.
    Disabled,
    /// The entity forwards its messages, and so refuses to be peeked.
    Forwards,
    Oversized,
    Failed(Error),
}

impl AmqpFault {
    /// Whether a namespace that has been failed over could answer so: with a refusal, a "not found"
    /// or a 503.
    pub(super) fn may_be_failover(&self) -> bool {
        match self {
            Self::Refused { status: Some(status), .. } => {
                matches!(status, 401 | 403 | 404 | 410 | 503)
            }
            Self::Refused { status: None, condition, .. } => {
                ["auth-failed", "unauthorized-access", "not-allowed", "not-found", "server-busy"]
                    .iter()
                    .any(|name| condition.ends_with(name))
            }
            _ => false,
        }
    }

    /// Whether a retry on new links may succeed. A refusal is retried only if it came on old links
    /// or an old connection, since their token may have expired, or the entity may have been
    /// recreated.
    pub(super) fn is_worth_reopening(&self, was_old: bool) -> bool {
        match self {
            Self::Detached => true,
            Self::Refused { status, .. } => was_old && matches!(status, None | Some(401 | 404)),
            _ => false,
        }
    }

    /// `parent` is `None` for a fault in opening a connection.
    pub(super) fn explain(
        self,
        host: &str,
        credential: &Credential,
        parent: Option<&Parent>,
    ) -> NodeError {
        const HEALTH: &str = "if it lasts, see the namespace's Resource health";
        let unavailable = |cause| {
            NodeError::Failed(
                ErrorKind::Unavailable.error(format!("Service Bus {cause}; {HEALTH}")),
            )
        };
        let (status, condition, description) = match self {
            Self::Refused { status, condition, description } => (status, condition, description),
            Self::Detached => return unavailable("keeps closing the AMQP link"),
            Self::TimedOut => return unavailable("did not answer over AMQP in time"),
            Self::Oversized => return NodeError::Oversized,
            Self::Other(error) => return NodeError::Failed(error),
        };
        let name = condition.rsplit(':').next().unwrap_or_default();
        let (kind, message) = match (name, status) {
            ("entity-disabled", _) => return NodeError::Disabled,
            _ if description.contains("with auto-forwarding enabled") => return NodeError::Forwards,
            ("message-size-exceeded", _) => return NodeError::Oversized,
            ("server-busy", _) | (_, Some(429 | 503)) => (
                if is_throttle(status, &description) { ErrorKind::Throttled } else { ErrorKind::Busy },
                "Service Bus is busy or throttling; lower the load on the namespace, lower peekLimit, or move to the Premium tier".into(),
            ),
            _ if is_failover(&description) => (ErrorKind::Unavailable, FAILED_OVER.into()),
            ("resource-limit-exceeded", _) => (
                ErrorKind::Limit,
                "the namespace is at its limit of AMQP connections or links; use fewer credentials, or a higher tier".into(),
            ),
            ("auth-failed" | "unauthorized-access", _) | (_, Some(401 | 403)) if name != "not-allowed" => (
                ErrorKind::Denied,
                format!("Service Bus refused the credential: {}", denial(credential, &description, &LISTENING)),
            ),
            ("not-found", _) | (_, Some(404 | 410)) => (ErrorKind::NotFound, parent.map_or("there is no such namespace; correct its name", Parent::missing).into()),
            ("not-allowed" | "argument-error", _) | (_, Some(400)) => (
                ErrorKind::Unresolved,
                "Service Bus does not allow this on the entity; check that it is a queue or a subscription, and for sessionCount that it requires sessions".into(),
            ),
            _ => (ErrorKind::Unavailable, format!("Service Bus failed; {HEALTH}")),
        };
        let is_code = condition.len() <= 64
            && condition.bytes().all(|b| b.is_ascii_lowercase() || b".:-".contains(&b));
        let code =
            [Some("AMQP".into()), status.map(|it| it.to_string()), is_code.then_some(condition)];
        let code: Vec<String> = code.into_iter().flatten().collect();
        let error = kind.error(format!("{message} ({})", code.join(" ").trim_end()));
        NodeError::Failed(error.with_cloud_text(&cloud_text(&description, host)))
    }
}

impl NodeError {
    pub(super) fn malformed() -> Self {
        Self::Failed(ErrorKind::Unavailable.error(
            "the AMQP reply is not one that Service Bus gives; check the host and --amqp-port",
        ))
    }

    pub(super) fn into_error(self) -> Error {
        match self {
            Self::Failed(error) => error,
            Self::Disabled => ErrorKind::Unresolved.error("the entity is disabled; enable it"),
            Self::Forwards => ErrorKind::Unresolved.error("the entity forwards its messages; scale on its destination"),
            Self::Oversized => ErrorKind::Limit.error("a peeked message is over the limit of 16 MiB; scale this entity on messageCount, with no peekLimit"),
        }
    }
}

impl From<Error> for AmqpFault {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<definitions::Error> for AmqpFault {
    fn from(error: definitions::Error) -> Self {
        match serde_amqp::to_value(&error.condition) {
            Ok(Value::Symbol(condition)) if !condition.0.ends_with("forced") => {
                let description = error.description.unwrap_or_default();
                Self::Refused { status: None, condition: condition.0, description }
            }
            _ => Self::Detached,
        }
    }
}

/// Converts the errors of `fe2o3-amqp`, which has a type for each step. The listed variants wrap
/// the broker's own error, and any other counts as `Detached`.
macro_rules! peer_errors {
    ($($type:ident: $($variant:ident)|+;)*) => {$(
        impl From<$type> for AmqpFault {
            fn from(error: $type) -> Self {
                match error {
                    $($type::$variant(inner) => inner.into(),)+
                    _ => Self::Detached,
                }
            }
        }
    )*};
}

peer_errors! {
    ConnectionStopReason: RemoteClosedWithError;
    SessionStopReason: RemoteEndedWithError | ConnectionStopped;
    SenderAttachError: RemoteClosedWithError | SessionStopped;
    ReceiverAttachError: RemoteClosedWithError | SessionStopped;
    DetachError: RemoteDetachedWithError | RemoteClosedWithError | SessionStopped;
    LinkStateError: RemoteDetachedWithError | RemoteClosedWithError | SessionStopped;
    SendError: LinkStateError | Detached;
}

impl From<RecvError> for AmqpFault {
    fn from(error: RecvError) -> Self {
        match error {
            RecvError::MessageSizeExceeded(_) => Self::Oversized,
            RecvError::LinkStateError(inner) => inner.into(),
            _ => Self::Detached,
        }
    }
}
