//! The triggers that somebody has asked about lately.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};
use tracing::{info, warn};

use super::{Answer, Bound};
use crate::{
    error::{Class, Result},
    fingerprint::Fingerprint,
    metrics::{Counted, Metrics},
    resolve::{Settings, Standing, Subject},
    text::quote,
};

pub(crate) const MAX_LIVE: usize = 50_000;
const MAX_UNMATCHED: usize = 1_000;
const FORGOTTEN_AFTER: Duration = Duration::from_mins(10);

pub(super) struct Table {
    entries: Mutex<Entries>,
    metrics: Arc<Metrics>,
}

#[derive(Default)]
struct Entries {
    by_subject: HashMap<Fingerprint, Entry>,
    unmatched: usize,
}

struct Entry {
    live: Arc<Live>,
    asked: Instant,
    unmatched: bool,
}

impl Table {
    pub(super) fn new(metrics: Arc<Metrics>) -> Self {
        Self { entries: Mutex::default(), metrics }
    }

    /// Past a limit only a new trigger is refused.
    pub(super) fn admit(&self, subject: &Subject<'_>) -> Result<Arc<Live>> {
        let (key, asked) = (subject.fingerprint(), Instant::now());
        let mut entries = self.entries.lock();
        if let Some(entry) = entries.by_subject.get_mut(&key) {
            entry.asked = asked;
            return Ok(entry.live.clone());
        }
        let unmatched = matches!(subject.standing, Standing::Unmatched(_));
        if entries.by_subject.len() >= MAX_LIVE {
            return Err(Class::Limit.error(format!("the scaler is at its limit of {MAX_LIVE} live triggers; split them over releases by namespace")));
        }
        if unmatched && entries.unmatched >= MAX_UNMATCHED {
            return Err(Class::Limit.error(format!(
                "the scaler is at its limit of {MAX_UNMATCHED} requests that match no trigger in the cluster; each is forgotten after 10 minutes"
            )));
        }
        let request = subject.request;
        let live = Arc::new(Live {
            object: quote(&format!("{}/{}", request.namespace, request.name)),
            metrics: self.metrics.clone(),
            state: Mutex::default(),
            told_inactive: watch::Sender::default(),
        });
        entries.unmatched += usize::from(unmatched);
        entries.by_subject.insert(key, Entry { live: live.clone(), asked, unmatched });
        self.metrics.triggers.inc();
        Ok(live)
    }

    /// An open stream holds its trigger, which counts as asking.
    pub(super) fn forget(&self) {
        let mut entries = self.entries.lock();
        let forgotten = entries.by_subject.extract_if(|_, entry| {
            if Arc::strong_count(&entry.live) > 1 {
                entry.asked = Instant::now();
            }
            entry.asked.elapsed() > FORGOTTEN_AFTER
        });
        let forgotten: Vec<_> = forgotten.map(|(_, entry)| entry).collect();
        entries.unmatched -= forgotten.iter().filter(|entry| entry.unmatched).count();
        drop(entries);
        self.metrics.triggers.dec_by(forgotten.len().try_into().unwrap_or_default());
    }
}

pub(super) struct Live {
    /// The ScaledObject or ScaledJob, quoted for the log.
    object: String,
    metrics: Arc<Metrics>,
    state: Mutex<State>,
    /// Sent whenever a call is told "inactive", so that streams push the next activity.
    pub(super) told_inactive: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    bound: Option<Arc<Bound>>,
    warned: bool,
    health: Health,
}

#[derive(Default)]
enum Health {
    #[default]
    Good,
    Stale,
    Failing(Class, #[expect(dead_code, reason = "it is held for its drop")] Counted),
}

impl Live {
    pub(super) fn bound(&self) -> Option<Arc<Bound>> {
        self.state.lock().bound.clone()
    }

    pub(super) fn set_bound(&self, bound: Option<Arc<Bound>>) {
        self.state.lock().bound = bound;
    }

    pub(super) fn warn_once(&self, settings: &Settings) {
        if !std::mem::replace(&mut self.state.lock().warned, true) {
            settings.warnings().for_each(|warning| warn!(object = %self.object, "{warning}"));
        }
    }

    /// Logs a fault when it starts, changes class or ends, and not at every poll.
    pub(super) fn note(&self, outcome: &Result<Answer>) {
        let object = &self.object;
        let health = &mut self.state.lock().health;
        *health = match (outcome.as_ref().map(|answer| &answer.covers), &*health) {
            (Ok(None), Health::Good) | (Ok(Some(_)), Health::Stale) => return,
            (Err(error), Health::Failing(class, _))
                if *class == error.class() || (error.is_passing() && class.is_passing()) =>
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
                warn!(%object, class = error.class().label(), %error, "the trigger fails");
                Health::Failing(error.class(), Counted::on(&self.metrics.failing_triggers))
            }
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resolve::Request;

    fn admit(table: &Table, number: usize, standing: Standing) -> Result<Arc<Live>> {
        let request = Request { name: number.to_string(), ..Request::default() };
        table.admit(&Subject { request: &request, standing })
    }

    #[tokio::test(start_paused = true)]
    async fn past_the_limit_a_new_trigger_is_refused_and_those_in_service_go_on() {
        let table = Table::new(Arc::default());
        (0..MAX_LIVE).for_each(|number| drop(admit(&table, number, Standing::Trusted).unwrap()));
        assert_eq!(admit(&table, MAX_LIVE, Standing::Trusted).err().unwrap().class(), Class::Limit);
        let streamed = admit(&table, 0, Standing::Trusted).unwrap();

        tokio::time::advance(FORGOTTEN_AFTER + Duration::from_secs(1)).await;
        table.forget();
        assert_eq!(table.metrics.triggers.get(), 1);
        assert!(Arc::ptr_eq(&streamed, &admit(&table, 0, Standing::Trusted).unwrap()));
        assert!(admit(&table, MAX_LIVE, Standing::Trusted).is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn unmatched_requests_have_a_limit_of_their_own() {
        let table = Table::new(Arc::default());
        let unmatched =
            |number| admit(&table, number, Standing::Unmatched(Class::Denied.error("no match")));
        (0..MAX_UNMATCHED).for_each(|number| drop(unmatched(number).unwrap()));
        assert_eq!(unmatched(MAX_UNMATCHED).err().unwrap().class(), Class::Limit);
        assert!(admit(&table, MAX_UNMATCHED + 1, Standing::Trusted).is_ok());

        tokio::time::advance(FORGOTTEN_AFTER + Duration::from_secs(1)).await;
        table.forget();
        assert!(unmatched(MAX_UNMATCHED).is_ok());
    }
}
