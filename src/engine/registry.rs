//! The triggers that somebody has asked about lately.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::{Mutex, Once};
use prometheus_client::metrics::gauge::Gauge;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    time::Instant,
};
use tracing::{info, warn};

use super::{Answer, ResolvedTrigger};
use crate::{
    base::{Error, ErrorKind, Fingerprint, GaugeGuard, Metrics, Result, quote, register},
    resolve::{Caller, Trust},
    trigger::Settings,
};

pub(crate) const MAX_TRIGGERS: usize = 50_000;
const MAX_UNMATCHED: usize = 1_000;
const IDLE_TIMEOUT: Duration = Duration::from_mins(10);

pub(super) struct Registry {
    entries: Mutex<HashMap<Fingerprint, Registration>>,
    /// A permit for each request that matches no trigger in the cluster.
    unmatched: Arc<Semaphore>,
    triggers: Gauge,
    failing: Gauge,
}

struct Registration {
    state: Arc<TriggerState>,
    asked: Instant,
    _counted: GaugeGuard,
    _unmatched: Option<OwnedSemaphorePermit>,
}

impl Registry {
    pub(super) fn new(metrics: &mut Metrics) -> Self {
        Self {
            entries: Mutex::default(),
            unmatched: Arc::new(Semaphore::new(MAX_UNMATCHED)),
            triggers: register(metrics, "triggers", "Live triggers"),
            failing: register(
                metrics,
                "failing_triggers",
                "Live triggers whose last answer was an error",
            ),
        }
    }

    /// Past a limit only a new trigger is refused.
    pub(super) fn admit(&self, caller: &Caller<'_>) -> Result<Arc<TriggerState>> {
        let (key, asked) = (caller.fingerprint(), Instant::now());
        let mut entries = self.entries.lock();
        if let Some(entry) = entries.get_mut(&key) {
            entry.asked = asked;
            return Ok(entry.state.clone());
        }

        if entries.len() >= MAX_TRIGGERS {
            return Err(ErrorKind::Limit.error(format!("the scaler is at its limit of {MAX_TRIGGERS} live triggers; split them over releases by namespace")));
        }
        let unmatched = matches!(caller.trust, Trust::Unmatched(_));
        let permit = unmatched.then(|| self.unmatched.clone().try_acquire_owned()).transpose();
        let permit = permit.map_err(|_| ErrorKind::Limit.error(format!(
"the scaler is at its limit of {MAX_UNMATCHED} requests that match no trigger in the cluster; each is forgotten after 10 minutes"
)))?;
        let request = caller.request;
        let state = Arc::new(TriggerState {
            object: quote(&format!("{}/{}", request.namespace, request.name)),
            failing: self.failing.clone(),
            resolved: Mutex::default(),
            warned: Once::new(),
            health: Mutex::default(),
            told_inactive: watch::Sender::default(),
        });

        entries.insert(
            key,
            Registration {
                state: state.clone(),
                asked,
                _counted: GaugeGuard::on(&self.triggers),
                _unmatched: permit,
            },
        );

        Ok(state)
    }

    /// An open stream holds its trigger, which counts as asking.
    pub(super) fn evict_idle(&self) {
        self.entries.lock().retain(|_, entry| {
            if Arc::strong_count(&entry.state) > 1 {
                entry.asked = Instant::now();
            }
            entry.asked.elapsed() <= IDLE_TIMEOUT
        });
    }
}

pub(super) struct TriggerState {
    /// The ScaledObject or ScaledJob, quoted for the log.
    object: String,
    failing: Gauge,
    pub(super) resolved: Mutex<Option<Arc<ResolvedTrigger>>>,
    warned: Once,
    health: Mutex<Health>,
    /// Sent whenever a call is told "inactive", so that streams push the next activity.
    pub(super) told_inactive: watch::Sender<()>,
}

#[derive(Default)]
enum Health {
    #[default]
    Good,
    Stale,
    Failing(Error, #[expect(dead_code, reason = "it is held for its drop")] GaugeGuard),
}

impl TriggerState {
    pub(super) fn warn_once(&self, settings: &Settings) {
        let warn = |warning| warn!(object = %self.object, "{warning}");
        self.warned.call_once(|| settings.warnings().for_each(warn));
    }

    /// Logs a fault when it starts, changes kind or ends, and not at every poll.
    pub(super) fn update_health(&self, outcome: &Result<Answer>) {
        let object = &self.object;
        let health = &mut *self.health.lock();
        *health = match (outcome.as_ref().map(|answer| &answer.stale_because), &*health) {
            (Ok(None), Health::Good) | (Ok(Some(_)), Health::Stale) => return,
            (Err(error), Health::Failing(last, _))
                if last.kind() == error.kind() || (error.is_transient() && last.is_transient()) =>
            {
                return;
            }
            (Ok(None), _) => {
                info!(%object, "the trigger reads again");
                Health::Good
            }
            (Ok(Some(error)), _) => {
                warn!(%object, %error, "reads fail, so the last reading answers");
                Health::Stale
            }
            (Err(error), _) => {
                warn!(%object, class = error.kind().label(), %error, "the trigger fails");
                Health::Failing(error.clone(), GaugeGuard::on(&self.failing))
            }
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trigger::Request;

    fn admit(registry: &Registry, number: usize, trust: Trust) -> Result<Arc<TriggerState>> {
        let request = Request { name: number.to_string(), ..Request::default() };
        registry.admit(&Caller { request: &request, trust })
    }

    #[tokio::test(start_paused = true)]
    async fn past_the_limit_a_new_trigger_is_refused_and_those_in_service_go_on() {
        let registry = Registry::new(&mut Metrics::default());
        (0..MAX_TRIGGERS)
            .for_each(|number| drop(admit(&registry, number, Trust::NoCluster).unwrap()));
        assert_eq!(
            admit(&registry, MAX_TRIGGERS, Trust::NoCluster).err().unwrap().kind(),
            ErrorKind::Limit
        );
        let streamed = admit(&registry, 0, Trust::NoCluster).unwrap();

        tokio::time::advance(IDLE_TIMEOUT + Duration::from_secs(1)).await;
        registry.evict_idle();
        assert_eq!(registry.triggers.get(), 1);
        assert!(Arc::ptr_eq(&streamed, &admit(&registry, 0, Trust::NoCluster).unwrap()));
        assert!(admit(&registry, MAX_TRIGGERS, Trust::NoCluster).is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn unmatched_requests_have_a_limit_of_their_own() {
        let registry = Registry::new(&mut Metrics::default());
        let unmatched = |number| {
            admit(&registry, number, Trust::Unmatched(ErrorKind::Denied.error("no match")))
        };
        (0..MAX_UNMATCHED).for_each(|number| drop(unmatched(number).unwrap()));
        assert_eq!(unmatched(MAX_UNMATCHED).err().unwrap().kind(), ErrorKind::Limit);
        assert!(admit(&registry, MAX_UNMATCHED + 1, Trust::NoCluster).is_ok());

        tokio::time::advance(IDLE_TIMEOUT + Duration::from_secs(1)).await;
        registry.evict_idle();
        assert!(unmatched(MAX_UNMATCHED).is_ok());
    }
}
