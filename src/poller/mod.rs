//! Reuse, batches and rate limits: everything between a trigger's wish for a number and a request.
//!
//! - An *entry* is one thing to read under one credential. Calls and streams put demand on it.
//! - A *group* is the entries that one request can serve. Its [`Planner`] picks the requests.
//! - A *credential queue* is one credential's groups at a scheduler. Failures pause it, and background polls take turns by it.
//! - A *scheduler* serves a Service Bus namespace or a Google project. It has the rate limit, and throttling
//!   pauses all of it.
//!
//! Nothing is read without demand, and a scheduler with none runs no task.

mod backoff;

mod entry;
mod handle;

mod scheduler;

use std::{collections::HashMap, hash::Hash, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use tokio::time::Instant;

use self::scheduler::Scheduler;
pub(crate) use self::{
    entry::{Due, Entry, Reading},
    handle::{EntryWatch, Handle},
};
use crate::base::{Fingerprint, Pool, Result};

/// One cloud's way to serve a group's entries in few requests. It does no I/O.
pub(crate) trait Planner: Default + Sized + Send + 'static {
    /// What tells one group from another in a credential queue.
    type Scope: Clone + Eq + Hash + Send + Sync;
    /// What tells one entry from another in a group.
    type Name: Clone + Eq + Hash + Send + Sync;
    type Value: Send + Sync;
    type Request: Clone + Send + Sync;
    type Reply: Send;

    /// Told to other credentials while their scheduler is paused.
    const THROTTLED: &'static str;

    /// The next step towards a reading for `name`, which is due and not being read.
    fn next_request(
        &mut self,
        name: &Self::Name,
        entry: &Arc<Entry<Self::Value>>,
        entries: &Entries<Self>,
        now: Instant,
    ) -> Decision<Self>;

    /// Records a reply in the entries. An error that is returned goes to every entry that the request
    /// was for. An entry that is given nothing stays due, and is decided on again.
    fn apply_reply(
        &mut self,
        request: Self::Request,
        reply: Result<Self::Reply>,
        entries: &Entries<Self>,
        started: Instant,
    ) -> Result<()>;
}

pub(crate) type Entries<P> = HashMap<<P as Planner>::Name, Arc<Entry<<P as Planner>::Value>>>;

pub(crate) enum Decision<P: Planner> {
    /// A request, and the entries that need no other while it runs.
    Send(P::Request, Vec<Arc<Entry<P::Value>>>),
    /// Ask again at this time, or as soon as any request ends.
    Wait(Instant),
}

/// Makes one request for a group.
pub(crate) type Fetch<P> = Arc<
    dyn Fn(<P as Planner>::Request) -> BoxFuture<'static, Result<<P as Planner>::Reply>>
        + Send
        + Sync,
>;

/// Where an entry is.
pub(crate) struct EntryKey<P: Planner> {
    /// A Service Bus namespace or a Google project, say.
    pub(crate) endpoint: String,
    pub(crate) credential: Fingerprint,
    pub(crate) scope: P::Scope,
    pub(crate) name: P::Name,
}

/// All readings of one cloud.
pub(crate) struct Poller<P: Planner> {
    schedulers: Pool<String, Scheduler<P>>,
    refresh: Duration,
    /// Requests a second to one scheduler that streams may fill up to.
    rate: Option<f64>,
}

impl<P: Planner> Poller<P> {
    pub(crate) fn new(refresh: Duration, rate: Option<f64>) -> Self {
        Self { schedulers: Pool::default(), refresh, rate }
    }

    /// The entry is shared with, and lives as long as, every handle with the same key.
    pub(crate) fn open(&self, key: EntryKey<P>, fetch: Fetch<P>) -> Arc<Handle<P>> {
        let scheduler = self.schedulers.share(key.endpoint.clone(), || Scheduler::new(self.rate));
        let entry = scheduler.join(&key, fetch, self.refresh);
        Arc::new(Handle { scheduler, key, entry })
    }
}
