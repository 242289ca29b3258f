//! StreamIsActive. A stream pushes at each change to active, and repeats its opening push twice.
//!
//! It never pushes "inactive". Before 2.18, KEDA let that override the object's other triggers:
//! <https://github.com/kedacore/keda/issues/6986>

use std::{sync::Arc, time::Duration};

use futures::future::OptionFuture;
use tokio::{
    sync::OwnedSemaphorePermit,
    time::{Instant, sleep_until},
};
use tracing::debug;

use super::{
    Engine,
    edits::EditWatch,
    registry::MAX_TRIGGERS,
    state::{ResolvedTrigger, StreamGuard},
};
use crate::{
    base::{ErrorKind, GaugeGuard, Result, SignalVersion},
    cluster::Refetch,
    source::Watch,
    trigger::{Request, Transport},
};

/// How often a stream resolves its trigger's references again. Most of them are answered from
/// memory.
const RELOAD_INTERVAL: Duration = Duration::from_secs(5);
/// After an edit KEDA can lose the opening push, and take its own first poll for "inactive" (see
/// `edits.rs`). These pauses repeat the push 2 and 6 seconds later.
const REPEAT_PAUSES: &[Duration] = &[Duration::from_secs(2), Duration::from_secs(4)];

/// An open stream. It owns no task: dropping it ends all the work that it caused.
pub(crate) struct ActivationStream {
    engine: Arc<Engine>,
    state: StreamGuard,
    told_inactive: SignalVersion,
    watched: Option<(Arc<ResolvedTrigger>, Box<dyn Watch>)>,
    /// `None` if the trigger's settings cannot change.
    reload: Option<Box<Reload>>,
    /// The pauses before the opening push's repeats. None are left once the trigger was inactive.
    repeats: &'static [Duration],
    repeat_at: Option<Instant>,
    /// Whether the last thing that KEDA was told, by a push or by a call, was "active".
    keda_knows_active: bool,
    /// Counts the stream against the limit and in the gauge.
    _open: (OwnedSemaphorePermit, GaugeGuard),
}

struct Reload {
    request: PackedRequest,
    at: Instant,
    /// Whether the cloud refuses the credential. A reload then fetches it again, past the caches.
    refused: bool,
    edits: Option<EditWatch>,
}

/// A request's text as JSON, which takes about a fifth of the memory of its map and strings.
struct PackedRequest {
    json: Box<str>,
    transport: Transport,
}

impl PackedRequest {
    fn of(request: &Request) -> Self {
        let Request { namespace, name, metadata, transport } = request;
        let json = serde_json::json!([namespace, name, metadata]).to_string();
        Self { json: json.as_str().into(), transport: *transport }
    }

    fn unpack(&self) -> Request {
        // Any strings that were written as JSON can be read again.
        let (namespace, name, metadata) = serde_json::from_str(&self.json).unwrap_or_default();
        Request { namespace, name, metadata, transport: self.transport }
    }
}

impl ActivationStream {
    /// Opens a stream. This fails only for a fault that waiting cannot cure.
    pub(crate) async fn open(engine: Arc<Engine>, request: &Request) -> Result<Self> {
        let Ok(permit) = engine.streams.clone().try_acquire_owned() else {
            return Err(ErrorKind::Limit.error(format!("the scaler is at its limit of {MAX_TRIGGERS} streams; split the triggers over releases by namespace")));
        };
        let call = engine.admit_or_record(request, Refetch::now()).await?;
        let resolved = call.resolve(Refetch::Never).await;
        let is_static = call.caller.is_static();
        let state = call.state.clone();
        let reload = match &resolved {
            Ok(_) if is_static => None,
            Err(error)
                if is_static
                    && matches!(
                        error.kind(),
                        ErrorKind::Invalid | ErrorKind::Denied | ErrorKind::Limit
                    ) =>
            {
                state.record_call(&Err(error.clone()));
                return Err(error.clone());
            }
            _ => Some(Box::new(Reload {
                request: PackedRequest::of(request),
                at: Instant::now() + RELOAD_INTERVAL,
                refused: false,
                edits: engine.edits.watch(&call.caller),
            })),
        };
        drop(call);
        let mut stream = Self {
            told_inactive: state.told_inactive.subscribe(),
            _open: (permit, GaugeGuard::on(&engine.metrics.streams)),
            engine,
            state: StreamGuard::new(state),
            watched: None,
            reload,
            repeats: REPEAT_PAUSES,
            repeat_at: None,
            keda_knows_active: false,
        };
        stream.watch_source(resolved);
        Ok(stream)
    }

