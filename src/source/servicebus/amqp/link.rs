//! A sender and a receiver on one node, which carry requests and their replies.
//!
//! Replies are matched to requests by message ID. The management client of `fe2o3-amqp` is not
//! used, because it takes whatever reply comes next. After a time-out that is an earlier request's
//! reply, and if it is a 204, the scaler would report a false zero.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering},
    },
};

use fe2o3_amqp::{
    Receiver, Sender,
    link::receiver::CreditMode,
    session::SessionHandle,
    types::messaging::{Body, MessageId},
};
use futures::channel::oneshot;
use parking_lot::Mutex;
use tokio::sync::Mutex as AsyncMutex;

use super::{
    encoding::EncodedBody,
    errors::AmqpFault,
    request::{AmqpReply, AmqpRequest},
};
use crate::cloud::MAX_REPLY;

/// How many frames a link or a session buffers. The default of `fe2o3-amqp` could hold gigabytes.
pub(super) const BUFFER: usize = 64;
const CREDIT: u32 = 100;

/// Together these make link names, reply addresses and message IDs unique. A broker may refuse a
/// reply address that another process uses.
static PROCESS: LazyLock<u64> = LazyLock::new(|| fastrand::u64(..));
static SERIAL: AtomicU64 = AtomicU64::new(0);

pub(super) struct LinkPair {
    sender: AsyncMutex<Sender>,
    receiver: AsyncMutex<Receiver>,
    reply_to: String,
    /// The requests that wait for a reply, by message ID.
    waiting: Mutex<HashMap<String, oneshot::Sender<AmqpReply>>>,
    /// Each pair has its own session, because Service Bus allows a session only 128 pairs. This
    /// field comes last, so that the session ends after its links.
    session: SessionHandle<()>,
}

impl LinkPair {
    pub(super) async fn attach(
        mut session: SessionHandle<()>,
        node: &str,
    ) -> Result<Self, AmqpFault> {
        let reply_to = unique("reply");
        let mut sender = Sender::builder().name(unique("request")).target(node);
        sender.buffer_size = BUFFER;
        let sender = sender.attach(&mut session).await?;
        let mut receiver = Receiver::builder()
            .name(&reply_to)
            .source(node)
            .target(reply_to.clone())
            .max_message_size(MAX_REPLY as u64)
            .credit_mode(CreditMode::Auto(CREDIT))
            .auto_accept(true);
        receiver.buffer_size = BUFFER;
        let receiver = receiver.attach(&mut session).await?;
        let sender = sender.into();
        let receiver = receiver.into();
        Ok(Self { sender, receiver, reply_to, waiting: Mutex::default(), session })
    }

    pub(super) fn has_ended(&self) -> bool {
        self.session.is_ended()
    }

    /// Sends a request and waits for its reply. Any number may be under way, and each may be dropped.
    pub(super) async fn request(&self, request: AmqpRequest) -> Result<AmqpReply, AmqpFault> {
        let id = unique("message");
        let (answer, reply) = oneshot::channel();
        let message = request.into_message(&id, &self.reply_to);
        self.waiting.lock().retain(|_, answer| !answer.is_canceled());
        self.waiting.lock().insert(id, answer);
        // Do not wait for the broker to acknowledge the delivery, since its reply tells the outcome
        // too.
        drop(self.sender.lock().await.send_batchable(message).await?);
        tokio::select! {
            biased;
            reply = reply => reply.map_err(|_| AmqpFault::Detached),
            Err(fault) = self.route_replies() => Err(fault),
        }
    }

    /// Passes each reply to the request that waits for it. Whichever request holds the receiver's
    /// lock does this for all of them, until its own reply has come.
    async fn route_replies(&self) -> Result<Infallible, AmqpFault> {
        let mut receiver = self.receiver.lock().await;
        loop {
            let message = receiver.recv::<Body<EncodedBody>>().await?.into_message();
            let id = message.properties.as_ref().and_then(|it| it.correlation_id.as_ref());
            if let Some(MessageId::String(id)) = id
                && let Some(answer) = self.waiting.lock().remove(id)
            {
                answer.send(AmqpReply::of(message)).ok();
            }
        }
    }
}

fn unique(kind: &str) -> String {
    format!("queue-scaler-{kind}-{:x}-{}", *PROCESS, SERIAL.fetch_add(1, Ordering::Relaxed))
}
