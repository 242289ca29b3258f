//! KEDA's call pattern, on one connection: a stream for each trigger, a poll every 30 seconds, and
//! one from the HPA every 15 seconds while the workload has replicas.
//!
//! A poll is GetMetricSpec, GetMetrics and IsActive. A failed one is repeated at once, as KEDA does.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::{
    task::{AbortHandle, JoinSet},
    time::{Instant, interval_at},
};

use crate::support::{Keda, Pushes, Trigger};

pub(crate) const POLLING_INTERVAL: Duration = Duration::from_secs(30);
pub(crate) const HPA_INTERVAL: Duration = Duration::from_secs(15);
/// Every trigger has been polled by the end of this.
pub(crate) const WARM_UP: Duration = Duration::from_secs(35);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum State {
    Idle,
    Busy,
    /// Its polls are meant to fail.
    Broken,
}

/// Polls that have ended.
#[derive(Clone, Copy, Default)]
pub(crate) struct Polls {
    pub(crate) all: usize,
    /// Not counting those of broken triggers.
    pub(crate) failed: usize,
}

pub(crate) struct Load {
    /// In the order of the triggers.
    pub(crate) streams: Vec<Pushes>,
    /// When each trigger's poll loop starts, and its task.
    loops: Vec<(Instant, AbortHandle)>,
    polls: Arc<Mutex<Polls>>,
    tasks: JoinSet<()>,
}

impl Load {
    /// Polls fall at seeded random times.
    pub(crate) async fn start(keda: &Keda, triggers: Vec<(Trigger, State)>) -> Self {
        // Before any poll, and several at a time: a busy scaler takes minutes over thousands one by
        // one. All at once, they would set the peak of its memory.
        let streams = stream::iter(&triggers).map(|(trigger, _)| keda.stream(trigger));
        let streams = streams.buffered(32).try_collect().await;
        let mut load = Self {
            streams: streams.unwrap(),
            loops: Vec::new(),
            polls: Arc::default(),
            tasks: JoinSet::new(),
        };
        let mut rng = fastrand::Rng::with_seed(1);
        for (trigger, state) in triggers {
            let mut every = |period: Duration| {
                let (keda, trigger, polls) = (keda.clone(), trigger.clone(), load.polls.clone());
                let first = Instant::now() + period.mul_f64(rng.f64());
                let task = load.tasks.spawn(async move {
                    let mut ticks = interval_at(first, period);
                    loop {
                        ticks.tick().await;
                        poll(&keda, &trigger, state, &polls).await;
                    }
                });
                (first, task)
            };
            load.loops.push(every(POLLING_INTERVAL));
            if state == State::Busy {
                every(HPA_INTERVAL);
            }
        }
        load
    }

    /// Leaves an idle trigger with its stream alone.
    pub(crate) fn stop_polling(&self, trigger: usize) {
        self.loops[trigger].1.abort();
    }

    /// Panics if a poll has had a wrong answer.
    pub(crate) fn polls(&mut self) -> Polls {
        while let Some(ended) = self.tasks.try_join_next() {
            assert!(ended.is_err_and(|error| error.is_cancelled()), "a poll had a wrong answer");
        }
        *self.polls.lock()
    }

    /// How long after `time` polling alone would wake an idle trigger.
    pub(crate) fn until_next_poll(&self, trigger: usize, time: Instant) -> Duration {
        let since_last =
            (time - self.loops[trigger].0).as_secs_f64() % POLLING_INTERVAL.as_secs_f64();
        POLLING_INTERVAL.saturating_sub(Duration::from_secs_f64(since_last))
    }
}

async fn poll(keda: &Keda, trigger: &Trigger, state: State, polls: &Mutex<Polls>) {
    let outcome = keda.poll(trigger).await;
    match (&outcome, state) {
        (Ok(_), State::Broken) => panic!("{} should fail", trigger.name),
        (Ok((_, active)), _) => assert!(*active || state == State::Idle),
        // KEDA repeats a failed poll at once.
        (Err(_), _) => drop(keda.poll(trigger).await),
    }
    let mut polls = polls.lock();
    polls.all += 1;
    if let Err(status) = outcome
        && state != State::Broken
    {
        if polls.failed == 0 {
            eprintln!("  the first failed poll, of {}: {}", trigger.name, status.message());
        }
        polls.failed += 1;
    }
}
