//! StreamIsActive: one item for each change to active.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{OwnedSemaphorePermit, watch},
    time::{Instant, sleep_until},
};

use super::{
    Engine, ResolvedTrigger,
    registry::{MAX_TRIGGERS, TriggerState},
};
use crate::{
    base::{ErrorKind, GaugeGuard, Result},
    cluster::Refetch,
    source::Watch,
    trigger::Request,
};

/// How often a stream follows its references. Most of that is answered from memory.
const RELOAD_INTERVAL: Duration = Duration::from_secs(5);

/// An open stream. It owns no task: dropping it ends all the work that it caused.
pub(crate) struct ActivationStream {
    engine: Arc<Engine>,
    request: Request,
    state: Arc<TriggerState>,
    told_inactive: watch::Receiver<()>,
    watched: Option<(Arc<ResolvedTrigger>, Box<dyn Watch>)>,
    /// `None` if the trigger's settings cannot change.
    reload_at: Option<Instant>,
    /// Whether the cloud refuses the credential, which is then read afresh.
    refused: bool,
    /// Whether KEDA's last word from the scaler was "active".
    pushed: bool,
    _open: (OwnedSemaphorePermit, GaugeGuard),
}

impl ActivationStream {
    /// Fails only for a fault that waiting cannot cure.
    pub(crate) async fn open(engine: Arc<Engine>, request: Request) -> Result<Self> {
        let Ok(permit) = engine.streams.clone().try_acquire_owned() else {
            return Err(ErrorKind::Limit.error(format!("the scaler is at its limit of {MAX_TRIGGERS} streams; split the triggers over releases by namespace")));
        };
        let call = engine.admit(&request, Refetch::now()).await?;
        let (resolved, fixed) = (call.resolve(Refetch::Never).await, call.caller.is_static());
        let state = call.state;
        let reload_at = match &resolved {
            Ok(_) if fixed => None,
            Err(error)
                if fixed
                    && matches!(
                        error.kind(),
                        ErrorKind::Invalid | ErrorKind::Denied | ErrorKind::Limit
                    ) =>
            {
                return Err(error.clone());
            }
            _ => Some(Instant::now() + RELOAD_INTERVAL),
        };
        let mut stream = Self {
            told_inactive: state.told_inactive.subscribe(),
            _open: (permit, GaugeGuard::on(&engine.metrics.streams)),
            engine,
            request,
            state,
            watched: None,
            reload_at,
            refused: false,
            pushed: false,
        };
        stream.adopt(resolved);
        Ok(stream)
    }

    /// Waits for the next change to active. Errors are outlived, and count as inactive.
    pub(crate) async fn next(&mut self) {
        loop {
            let active = self.observe();
            if !std::mem::replace(&mut self.pushed, active) && active {
                self.engine.metrics.pushes.inc();
                return;
            }
            let reading = async {
                match &mut self.watched {
                    Some((_, watch)) => watch.changed().await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                // First, or a verdict that the next reading has overtaken would push twice.
                biased;
                _ = self.told_inactive.changed() => self.pushed = false,
                () = reading => {}
                () = sleep_until(self.reload_at.unwrap_or_else(Instant::now)), if self.reload_at.is_some() => {
                    Box::pin(self.reload()).await;
                }
            }
        }
    }

    fn observe(&mut self) -> bool {
        let Some((_, watch)) = &mut self.watched else {
            return false;
        };
        let (active, outcome) = watch.observe();
        if let Some(outcome) = outcome {
            self.state.update_health(&outcome);
            let refused = outcome.is_err_and(|error| error.kind() == ErrorKind::Denied);
            if !std::mem::replace(&mut self.refused, refused) && refused {
                self.reload_at = self.reload_at.and(Some(Instant::now()));
            }
        }
        active
    }

    async fn reload(&mut self) {
        let refetch = if self.refused { Refetch::now() } else { Refetch::Never };
        // A request that cannot be told from its rivals just now keeps what it has.
        if let Ok(call) = self.engine.admit(&self.request, Refetch::Never).await {
            let (resolved, state) = (call.resolve(refetch).await, call.state);
            if !Arc::ptr_eq(&state, &self.state) {
                (self.told_inactive, self.state) = (state.told_inactive.subscribe(), state);
            }
            self.adopt(resolved);
        }
        self.reload_at = Some(Instant::now() + RELOAD_INTERVAL);
    }

    fn adopt(&mut self, resolved: Result<Arc<ResolvedTrigger>>) {
        let current = self.watched.as_ref().map(|(current, _)| Arc::as_ptr(current));
        match resolved {
            Ok(resolved) if current == Some(Arc::as_ptr(&resolved)) => {}
            Ok(resolved) => {
                let watch = resolved.source.clone().watch();
                self.watched = Some((resolved, watch));
            }
            Err(error) => {
                self.state.update_health(&Err(error));
                self.watched = None;
            }
        }
    }
}
