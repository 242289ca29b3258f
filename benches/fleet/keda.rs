//! KEDA's call pattern, on one connection: a stream for each trigger, a poll every 30 seconds, and
//! one from the HPA every 15 seconds while the workload has replicas.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use tokio::{
    task::JoinSet,
    time::{Instant, interval_at},
};

use crate::support::{Keda, Pushes, Trigger};

pub(crate) const POLLING_INTERVAL: Duration = Duration::from_secs(30);
const HPA_INTERVAL: Duration = Duration::from_secs(15);

pub(crate) struct Load {
    /// In the order of the triggers.
    pub(crate) streams: Vec<Pushes>,
    first_polls: Vec<Instant>,
    polls: Arc<AtomicUsize>,
    tasks: JoinSet<()>,
}

impl Load {
    /// Each trigger comes with whether it is busy. Polls fall at seeded random times.
    pub(crate) async fn start(keda: &Keda, triggers: Vec<(Trigger, bool)>) -> Self {
        let mut load = Self {
            streams: Vec::new(),
            first_polls: Vec::new(),
            polls: Arc::default(),
            tasks: JoinSet::new(),
        };
        let mut rng = fastrand::Rng::with_seed(1);
        for (trigger, busy) in triggers {
            load.streams.push(keda.stream(&trigger).await.unwrap());
            let mut poll = |period: Duration| {
                let (keda, trigger, polls) = (keda.clone(), trigger.clone(), load.polls.clone());
                let first = Instant::now() + period.mul_f64(rng.f64());
                load.tasks.spawn(async move {
                    let mut ticks = interval_at(first, period);
                    loop {
                        ticks.tick().await;
                        let (_, active) = keda.poll(&trigger).await.unwrap();
                        assert!(active || !busy);
                        polls.fetch_add(1, Ordering::Relaxed);
                    }
                });
                first
            };
            load.first_polls.push(poll(POLLING_INTERVAL));
            if busy {
                poll(HPA_INTERVAL);
            }
        }
        load
    }

    /// The baseline makes one cloud request for each of these. Panics if a poll has failed.
    pub(crate) fn polls(&mut self) -> usize {
        assert!(self.tasks.try_join_next().is_none(), "a poll failed");
        self.polls.load(Ordering::Relaxed)
    }

    /// How long after `time` the baseline would wake an idle trigger: at its next poll.
    pub(crate) fn until_next_poll(&self, trigger: usize, time: Instant) -> Duration {
        let since_last =
            (time - self.first_polls[trigger]).as_secs_f64() % POLLING_INTERVAL.as_secs_f64();
        POLLING_INTERVAL.saturating_sub(Duration::from_secs_f64(since_last))
    }
}