    /// Waits until a push is due. An error does not end the stream, and counts as inactive.
    pub(crate) async fn next(&mut self) {
        loop {
            // Check this before the reading. Otherwise a call's "inactive" that is older than the
            // reading would be noticed after the push, and cause a second one.
            if self.state.told_inactive.take(&mut self.told_inactive) {
                self.keda_knows_active = false;
                self.repeats = &[];
            }
            let active = self.observe();
            let repeat_at = self.repeat_at.filter(|_| active && !self.repeats.is_empty());
            let is_new = active && !self.keda_knows_active;
            self.keda_knows_active = active;
            let edits = self.reload.as_mut().and_then(|reload| reload.edits.as_mut());
            let was_edited = edits.is_some_and(|edits| edits.take_edit(active));
            if is_new || repeat_at.is_some_and(|at| at <= Instant::now()) {
                self.push(is_new);
                return;
            }
            if was_edited {
                debug!(object = %self.state.object, "pushed, because the object was edited");
                return;
            }
            let reload_at = self.reload.as_ref().map(|reload| reload.at);
            self.wait(repeat_at.into_iter().chain(reload_at).min()).await;
            if reload_at.is_some_and(|at| at <= Instant::now()) {
                Box::pin(self.reload()).await;
            }
        }
    }

    fn push(&mut self, is_new: bool) {
        if is_new {
            self.engine.metrics.pushes.inc();
        } else {
            self.repeats.split_off_first();
        }
        self.repeat_at = self.repeats.first().map(|pause| Instant::now() + *pause);
        debug!(object = %self.state.object, repeat = !is_new, "pushed");
    }

    /// Waits for a new reading, a call that was told "inactive", an edit, or the given time.
    async fn wait(&mut self, until: Option<Instant>) {
        let reading = OptionFuture::from(self.watched.as_mut().map(|(_, watch)| watch.changed()));
        // The other futures are boxed, so that they take no memory in the many streams that need
        // none of them.
        let edits = self.reload.as_mut().and_then(|reload| reload.edits.as_mut());
        let edit = OptionFuture::from(edits.map(|edits| Box::pin(edits.edited())));
        let timer = OptionFuture::from(until.map(|until| Box::pin(sleep_until(until))));
        // Wait for a call that is told "inactive" only while KEDA takes the trigger to be active.
        // Otherwise every poll of an idle trigger would wake the stream.
        let listen = || Box::pin(self.state.told_inactive.changed(self.told_inactive));
        let told_inactive = OptionFuture::from(self.keda_knows_active.then(listen));
        tokio::select! {
            Some(()) = told_inactive => {}
            Some(()) = reading => {}
            Some(()) = edit => {}
            Some(()) = timer => {}
            else => std::future::pending().await,
        }
    }

    /// Records the newest reading in the trigger's health, and returns whether the trigger is active.
    fn observe(&mut self) -> bool {
        let Some((_, watch)) = &mut self.watched else {
            return false;
        };
        let (active, outcome) = watch.observe();
        let Some(outcome) = outcome else { return active };
        self.state.record_reading(&outcome);
        if !active {
            self.repeats = &[];
        }
        let refused = outcome.is_err_and(|error| error.kind() == ErrorKind::Denied);
        if let Some(reload) = &mut self.reload {
            // The first refusal reloads at once, since the key may just have been rotated.
            if refused && !reload.refused {
                reload.at = Instant::now();
            }
            reload.refused = refused;
        }
        active
    }

    /// Resolves the trigger's references again, since a Secret or its object may have changed.
    async fn reload(&mut self) {
        let Some(reload) = &mut self.reload else { return };
        let refetch =
            if reload.refused { Refetch::Refused(Instant::now()) } else { Refetch::Never };
        let request = reload.request.unpack();
        // If the request cannot be matched to one trigger just now, the stream keeps its source.
        let reloaded = match self.engine.admit(&request, Refetch::Never).await {
            Ok(call) => {
                // The stream may have opened before the watches could match it.
                reload.edits =
                    reload.edits.take().or_else(|| self.engine.edits.watch(&call.caller));
                Some((call.resolve(refetch).await, call.state))
            }
            Err(_) => None,
        };
        reload.at = Instant::now() + RELOAD_INTERVAL;
        if let Some((resolved, state)) = reloaded {
            if !Arc::ptr_eq(&state, &self.state) {
                self.told_inactive = state.told_inactive.subscribe();
                self.state = StreamGuard::new(state);
            }
            self.watch_source(resolved);
        }
    }

    /// Watches the trigger's source, unless it is the one that is watched already.
    fn watch_source(&mut self, resolved: Result<Arc<ResolvedTrigger>>) {
        let current = self.watched.as_ref().map(|(current, _)| Arc::as_ptr(current));
        match resolved {
            Ok(resolved) if current == Some(Arc::as_ptr(&resolved)) => {}
            Ok(resolved) => {
                let watch = resolved.source.clone().watch();
                self.watched = Some((resolved, watch));
            }
            Err(error) => {
                self.state.record_call(&Err(error));
                self.watched = None;
                self.repeats = &[];
            }
        }
    }
}

#[cfg(test)]
mod tests;
