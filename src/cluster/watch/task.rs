//! One watch: lists a collection, follows its changes, and starts again after a fault.
//!
//! kube's own watcher holds each page of a list whole, and replaces a silent connection without a word.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::{AsyncBufRead, AsyncBufReadExt};
use kube::{core::Status, runtime::watcher::DefaultBackoff};
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{info, warn};

use super::store::{Revision, WatchIndex, WatchState, WatchStore};
use crate::{
    base::{NotReady, root_cause},
    cluster::{Location, list, split::Splitter},
};

/// The API server is asked to end each watch after this long. That is the only sign of life that it
/// promises: a quiet kind may get no bookmarks.
pub(super) const RENEWAL: Duration = Duration::from_secs(65);
/// A connection that has brought nothing for this long is taken for dead.
const SILENCE: Duration = RENEWAL.saturating_add(Duration::from_secs(5));
/// The least time between renewals, so that a proxy that ends every watch at once does not cause a
/// busy loop.
const MIN_RENEWAL: Duration = Duration::from_secs(1);

pub(super) struct WatchTask<T> {
    pub(super) client: kube::Client,
    pub(super) collection: Location,
    pub(super) store: Arc<WatchStore<T>>,
    /// Held until the API server has answered once, if only to say that KEDA is not installed.
    pub(super) awaiting_first_reply: Option<NotReady>,
    /// Keeps the scaler unready while RBAC refuses every watch. All watches share it, and the first
    /// that is allowed empties it.
    pub(super) all_refused: Arc<Mutex<Option<NotReady>>>,
}

/// Why a watch ended.
#[derive(Clone, Copy, PartialEq)]
enum WatchFault {
    /// The API server has compacted its history, which is routine.
    Expired,
    Forbidden,
    NotFound,
    Other,
}

#[derive(Deserialize)]
struct EventEnvelope {
    r#type: EventType,
}

#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum EventType {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

impl<T: WatchIndex> WatchTask<T> {
    /// Runs until it is dropped.
    pub(super) async fn run(mut self) {
        let mut last_fault = None;
        for delay in DefaultBackoff::default() {
            let Err(error) = self.list_and_follow(&mut last_fault).await;
            let fault = WatchFault::of(&error);
            let is_repeated = last_fault == Some(fault);
            self.record_fault(fault, is_repeated);
            if !is_repeated {
                self.report(fault, &error);
            }
            last_fault = Some(fault).filter(|fault| *fault != WatchFault::Expired);
            sleep(delay).await;
        }
    }

    /// Lists the collection, and follows it until a fault. `last_fault` is cleared only once the
    /// watch is open, since a role may grant `list` and not `watch`.
    async fn list_and_follow(
        &mut self,
        last_fault: &mut Option<WatchFault>,
    ) -> kube::Result<std::convert::Infallible> {
        let mut version = self.list().await?;
        loop {
            let opened = Instant::now();
            let events = list::open(&self.client, self.request(&version)).await?;
            self.store.set_state(WatchState::Live);
            self.awaiting_first_reply = None;
            self.all_refused.lock().take();
            if last_fault.take().is_some() {
                info!("the watch is working");
            }
            self.follow(events, &mut version).await?;
            sleep_until(opened + MIN_RENEWAL).await;
        }
    }

    async fn list(&self) -> kube::Result<String> {
        self.store.index.begin_list();
        let keep = |json: &[u8]| {
            // If the first attempts failed and objects now arrive, go back to `Starting`, so that
            // calls wait for this list.
            if self.awaiting_first_reply.is_some() && self.store.state() == WatchState::Down {
                self.store.set_state(WatchState::Starting);
            }
            self.store.index.put(json);
        };
        let version = list::list(&self.client, &self.collection, keep).await?;
        self.store.index.end_list();
        Ok(version)
    }

