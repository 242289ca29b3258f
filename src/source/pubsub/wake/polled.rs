//! A ScaledJob's wake subscription. A ScaledJob needs no stream, so each of KEDA's polls keeps the
//! listener running for a while.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::Wake;

pub(crate) struct PolledWake {
    wake: Wake,
    /// How long the listener runs after a poll.
    lease: Duration,
    /// When listening ends. `None` once it has.
    ends: Arc<Mutex<Option<Instant>>>,
    task: Mutex<Option<AbortOnDropHandle<()>>>,
}

impl PolledWake {
    pub(crate) fn new(wake: Wake, lease: Duration) -> Self {
        Self { wake, lease, ends: Arc::default(), task: Mutex::default() }
    }

    pub(crate) fn wake(&self) -> &Wake {
        &self.wake
    }

    pub(crate) fn keep_listening(&self) {
        let mut task = self.task.lock();
        let was_listening = self.ends.lock().replace(Instant::now() + self.lease).is_some();
        if was_listening {
            return;
        }
        let listening = self.wake.listen();
        let ends = self.ends.clone();
        let remaining = move || {
            let mut ends = ends.lock();
            ends.take_if(|end| *end <= Instant::now());
            *ends
        };
        *task = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(end) = remaining() {
                sleep_until(end).await;
            }
            drop(listening);
        })));
    }
}
