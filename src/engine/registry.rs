//! The triggers that somebody has asked about lately.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::Instant,
};

use super::{
    name::ObjectName,
    state::{Lifecycle, TriggerState, Usage},
};
use crate::{
    base::{ErrorKind, Fingerprint, Result},
    resolve::{Caller, Trust},
};

/// As many triggers as fit in the chart's default memory limit. The benchmark's `limit` scenarios
/// check that.
pub(crate) const MAX_TRIGGERS: usize = 20_000;
const MAX_UNMATCHED: usize = 1_000;
const IDLE_TIMEOUT: Duration = Duration::from_mins(10);

pub(super) struct Registry {
    entries: Mutex<HashMap<Fingerprint, Registration>>,
    /// A permit for each request that matches no trigger in the cluster.
    unmatched: Arc<Semaphore>,
    /// For each object, the trigger that last answered a call with an error or a warning. If an
    /// edit replaces that trigger, the new one inherits its health, so that the recovery is logged
    /// and gets an Event.
    last_faulty: Mutex<HashMap<ObjectName, Weak<TriggerState>>>,
}

struct Registration {
    state: Arc<TriggerState>,
    _unmatched: Option<OwnedSemaphorePermit>,
}

impl Registry {
    pub(super) fn new() -> Self {
        Self {
            entries: Mutex::default(),
            last_faulty: Mutex::default(),
            unmatched: Arc::new(Semaphore::new(MAX_UNMATCHED)),
        }
    }

    pub(super) fn get(&self, caller: &Caller<'_>) -> Option<Arc<TriggerState>> {
        self.entries.lock().get(&caller.fingerprint()).map(|entry| entry.state.clone())
    }

    /// Returns the caller's trigger, and registers it if it is new. At a limit, only new triggers
    /// are refused.
    pub(super) fn admit(&self, caller: &Caller<'_>) -> Result<Arc<TriggerState>> {
        let key = caller.fingerprint();
        let mut entries = self.entries.lock();
        if let Some(entry) = entries.get(&key) {
            entry.state.record_request(caller);
            return Ok(entry.state.clone());
        }

        if entries.len() >= MAX_TRIGGERS {
            return Err(ErrorKind::Limit.error(format!("the scaler is at its limit of {MAX_TRIGGERS} live triggers; split them over releases by namespace")));
        }
        // Only `Denied` means that the request is known to match no trigger. Any other error means
        // that the watches cannot tell just now, so the request may well be KEDA's.
        let unmatched =
            matches!(&caller.trust, Trust::Unmatched(why) if why.kind() == ErrorKind::Denied);
        let permit = unmatched.then(|| self.unmatched.clone().try_acquire_owned()).transpose();
        let permit = permit.map_err(|_| ErrorKind::Limit.error(format!(
            "the scaler is at its limit of {MAX_UNMATCHED} requests that match no trigger in the cluster; each is forgotten after 10 minutes"
        )))?;
        let state = Arc::new(TriggerState::new(caller.request));
        state.record_request(caller);
        if let Some(replaced) = self.take_replaced(&state.object) {
            state.inherit_from(&replaced);
        }
        entries.insert(key, Registration { state: state.clone(), _unmatched: permit });
        Ok(state)
    }

    pub(super) fn remember_faulty(&self, state: &Arc<TriggerState>) {
        self.last_faulty.lock().insert(state.object.clone(), Arc::downgrade(state));
    }

    fn take_replaced(&self, object: &ObjectName) -> Option<Arc<TriggerState>> {
        let mut last_faulty = self.last_faulty.lock();
        let state = last_faulty.get(object)?.upgrade()?;
        let is_replaced =
            matches!(usage_now(&state).lifecycle, Lifecycle::Removed | Lifecycle::StreamClosed);
        if !is_replaced {
            return None;
        }
        last_faulty.remove(object);
        Some(state)
    }

    /// The triggers that have not been edited or deleted since they were asked about. Changes nothing.
    pub(super) fn current(&self) -> impl Iterator<Item = (Arc<TriggerState>, Usage)> + use<> {
        self.snapshot().filter(|(_, usage)| usage.lifecycle == Lifecycle::Current)
    }

    /// Forgets the triggers that nobody has asked about lately. Editing every object would double
    /// the number of triggers, so above half the limit, those that were edited or deleted are
    /// forgotten at once.
    pub(super) fn evict_idle(&self) {
        // First store each trigger's lifecycle, since the evidence for it can disappear: a watch
        // can fail, and a trigger can be forgotten before the unmatched requests that it
        // supersedes.
        for (state, current) in self.snapshot() {
            let mut usage = state.usage.lock();
            if (usage.asked, usage.streams) == (current.asked, current.streams) {
                *usage = current;
            }
        }
        self.last_faulty.lock().retain(|_, state| state.strong_count() > 0);
        let mut entries = self.entries.lock();
        let is_crowded = entries.len() > MAX_TRIGGERS / 2;
        entries.retain(|_, entry| {
            let usage = entry.state.usage.lock();
            let is_duplicate = match usage.lifecycle {
                Lifecycle::Current => false,
                Lifecycle::StreamClosed | Lifecycle::Removed => is_crowded,
                // After a start with no API server, each trigger would otherwise count twice.
                Lifecycle::Superseded => true,
            };
            usage.streams > 0 || (!is_duplicate && usage.asked.elapsed() <= IDLE_TIMEOUT)
        });
    }

