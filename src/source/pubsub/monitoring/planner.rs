//! Many names in one call to Cloud Monitoring.
//!
//! Google bills each series returned, so a batch takes a name along only if it would soon be read
//! anyway. Names that were read together then fall due together.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::{
    FutureExt,
    future::{BoxFuture, OptionFuture},
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{BatchReply, Monitoring, Query, SeriesSet, last_level};
use crate::{
    base::{ErrorKind, RateLimiter, Result, SharedTask, backoff_delay, spawn_shared},
    poller::{Demand, Entry, Group, Planner},
};

/// The most strings that a filter's `one_of` takes.
const MAX_NAMES: usize = 100;
/// The most characters that the encoded names may take in a URL. Filters of about 11,000 characters
/// are reported to be refused.
const MAX_ENCODED: usize = 7_500;
/// How long a batch waits for more names.
const GATHER: Duration = Duration::from_millis(100);
/// After so many failed requests in a row, Monitoring counts as down until one succeeds. The first
/// failed batch is thus retried as a batch.
const DOWN_AFTER: u32 = 2;
/// While Monitoring is down, retries are gathered into a batch for this long, and one name in each
/// such interval is read alone. That single read shows whether only batches fail, as when one name
/// spoils them.
const DOWN_INTERVAL: Duration = Duration::from_secs(1);
const PROBE_BURST: u32 = 2;
/// A batch takes a name along only if it was asked for within this time.
const ASKED_LATELY: Duration = Duration::from_mins(1);

type BatchGroup = Group<BatchPlanner>;
type BatchEntry = Arc<Entry<BatchPlanner>>;

pub(crate) struct BatchPlanner {
    client: Arc<dyn Monitoring>,
    query: Query,
    state: Mutex<Batches>,
    /// Limits the single reads while Monitoring is down.
    probes: Mutex<RateLimiter>,
}

#[derive(Default)]
struct Batches {
    /// The batch that still takes names.
    open: Option<(Arc<Mutex<Batch>>, SharedTask<()>)>,
    /// The batch that each name is in, until that batch has its reply.
    pending: HashMap<Arc<str>, SharedTask<()>>,
    /// Names that are kept out of batches, because Google rejected their batch or gave them a
    /// partial 0. Each is read alone until that succeeds.
    read_singly: HashSet<Arc<str>>,
    /// Each name's [`SeriesSet::last_level`], if that is above 0.
    levels: HashMap<Arc<str>, f64>,
    /// How many batches have failed in a row.
    batch_failures: u32,
    last_batch_failed_at: Option<Instant>,
    /// How many requests in a row, batches or single reads, have found Monitoring unavailable.
    request_failures: u32,
}

#[derive(Default)]
struct Batch {
    entries: Vec<BatchEntry>,
    encoded: usize,
}

impl Batch {
    fn try_add(&mut self, entry: &BatchEntry) -> bool {
        let quoted = format!("\"{}\",", entry.name);
        let encoded = self.encoded
            + url::form_urlencoded::byte_serialize(quoted.as_bytes()).map(str::len).sum::<usize>();
        let fits = self.entries.len() < MAX_NAMES && encoded <= MAX_ENCODED;
        if fits {
            self.entries.push(entry.clone());
            self.encoded = encoded;
        }
        fits
    }
}

impl Planner for BatchPlanner {
    type Scope = Query;
    type Name = Arc<str>;
    type Value = SeriesSet;

    const THROTTLED: &'static str = "Cloud Monitoring is throttling this credential, so reads are paused; \
                                     raise --pubsub-refresh or the project's quota";
    const SHARE_TIMEOUT: Duration = Duration::from_secs(3);

    fn is_complete(value: &SeriesSet) -> bool {
        !value.is_partial
    }

