//! The safety check. Seeking or acknowledging on the wrong subscription destroys messages, so a
//! wake subscription must prove that it is one.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{WakeClient, WakeKey};
use crate::{
    base::{
        cached::{SharedTask, spawn_shared},
        error::{Error, ErrorKind, Result},
    },
    pubsub::Subscription,
};

const LABEL: (&str, &str) = ("queue-scaler", "wake");
/// The topic of a subscription whose topic is gone.
const DELETED_TOPIC: &str = "_deleted-topic_";
/// How long a failed check stands at most, so that a fix shows soon.
const FAILURE_STANDS: Duration = Duration::from_secs(5);

/// Checks one pair of subscriptions with one credential.
pub(super) struct SafetyCheck {
    pub(super) pair: WakeKey,
    pub(super) line: Arc<dyn WakeClient>,
    last_check: Mutex<Option<(Instant, SharedTask<()>)>>,
    /// An error if the check was failed, and `false` if it has not been passed.
    admitted: Arc<Mutex<Result<bool>>>,
}

impl SafetyCheck {
    pub(super) fn new(pair: WakeKey, line: Arc<dyn WakeClient>) -> Self {
        Self { pair, line, last_check: Mutex::default(), admitted: Arc::new(Mutex::new(Ok(false))) }
    }

    pub(super) fn is_admitted(&self) -> Result<bool> {
        self.admitted.lock().clone()
    }

    /// Succeeds only if a check that began less than `max_age` ago was run and passed.
    pub(super) fn check(&self, max_age: Duration) -> SharedTask<()> {
        let mut last = self.last_check.lock();
        last.take_if(|(began, check)| {
            let failed = matches!(check.peek(), Some(Err(_)));
            began.elapsed() >= if failed { max_age.min(FAILURE_STANDS) } else { max_age }
        });
        let run = || {
            (
                Instant::now(),
                spawn_shared(run(self.pair.clone(), self.line.clone(), self.admitted.clone())),
            )
        };
        last.get_or_insert_with(run).1.clone()
    }
}

async fn run(
    pair: WakeKey,
    line: Arc<dyn WakeClient>,
    admitted: Arc<Mutex<Result<bool>>>,
) -> Result<()> {
    let verdict = if pair.wake == pair.workload {
        Ok(Err(unsafe_to_use(
            "it is the workload's own subscription; create a second one on the topic",
        )))
    } else {
        let wake = async {
            line.describe(&pair.wake).await.map_err(|error| error.context("the wake subscription"))
        };
        let workload = async {
            line.describe(&pair.workload)
                .await
                .map_err(|error| error.context("the workload's subscription"))
        };
        tokio::try_join!(wake, workload).map(|(wake, workload)| judge(&wake, &workload))
    };
    match verdict {
        Ok(verdict) => {
            *admitted.lock() = verdict.clone().map(|()| true);
            verdict
        }
        Err(unreadable) => {
            // An outage neither ends a hold nor clears a failed check.
            if !unreadable.is_transient() {
                *admitted.lock() = Ok(false);
            }
            Err(unreadable)
        }
    }
}

fn judge(wake: &Subscription, workload: &Subscription) -> Result<()> {
    let (key, value) = LABEL;
    let problem = if wake.labels.get(key).is_none_or(|given| given != value) {
        "it lacks the label queue-scaler=wake; add that only to a subscription that nothing else reads"
    } else if wake.topic != workload.topic || wake.topic == DELETED_TOPIC {
        "it is not on the topic of the workload's subscription; create it there"
    } else if wake.filter != workload.filter {
        "its filter differs from that of the workload's subscription; create it with the same"
    } else if !wake.plain_pull {
        "it is a push, export or detached subscription; create a plain pull one"
    } else {
        return Ok(());
    };
    Err(unsafe_to_use(problem))
}

fn unsafe_to_use(problem: &str) -> Error {
    ErrorKind::Denied.error(format!("the safety check fails, so nothing is pulled: {problem}"))
}
