//! One entity's `$management` node. No link is ever attached to the entity itself.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use fe2o3_amqp::types::primitives::Value;
use secrecy::{ExposeSecret, SecretString};
use tokio::time::{Instant, timeout};

use super::{
    connection::{AmqpClient, AmqpConnection},
    errors::{AmqpFault, NodeError},
    link::LinkPair,
    message::PeekedMessage,
    request::{AmqpReply, AmqpRequest, NodeOperation, field},
};
use crate::{
    base::{Fingerprint, Outcomes, Result},
    source::servicebus::{Credential, Name, Parent, sas},
};

/// For a request, with whatever must be opened first.
const TIMEOUT: Duration = Duration::from_secs(6);
const RENEW_EARLY: Duration = Duration::from_mins(5);

/// Each call is one request, and `None` is Service Bus's word that there is nothing more. Tests have
/// another, on a paused clock.
#[async_trait::async_trait]
pub(super) trait ManagementNode: Send {
    /// Some messages from this sequence number on. It may be fewer than there are.
    async fn peek(
        &mut self,
        from: i64,
        count: u32,
    ) -> Result<Option<Vec<PeekedMessage>>, NodeError>;

    async fn sessions(&mut self, skip: u32) -> Result<Option<SessionPage>, NodeError>;

    /// How many times it has been attached.
    fn attachments(&self) -> u32;
}

pub(super) struct SessionPage {
    /// Digests, since the IDs are the workload's data.
    pub(super) ids: Vec<Fingerprint>,
    /// Where Service Bus says that the next page starts.
    pub(super) skip: u32,
}

pub(super) struct AmqpNode {
    client: Arc<AmqpClient>,
    parent: Parent,
    address: String,
    requests: Outcomes,
    attached: Option<Box<Attached>>,
    attachments: u32,
}

struct Attached {
    links: LinkPair,
    connection: Arc<AmqpConnection>,
    /// The last that was put, and when.
    token: (SecretString, Instant),
}

#[async_trait::async_trait]
impl ManagementNode for AmqpNode {
    async fn peek(
        &mut self,
        from: i64,
        count: u32,
    ) -> Result<Option<Vec<PeekedMessage>>, NodeError> {
        let reply = self.request(NodeOperation::Peek { from, count }).await?;
        if reply.status == 204 {
            return Ok(None);
        }
        let decode = |item| match field(item, "message")? {
            Value::Binary(bytes) => PeekedMessage::decode(bytes),
            _ => None,
        };
        let messages = reply.items("messages").and_then(|items| items.iter().map(decode).collect());
        messages.map(Some).ok_or_else(NodeError::malformed)
    }

    async fn sessions(&mut self, skip: u32) -> Result<Option<SessionPage>, NodeError> {
        let reply = self.request(NodeOperation::ListSessions { skip }).await?;
        if reply.status != 200 && reply.field("sessions-ids").is_none() {
            return Ok(None);
        }
        let digest = |item: &Value| match item {
            Value::String(id) => Some(Fingerprint::of([id.as_str()])),
            _ => None,
        };
        let ids = reply.items("sessions-ids").and_then(|items| items.iter().map(digest).collect());
        let skip = match reply.field("skip") {
            Some(Value::Int(skip)) => (*skip).try_into().unwrap_or(0),
            _ => 0,
        };
        Ok(Some(SessionPage { ids: ids.ok_or_else(NodeError::malformed)?, skip }))
    }

    fn attachments(&self) -> u32 {
        self.attachments
    }
}

impl AmqpNode {
    pub(super) fn new(
        client: Arc<AmqpClient>,
        parent: Parent,
        name: &Name,
        requests: Outcomes,
    ) -> Self {
        let address = format!("{}/$management", parent.path(name));
        Self { client, parent, address, requests, attached: None, attachments: 0 }
    }

    async fn request(&mut self, operation: NodeOperation) -> Result<AmqpReply, NodeError> {
        let was_old = self.attached.is_some();
        let attempts = async {
            match self.attempt(operation).await {
                Err(fault) if fault.is_worth_reopening(was_old) => self.attempt(operation).await,
                outcome => outcome,
            }
        };
        let outcome =
            timeout(TIMEOUT, Box::pin(attempts)).await.unwrap_or(Err(AmqpFault::TimedOut));
        let AmqpClient { endpoint, credential, .. } = &*self.client;
        let outcome =
            outcome.map_err(|fault| fault.explain(endpoint.host(), credential, Some(&self.parent)));
        let counted = outcome.as_ref().map(drop).map_err(|error| error.clone().into_error());
        self.requests.count("servicebus-amqp", &counted);
        outcome
    }

    /// The links are kept only if it succeeds, so no late reply and no old token is left behind.
    async fn attempt(&mut self, operation: NodeOperation) -> Result<AmqpReply, AmqpFault> {
        let kept =
            self.attached.take().filter(|it| it.connection.is_open() && !it.links.has_ended());
        let audience = format!("sb://{}/{}", self.client.endpoint.host(), self.address);
        // First, because Service Bus closes a connection that has had no token for 20 seconds.
        let (kind, token) =
            Self::token(&self.client.credential, &audience, kept.as_ref().map(|kept| &kept.token))
                .await?;
        let put = AmqpRequest::put_token(&audience, kind, &token);
        let attached = if let Some(mut kept) = kept {
            if kept.token.0.expose_secret() != token.expose_secret() {
                kept.connection.put_token(put).await?;
                kept.token = (token, Instant::now());
            }
            kept
        } else {
            let connection = self.client.connection().await?;
            // The session comes first, because it shows whether the connection is still alive.
            let session = connection.begin().await?;
            connection.put_token(put).await?;
            let links = LinkPair::attach(session, &self.address).await?;
            self.attachments = self.attachments.wrapping_add(1);
            Box::new(Attached { links, connection, token: (token, Instant::now()) })
        };
        attached.connection.mark_used();
        let reply = attached.links.request(AmqpRequest::of(operation)).await?;
        let reply = reply.accepted(matches!(operation, NodeOperation::ListSessions { .. }))?;
        self.attached = Some(attached);
        Ok(reply)
    }

    /// The token that should be in force now, and its type.
    async fn token(
        credential: &Credential,
        audience: &str,
        last: Option<&(SecretString, Instant)>,
    ) -> Result<(&'static str, SecretString)> {
        const SAS: &str = "servicebus.windows.net:sastoken";
        let fresh = last.filter(|(_, made)| made.elapsed() + RENEW_EARLY < sas::LIFETIME);
        Ok(match (credential, fresh) {
            (Credential::Identity(tokens), _) => ("jwt", tokens.get().await?),
            (Credential::Signature(token), _) | (Credential::Key { .. }, Some((token, _))) => {
                (SAS, token.clone())
            }
            (Credential::Key { rule, key }, None) => {
                let (rule, key) = (rule.expose_secret(), key.expose_secret());
                (SAS, sas::token(audience, rule, key, SystemTime::now()).into())
            }
        })
    }
}