    fn read_alone(
        group: &Arc<BatchGroup>,
        entry: &BatchEntry,
        demand: Demand,
    ) -> BoxFuture<'static, ()> {
        let state = &mut *group.planner.state.lock();
        let started = Instant::now();
        let must_wait = state.is_down()
            && !state.read_singly.contains(&entry.name)
            && !group.planner.probes.lock().try_acquire(started);
        let batch = must_wait.then(|| state.join(group, entry, demand, DOWN_INTERVAL));
        let group = group.clone();
        let entry = entry.clone();
        async move {
            match OptionFuture::from(batch).await {
                Some(Ok(())) => {}
                Some(Err(error)) if group.planner.state.lock().is_down() => {
                    entry.record(Err(error.without_cloud_text()), started);
                }
                // With one name, `send` records any failure in the entry itself.
                _ => {
                    send(group, vec![entry], demand).await.ok();
                }
            }
        }
        .boxed()
    }

    fn share(
        group: &Arc<BatchGroup>,
        entry: &BatchEntry,
        demand: Demand,
    ) -> Option<SharedTask<()>> {
        let state = &mut *group.planner.state.lock();
        let avoided_for = match demand {
            _ if state.batch_failures < DOWN_AFTER => Duration::ZERO,
            Demand::Call => Self::SHARE_TIMEOUT,
            Demand::Background(_) => group.refresh / 2,
        };
        let has_just_failed =
            state.last_batch_failed_at.is_some_and(|at| at.elapsed() < avoided_for);
        let is_avoided =
            state.read_singly.contains(&entry.name) || has_just_failed || state.is_down();
        (!is_avoided).then(|| state.join(group, entry, demand, GATHER))
    }

    fn removed(&self, entry: &BatchEntry) {
        let state = &mut *self.state.lock();
        state.read_singly.remove(&entry.name);
        state.levels.remove(&entry.name);
    }
}

impl BatchPlanner {
    pub(crate) fn new(client: Arc<dyn Monitoring>, query: Query) -> Self {
        let probes = Mutex::new(RateLimiter::new(DOWN_INTERVAL, PROBE_BURST));
        Self { client, query, state: Mutex::default(), probes }
    }
}

async fn run(
    group: Arc<BatchGroup>,
    batch: Arc<Mutex<Batch>>,
    demand: Demand,
    gather: Duration,
) -> Result<()> {
    sleep(gather).await;
    let entries = group.planner.state.lock().close(&group, &batch);
    let outcome = send(group.clone(), entries.clone(), demand).await;
    let pending = &mut group.planner.state.lock().pending;
    for entry in entries {
        pending.remove(&entry.name);
    }
    outcome
}

impl Batches {
    fn is_down(&self) -> bool {
        self.request_failures >= DOWN_AFTER
    }

    /// Puts the entry into a batch, unless it is in one, and returns that batch's task. A new batch
    /// takes more names for the time `gather`.
    fn join(
        &mut self,
        group: &Arc<BatchGroup>,
        entry: &BatchEntry,
        demand: Demand,
        gather: Duration,
    ) -> SharedTask<()> {
        if let Some(task) = self.pending.get(&entry.name) {
            return task.clone();
        }
        let open = self.open.take().filter(|(batch, _)| batch.lock().try_add(entry));
        let (_, task) = self.open.insert(open.unwrap_or_else(|| {
            let batch = Arc::new(Mutex::new(Batch::default()));
            batch.lock().try_add(entry);
            (batch.clone(), spawn_shared(run(group.clone(), batch, demand, gather)))
        }));
        self.pending.insert(entry.name.clone(), task.clone());
        task.clone()
    }

    /// Records the level in a reply, and returns the name's last known level. A partial reply
    /// cannot lower it.
    fn update_level(&mut self, group: &BatchGroup, name: &Arc<str>, found: &SeriesSet) -> f64 {
        let earlier = self.levels.remove(name).unwrap_or(0.0);
        let level = match last_level(&found.series, &group.planner.query.metric) {
            Some(level) if found.is_partial => level.max(earlier),
            Some(level) => level,
            None => earlier,
        };
        // The entry may have been removed while its request was under way.
        if level > 0.0 && group.entry(name).is_some() {
            self.levels.insert(name.clone(), level);
        }
        level
    }