    /// Every trigger, with a copy of its usage in which the lifecycle is up to date. The copies are
    /// made one at a time.
    fn snapshot(&self) -> impl Iterator<Item = (Arc<TriggerState>, Usage)> + use<> {
        // Calls wait for this lock, so it is held for the copying only.
        let states: Vec<_> = self.entries.lock().values().map(|it| it.state.clone()).collect();
        let superseded_until = superseded_until(&states);
        states.into_iter().map(move |state| {
            let mut usage = usage_now(&state);
            let until = superseded_until.get(&state.fingerprint_without_env);
            if usage.matched.is_none() && until.is_some_and(|time| usage.asked <= *time) {
                usage.lifecycle = Lifecycle::Superseded;
            }
            (state, usage)
        })
    }
}

fn usage_now(state: &TriggerState) -> Usage {
    let mut usage = state.usage.lock().clone();
    usage.update_from_cluster();
    usage
}

/// A trigger's calls match nothing before the watches have started, and just after its deletion.
/// Such calls get an entry of their own, which must not be shown as a second trigger. For each
/// `fingerprint_without_env`, this returns the time up to which unmatched calls really were for a
/// matched trigger.
fn superseded_until(states: &[Arc<TriggerState>]) -> HashMap<Fingerprint, Instant> {
    let is_matched = |state: &TriggerState| state.usage.lock().matched.is_some();
    let (matched, unmatched): (Vec<_>, Vec<_>) = states.iter().partition(|it| is_matched(it));
    if matched.is_empty() {
        return HashMap::new();
    }
    let fingerprints: HashSet<_> =
        unmatched.iter().map(|state| &state.fingerprint_without_env).collect();
    let superseding =
        matched.into_iter().filter(|state| fingerprints.contains(&state.fingerprint_without_env));
    let with_time = |state: &Arc<TriggerState>| {
        let usage = usage_now(state);
        (
            state.fingerprint_without_env,
            if usage.lifecycle == Lifecycle::Removed { Instant::now() } else { usage.asked },
        )
    };
    superseding.map(with_time).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{engine::state::StreamGuard, trigger::Request};

    fn admit(registry: &Registry, number: usize, trust: Trust) -> Result<Arc<TriggerState>> {
        let request = Request { name: number.to_string(), ..Request::default() };
        registry.admit(&Caller { request: &request, trust })
    }

    #[tokio::test(start_paused = true)]
    async fn past_the_limit_a_new_trigger_is_refused_and_those_in_service_go_on() {
        let registry = Registry::new();
        (0..MAX_TRIGGERS)
            .for_each(|number| drop(admit(&registry, number, Trust::NoCluster).unwrap()));
        assert_eq!(
            admit(&registry, MAX_TRIGGERS, Trust::NoCluster).err().unwrap().kind(),
            ErrorKind::Limit
        );
        let streamed = StreamGuard::new(admit(&registry, 0, Trust::NoCluster).unwrap());

        tokio::time::advance(IDLE_TIMEOUT + Duration::from_secs(1)).await;
        registry.evict_idle();
        assert_eq!(registry.current().count(), 1);
        assert!(Arc::ptr_eq(&streamed, &admit(&registry, 0, Trust::NoCluster).unwrap()));
        assert!(admit(&registry, MAX_TRIGGERS, Trust::NoCluster).is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn a_superseded_request_soon_gives_up_its_place() {
        let registry = Registry::new();
        let states = [0, 1].map(|number| admit(&registry, number, Trust::NoCluster).unwrap());
        states[0].usage.lock().lifecycle = Lifecycle::Superseded;
        registry.evict_idle();
        assert_eq!(states.each_ref().map(Arc::strong_count), [1, 2]);
    }

    #[tokio::test(start_paused = true)]
    async fn an_edited_trigger_keeps_its_place_only_while_there_is_room() {
        for (others, holders) in [(MAX_TRIGGERS / 2 - 1, 2), (MAX_TRIGGERS / 2, 1)] {
            let registry = Registry::new();
            let edited = admit(&registry, 0, Trust::NoCluster).unwrap();
            drop(StreamGuard::new(edited.clone()));
            (1..=others).for_each(|it| drop(admit(&registry, it, Trust::NoCluster).unwrap()));
            registry.evict_idle();
            assert_eq!((Arc::strong_count(&edited), registry.current().count()), (holders, others));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn unmatched_requests_have_a_limit_of_their_own() {
        let registry = Registry::new();
        let unmatched = |number| {
            admit(&registry, number, Trust::Unmatched(ErrorKind::Denied.error("no match")))
        };
        (0..MAX_UNMATCHED).for_each(|number| drop(unmatched(number).unwrap()));
        assert_eq!(unmatched(MAX_UNMATCHED).err().unwrap().kind(), ErrorKind::Limit);
        assert!(admit(&registry, MAX_UNMATCHED + 1, Trust::NoCluster).is_ok());
        let unknown = Trust::Unmatched(ErrorKind::Unavailable.error("the watch is down"));
        assert!(admit(&registry, MAX_UNMATCHED + 2, unknown).is_ok());

        tokio::time::advance(IDLE_TIMEOUT + Duration::from_secs(1)).await;
        registry.evict_idle();
        assert!(unmatched(MAX_UNMATCHED).is_ok());
    }
}
