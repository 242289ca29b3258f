//! One entity's `$management` node. No link is ever attached to the entity itself.

use std::{
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use fe2o3_amqp::session::SessionHandle;
use secrecy::{ExposeSecret, SecretString};
use tokio::time::{Instant, timeout};

use super::{
    connection::{AmqpClient, AmqpConnection, REQUEST_TIMEOUT},
    encoding::Item,
    errors::{AmqpFault, NodeError},
    link::LinkPair,
    message::{PeekedMessage, SessionId},
    request::{AmqpReply, AmqpRequest, NodeOperation, SessionFilter},
};
use crate::{
    base::{Outcomes, Result},
    source::servicebus::{Credential, Name, Parent, sas},
};

/// A SAS token is replaced this long before it expires.
const RENEW_EARLY: Duration = Duration::from_mins(5);

/// The operations of a `$management` node. Each call is one request. Only an empty page means that
/// there is no more, and a short one does not. Tests implement this too, to run on a paused clock.
#[async_trait::async_trait]
pub(super) trait ManagementNode: Send {
    /// Up to `count` messages, from this sequence number on.
    async fn peek(&mut self, from: i64, count: u32) -> Result<Vec<PeekedMessage>, NodeError>;

    async fn sessions(
        &mut self,
        filter: SessionFilter,
        skip: u32,
    ) -> Result<SessionPage, NodeError>;

    /// How many times the node's links have been attached.
    fn attachments(&self) -> u32;

    /// The time that messages' times are compared with, in milliseconds since 1970.
    fn now(&self) -> i64 {
        SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64
    }
}

pub(super) struct SessionPage {
    pub(super) ids: Vec<SessionId>,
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
    /// The last token that was sent to `$cbs`.
    token: SentToken,
}

struct SentToken {
    secret: SecretString,
    sent_at: Instant,
}

#[async_trait::async_trait]
impl ManagementNode for AmqpNode {
    async fn peek(&mut self, from: i64, count: u32) -> Result<Vec<PeekedMessage>, NodeError> {
        let reply = self.request(NodeOperation::Peek { from, count }).await?;
        let messages = match reply.field("messages") {
            Some(messages) => messages.elements(),
            None if reply.status == 200 && !reply.body().is_some_and(Item::is_map) => None,
            None => Some(Vec::new()),
        };
        let decode = |item: Item<'_>| PeekedMessage::decode(item.field("message")?.binary()?);
        let decoded = messages.and_then(|all| all.into_iter().map(decode).collect());
        decoded.ok_or_else(NodeError::malformed)
    }

    async fn sessions(
        &mut self,
        filter: SessionFilter,
        skip: u32,
    ) -> Result<SessionPage, NodeError> {
        let reply = self.request(NodeOperation::ListSessions { filter, skip }).await?;
        let listed = match reply.field("sessions-ids") {
            Some(listed) => listed.elements(),
            None if reply.status == 200 => None,
            None => Some(Vec::new()),
        };
        let digest = |item: Item<'_>| item.text().map(SessionId::of);
        let ids = listed.and_then(|all| all.into_iter().map(digest).collect());
        let skip = reply.field("skip").and_then(|skip| skip.integer()?.try_into().ok());
        Ok(SessionPage { ids: ids.ok_or_else(NodeError::malformed)?, skip: skip.unwrap_or(0) })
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
        let outcome = timeout(REQUEST_TIMEOUT, Box::pin(self.attempt_twice(operation))).await;
        let outcome = outcome.unwrap_or(Err(AmqpFault::TimedOut));
        let AmqpClient { endpoint, credential, .. } = &*self.client;
        let outcome =
            outcome.map_err(|fault| fault.explain(endpoint.host(), credential, Some(&self.parent)));
        let counted = outcome.as_ref().map(drop).map_err(|error| error.clone().into_error());
        self.requests.count("servicebus-amqp", &counted);
        outcome
    }

    /// Sends a request, and tries once more if new links or a new connection may succeed.
    async fn attempt_twice(&mut self, operation: NodeOperation) -> Result<AmqpReply, AmqpFault> {
        let had_links = self.attached.is_some();
        let fault = match self.attempt(operation).await {
            Ok(reply) => return Ok(reply),
            Err(fault) => fault,
        };
        let is_redialled = fault.may_be_failover() && self.client.redial.request();
        if fault.is_worth_reopening(had_links || is_redialled) {
            return self.attempt(operation).await;
        }
        Err(fault)
    }

    /// Sends one request. The links are kept only if it succeeds, so that the next request cannot
    /// meet a late reply or an old token.
    async fn attempt(&mut self, operation: NodeOperation) -> Result<AmqpReply, AmqpFault> {
        let kept =
            self.attached.take().filter(|it| it.connection.is_usable() && !it.links.has_ended());
        let audience = format!("sb://{}/{}", self.client.endpoint.host(), self.address);
        // Get the token before connecting, because Service Bus closes a connection that has sent no
        // token within 20 seconds.
        let (kind, token) =
            Self::token(&self.client.credential, &audience, kept.as_ref().map(|kept| &kept.token))
                .await?;
        let put = AmqpRequest::put_token(&audience, kind, &token);
        let attached = if let Some(mut kept) = kept {
            if kept.token.secret.expose_secret() != token.expose_secret() {
                kept.connection.put_token(put).await?;
                kept.token = SentToken { secret: token, sent_at: Instant::now() };
            }
            kept
        } else {
            let connection = self.client.connection().await?;
            // Begin the session before sending the token, because that shows whether the connection
            // is still alive.
            let session = connection.begin().await?;
            connection.put_token(put).await?;
            let links = attach_in_task(session, self.address.clone()).await?;
            self.attachments = self.attachments.wrapping_add(1);
            Box::new(Attached {
                links,
                connection,
                token: SentToken { secret: token, sent_at: Instant::now() },
            })
        };
        let reply = attached.links.request(AmqpRequest::of(operation)).await?;
        let reply = reply.accepted()?;
        self.attached = Some(attached);
        Ok(reply)
    }

    /// The token that should be in force now, and its type.
    async fn token(
        credential: &Credential,
        audience: &str,
        last: Option<&SentToken>,
    ) -> Result<(&'static str, SecretString)> {
        const SAS: &str = "servicebus.windows.net:sastoken";
        let fresh = last
            .filter(|last| last.sent_at.elapsed() + RENEW_EARLY < sas::LIFETIME)
            .map(|last| &last.secret);
        Ok(match (credential, fresh) {
            (Credential::Identity(tokens), _) => ("jwt", tokens.get().await?),
            (Credential::Signature(token), _) | (Credential::Key { .. }, Some(token)) => {
                (SAS, token.clone())
            }
            (Credential::Key { rule, key }, None) => {
                let rule = rule.expose_secret();
                let key = key.expose_secret();
                (SAS, sas::token(audience, rule, key, SystemTime::now()).into())
            }
        })
    }
}

/// Attaches in a task of its own, which outlives a caller that times out. If the peer's answer
/// arrives just as an attach is dropped, `fe2o3-amqp` ends the whole connection.
async fn attach_in_task(session: SessionHandle<()>, node: String) -> Result<LinkPair, AmqpFault> {
    let attach = async move { LinkPair::attach(session, &node).await };
    match tokio::spawn(timeout(REQUEST_TIMEOUT, attach)).await {
        Ok(attached) => attached.unwrap_or(Err(AmqpFault::TimedOut)),
        Err(_) => Err(AmqpFault::Detached),
    }
}