    /// Closes a batch and returns its entries. Spare room is filled with the names whose readings
    /// are oldest, if those are past half their refresh.
    fn close(&mut self, group: &BatchGroup, batch: &Arc<Mutex<Batch>>) -> Vec<BatchEntry> {
        let open = self.open.take_if(|(open, _)| Arc::ptr_eq(open, batch));
        let batch = &mut *batch.lock();
        if let Some((_, task)) = open.filter(|_| batch.entries.len() < MAX_NAMES) {
            let mut others = group.entries();
            others.retain(|entry| {
                let is_free = !self.pending.contains_key(&entry.name)
                    && !self.read_singly.contains(&entry.name);
                is_free
                    && entry.is_wanted(ASKED_LATELY)
                    && entry.read_at().is_some_and(|at| at.elapsed() >= group.refresh / 2)
            });
            others.sort_by_cached_key(|entry| entry.read_at());
            let added = others.iter().take_while(|entry| batch.try_add(entry));
            self.pending.extend(added.map(|entry| (entry.name.clone(), task.clone())));
        }
        std::mem::take(&mut batch.entries)
    }
}

/// Sends one request, and records each entry's outcome. It returns an error only if a batch failed
/// as a whole, so that its entries got no outcome.
async fn send(group: Arc<BatchGroup>, entries: Vec<BatchEntry>, demand: Demand) -> Result<()> {
    let planner = &group.planner;
    let started = Instant::now();
    let names: Vec<_> = entries.iter().map(|entry| entry.name.clone()).collect();
    let reply: Result<BatchReply> =
        group.queue.send(demand, planner.client.list_series(&planner.query, &names)).await;
    let state = &mut *planner.state.lock();
    let is_unavailable = reply.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unavailable);
    state.request_failures =
        if is_unavailable { state.request_failures.saturating_add(1) } else { 0 };
    let error = match reply {
        Ok(outcomes) => {
            if names.len() > 1 {
                state.batch_failures = 0;
                state.last_batch_failed_at = None;
            }
            for (entry, outcome) in entries.iter().zip(outcomes) {
                let is_partial_zero = |found: &SeriesSet| {
                    let level = last_level(&found.series, &planner.query.metric);
                    found.is_partial && level.is_none_or(|level| level <= 0.0)
                };
                if names.len() > 1 && outcome.as_ref().is_ok_and(is_partial_zero) {
                    state.read_singly.insert(entry.name.clone());
                    entry.postpone(Duration::ZERO, None);
                } else {
                    state.read_singly.remove(&entry.name);
                    let outcome = outcome.map(|found| SeriesSet {
                        last_level: state.update_level(&group, &entry.name, &found),
                        ..found
                    });
                    entry.record(outcome, started);
                }
            }
            return Ok(());
        }
        Err(error) => error,
    };
    if matches!(error.kind(), ErrorKind::Invalid | ErrorKind::Limit) {
        state.read_singly.extend(names);
    }
    match (&entries[..], error.kind()) {
        ([alone], _) => alone.record(Err(error), started),
        // These errors are about the credential, the project or the metric, so each name would get
        // the same if it were read alone.
        (
            _,
            ErrorKind::Denied | ErrorKind::NotFound | ErrorKind::Unresolved | ErrorKind::Throttled,
        ) => {
            let error = error.without_cloud_text();
            for entry in &entries {
                entry.record(Err(error.clone()), started);
            }
        }
        (_, ErrorKind::Unavailable) => {
            state.batch_failures = state.batch_failures.saturating_add(1);
            state.last_batch_failed_at = Some(Instant::now());
            let delay = backoff_delay(1, fastrand::f64(), None).min(group.refresh / 4);
            for entry in &entries {
                entry.postpone(delay, None);
            }
            return Err(error);
        }
        _ => {
            for entry in &entries {
                entry.postpone(Duration::ZERO, None);
            }
            return Err(error);
        }
    }
    Ok(())
}
