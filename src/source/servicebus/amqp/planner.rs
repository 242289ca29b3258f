//! One entity's readings under one credential. No request serves two entities, so each is read alone.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::{sync::Mutex as AsyncMutex, time::Instant};
use tracing::warn;

use super::{
    budget::PeekBudget,
    errors::NodeError,
    message::PeekedMessage,
    node::{ManagementNode, SessionPage},
    reader::{EntityReader, Peeked},
    request::SessionFilter,
};
use crate::{
    base::{Cached, Fingerprint, Result, SharedTask},
    poller::{CredentialQueue, Demand, Entry, Group, Planner},
    source::servicebus::{Name, Parent, PeekQuery},
};

pub(crate) const PARTITIONED: &str =
    "The entity is partitioned, so peeking can miss messages, and the value is a lower bound";

pub(crate) struct AmqpPlanner {
    entity: Fingerprint,
    /// Locked for a whole read, so the entity has one request under way at a time.
    state: AsyncMutex<EntityState>,
    /// The running read of each query. A second read joins it, since it would otherwise only wait
    /// behind it.
    reads: Mutex<HashMap<PeekQuery, Cached<()>>>,
    active_count: Mutex<Option<u32>>,
    is_partitioned: AtomicBool,
}

struct EntityState {
    node: Box<dyn ManagementNode>,
    reader: EntityReader,
}

impl AmqpPlanner {
    pub(super) fn new(
        entity: Fingerprint,
        node: Box<dyn ManagementNode>,
        budget: Arc<PeekBudget>,
    ) -> Self {
        let state = EntityState { node, reader: EntityReader::new(budget) }.into();
        Self {
            entity,
            state,
            reads: Mutex::default(),
            active_count: Mutex::default(),
            is_partitioned: AtomicBool::new(false),
        }
    }

    /// Sets the management API's latest count of active messages. It is `None` if that is unknown
    /// or 0.
    pub(crate) fn set_active_count(&self, count: Option<u32>) {
        *self.active_count.lock() = count;
    }

    pub(crate) fn is_partitioned(&self) -> bool {
        self.is_partitioned.load(Ordering::Relaxed)
    }

    async fn read(
        &self,
        entry: &Entry<Self>,
        queue: &CredentialQueue,
        demand: Demand,
    ) -> Result<Peeked> {
        let EntityState { node, reader } = &mut *self.state.lock().await;
        let mut node = Metered { node: &mut **node, entry, queue, demand, has_sent: false };
        let active_count = *self.active_count.lock();
        let outcome = reader.read(&mut node, entry.name, active_count).await;
        if reader.is_partitioned() && !self.is_partitioned.swap(true, Ordering::Relaxed) {
            warn!("{PARTITIONED}. queue-scaler check says which entity");
        }
        outcome
    }
}

impl Planner for AmqpPlanner {
    type Scope = (Parent, Name);
    type Name = PeekQuery;
    type Value = Peeked;

    const THROTTLED: &'static str = "Service Bus is throttling AMQP requests; lower the load on the namespace, lower peekLimit, or move to the Premium tier";
    const SHARE_TIMEOUT: Duration = Duration::ZERO;

    fn is_complete(value: &Peeked) -> bool {
        value.incomplete.is_none()
    }

    /// All of a credential's entities share one connection.
    fn needs_own_connection(_: &PeekQuery) -> bool {
        false
    }

    fn read_alone(
        group: &Arc<Group<Self>>,
        entry: &Arc<Entry<Self>>,
        demand: Demand,
    ) -> BoxFuture<'static, ()> {
        let start = || {
            let own = group.clone();
            let entry = entry.clone();
            let started = Instant::now();
            let reading = entry.clone();
            let read = async move { own.planner.read(&reading, &own.queue, demand).await };
            group.queue.send_for(Some(group.planner.entity), demand, Box::pin(read)).map(
                move |outcome| {
                    entry.record(outcome, started);
                    Ok(())
                },
            )
        };
        // A finished read always counts as expired, so only a running one is joined.
        let mut reads = group.planner.reads.lock();
        reads.entry(entry.name).or_default().get(|_| true, start).map(drop).boxed()
    }

    fn share(_: &Arc<Group<Self>>, _: &Arc<Entry<Self>>, _: Demand) -> Option<SharedTask<()>> {
        None
    }

    fn removed(&self, entry: &Arc<Entry<Self>>) {
        self.reads.lock().remove(&entry.name);
    }
}

/// Counts each request against the namespace's rate, and each reply as progress.
struct Metered<'a> {
    node: &'a mut dyn ManagementNode,
    entry: &'a Entry<AmqpPlanner>,
    queue: &'a CredentialQueue,
    demand: Demand,
    /// The first request is not counted here, because the poller counted it when the read began.
    has_sent: bool,
}

impl Metered<'_> {
    fn count(&mut self) {
        if self.has_sent {
            self.entry.record_progress();
            self.queue.count(self.demand);
        }
        self.has_sent = true;
    }
}

#[async_trait::async_trait]
impl ManagementNode for Metered<'_> {
    async fn peek(&mut self, from: i64, count: u32) -> Result<Vec<PeekedMessage>, NodeError> {
        self.count();
        self.node.peek(from, count).await
    }

    async fn sessions(
        &mut self,
        filter: SessionFilter,
        skip: u32,
    ) -> Result<SessionPage, NodeError> {
        self.count();
        self.node.sessions(filter, skip).await
    }

    fn attachments(&self) -> u32 {
        self.node.attachments()
    }

    fn now(&self) -> i64 {
        self.node.now()
    }
}