    /// The request for a watch, which asks for its connection to be closed afterwards. Left in the
    /// pool, that connection could die unseen, and hold up the watch that replaces a silent one.
    fn request(&self, version: &str) -> http::request::Builder {
        let seconds = RENEWAL.as_secs();
        let version = utf8_percent_encode(version, NON_ALPHANUMERIC);
        http::Request::get(self.collection.path_with(&format!(
            "watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={version}"
        )))
        .header(http::header::CONNECTION, "close")
    }

    /// Applies events until the reply ends, and moves `version` along with them.
    async fn follow(&self, events: impl AsyncBufRead, version: &mut String) -> kube::Result<()> {
        let mut events = pin!(events);
        loop {
            let mut line = Vec::new();
            let read = timeout(SILENCE, events.read_until(b'\n', &mut line)).await;
            let read =
                read.map_err(|_| kube::Error::Service("the connection went silent".into()))?;
            // Proxies cut idle connections. If more is wrong than that, the renewal will fail.
            if read.is_err() || !line.ends_with(b"\n") {
                return Ok(());
            }
            *version = self.apply(&line)?;
        }
    }

    /// Applies one event, and returns its resource version.
    fn apply(&self, line: &[u8]) -> kube::Result<String> {
        let mut splitter = Splitter::for_event();
        let mut json = Vec::new();
        splitter.feed(line, |object| json = object.to_vec());
        let event: EventEnvelope =
            serde_json::from_slice(splitter.envelope()).map_err(kube::Error::SerdeError)?;
        if matches!(event.r#type, EventType::Error) {
            let status = serde_json::from_slice::<Box<Status>>(&json);
            return Err(status.map_or_else(kube::Error::SerdeError, kube::Error::Api));
        }
        let revision = Revision::of(&json).map_err(kube::Error::SerdeError)?;
        match event.r#type {
            EventType::Added | EventType::Modified => self.store.index.put(&json),
            EventType::Deleted => self.store.index.remove(&json),
            EventType::Bookmark | EventType::Error => {}
        }
        Ok(revision.resource_version)
    }

    fn record_fault(&mut self, fault: WatchFault, is_repeated: bool) {
        // A 404 shows that RBAC allows the watch, since the API server checks rights before it
        // looks for the kind.
        if fault == WatchFault::NotFound {
            self.all_refused.lock().take();
        }
        // A refusal drops the known objects, since the scaler must not use what it may no longer
        // see. But an API server that is starting refuses too, until it has loaded its roles. So
        // once a watch has had a reply, only a repeated refusal is believed.
        let is_confirmed = is_repeated || self.awaiting_first_reply.is_some();
        let state = match (fault, self.store.state()) {
            (WatchFault::Forbidden, _) if is_confirmed => WatchState::Refused,
            (WatchFault::NotFound, _) if is_confirmed => WatchState::NoKind,
            // A refused watch stays refused through an outage, so that the watches on demand that
            // replace it go on.
            (_, WatchState::Refused) => WatchState::Refused,
            _ => WatchState::Down,
        };
        if state != WatchState::Down {
            self.awaiting_first_reply = None;
        }
        self.store.set_state(state);
    }

    fn report(&self, fault: WatchFault, error: &kube::Error) {
        let resource = &self.collection.resource;
        match fault {
            WatchFault::Expired => {}
            WatchFault::NotFound => info!("KEDA's CRD is not installed; waiting for it"),
            WatchFault::Forbidden => {
                warn!("RBAC refuses the watch; grant get, list and watch on {resource}");
            }
            WatchFault::Other => {
                warn!(cause = root_cause(error), "the watch failed; the last known objects serve");
            }
        }
    }
}

impl WatchFault {
    fn of(error: &kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if status.code == 410 => Self::Expired,
            kube::Error::Api(status) if status.code == 403 => Self::Forbidden,
            kube::Error::Api(status) if status.code == 404 => Self::NotFound,
            _ => Self::Other,
        }
    }
}
