//! StreamIsActive: one item for each change to active.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use super::{
    CALL_PATIENCE, Scaler,
    bound::{Bound, Watch},
    live::{Live, MAX_LIVE},
};
use crate::{
    cluster::Freshness,
    error::{Class, Result},
    metrics::Counted,
    resolve::Request,
};

/// How often a stream follows its references. Most of that is answered from memory.
const REBIND_INTERVAL: Duration = Duration::from_secs(5);

/// An open stream. It owns no task: dropping it ends all the work that it caused.
pub(crate) struct Activations {
    scaler: Arc<Scaler>,
    request: Request,
    live: Arc<Live>,
    told_inactive: watch::Receiver<()>,
    watched: Option<(Arc<Bound>, Watch)>,
    /// `None` if the trigger's settings cannot change.
    rebind_at: Option<Instant>,
    /// Whether the cloud refuses the credential, which is then read afresh.
    refused: bool,
    /// Whether KEDA's last word from the scaler was "active".
    pushed: bool,
    _open: Counted,
}

impl Activations {
    /// Fails only for a fault that waiting cannot cure.
    pub(crate) async fn open(scaler: Arc<Scaler>, request: Request) -> Result<Self> {
        if usize::try_from(scaler.metrics.streams.get()).is_ok_and(|open| open >= MAX_LIVE) {
            return Err(Class::Limit.error(format!("the scaler is at its limit of {MAX_LIVE} streams; split the triggers over releases by namespace")));
        }
        let deadline = Instant::now() + CALL_PATIENCE;
        let (subject, live) = scaler.admit(&request, Freshness::afresh(), deadline).await?;
        let bound = scaler.bind(&subject, &live, Freshness::Cached, deadline).await;
        let fixed = subject.is_fixed();
        let rebind_at = match &bound {
            Ok(_) if fixed => None,
            Err(error)
                if fixed
                    && matches!(error.class(), Class::Invalid | Class::Denied | Class::Limit) =>
            {
                return Err(error.clone());
            }
            _ => Some(Instant::now() + REBIND_INTERVAL),
        };
        let mut stream = Self {
            told_inactive: live.told_inactive.subscribe(),
            _open: Counted::on(&scaler.metrics.streams),
            scaler,
            request,
            live,
            watched: None,
            rebind_at,
            refused: false,
            pushed: false,
        };
        stream.adopt(bound);
        Ok(stream)
    }

    /// Waits for the next change to active. Errors are outlived, and count as inactive.
    pub(crate) async fn next(&mut self) {
        loop {
            let active = self.observe();
            if !std::mem::replace(&mut self.pushed, active) && active {
                self.scaler.metrics.pushes.inc();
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
                () = sleep_until(self.rebind_at.unwrap_or_else(Instant::now)), if self.rebind_at.is_some() => {
                    Box::pin(self.rebind()).await;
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
            self.live.note(&outcome);
            let refused = outcome.is_err_and(|error| error.class() == Class::Denied);
            if !std::mem::replace(&mut self.refused, refused) && refused {
                self.rebind_at = self.rebind_at.and(Some(Instant::now()));
            }
        }
        active
    }

    async fn rebind(&mut self) {
        let deadline = Instant::now() + CALL_PATIENCE;
        let freshness = if self.refused { Freshness::afresh() } else { Freshness::Cached };
        // A request that cannot be told from its rivals just now keeps what it has.
        if let Ok((subject, live)) =
            self.scaler.admit(&self.request, Freshness::Cached, deadline).await
        {
            let bound = self.scaler.bind(&subject, &live, freshness, deadline).await;
            if !Arc::ptr_eq(&live, &self.live) {
                (self.told_inactive, self.live) = (live.told_inactive.subscribe(), live);
            }
            self.adopt(bound);
        }
        self.rebind_at = Some(Instant::now() + REBIND_INTERVAL);
    }

    fn adopt(&mut self, bound: Result<Arc<Bound>>) {
        match bound {
            Ok(bound)
                if self
                    .watched
                    .as_ref()
                    .is_some_and(|(current, _)| Arc::ptr_eq(current, &bound)) => {}
            Ok(bound) => {
                let watch = bound.watch();
                self.watched = Some((bound, watch));
            }
            Err(error) => {
                self.live.note(&Err(error));
                self.watched = None;
            }
        }
    }
}
