//! What one watch knows: the objects that are kept, and whether they follow the cluster's.

use std::{collections::HashMap, sync::Arc};

use parking_lot::RwLock;
use serde::Deserialize;
use tokio::sync::watch;

use super::kept::Watched;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::cluster) enum WatchState {
    /// The namespace has no watch, as when the limit on starting watches on demand is reached.
    NotStarted,
    /// The first list is under way.
    Starting,
    /// The objects follow the cluster's.
    Live,
    /// The objects are the last known ones.
    Down,
    /// RBAC refuses the watch, and no object is kept.
    Refused,
    /// The cluster has no such kind.
    NoKind,
}

/// What tells an object, and a version of it, from any other.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Revision {
    namespace: String,
    name: String,
    pub(super) resource_version: String,
}

impl Revision {
    pub(super) fn of(json: &[u8]) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct WithRevision {
            metadata: Revision,
        }
        serde_json::from_slice(json).map(|WithRevision { metadata }| metadata)
    }
}

/// Where a watch puts the objects that it is sent, each as its JSON.
pub(in crate::cluster) trait WatchIndex: Send + Sync + 'static {
    /// If set, only the objects that have this label are watched.
    const LABEL: Option<&str> = None;

    fn put(&self, json: &[u8]);
    fn remove(&self, json: &[u8]);

    /// Starts a new list. The list updates the objects in place, so that there are never two copies
    /// of all of them.
    fn begin_list(&self);
    /// Drops the objects that have not been put since the list began.
    fn end_list(&self);
}

pub(in crate::cluster) struct WatchStore<T> {
    pub(in crate::cluster) index: T,
    state: watch::Sender<WatchState>,
}

impl<T: WatchIndex> WatchStore<T> {
    pub(super) fn new(index: T) -> Self {
        Self { index, state: watch::Sender::new(WatchState::Starting) }
    }

    pub(in crate::cluster) fn state(&self) -> WatchState {
        *self.state.borrow()
    }

    /// Waits until the first list has ended, well or badly.
    pub(super) async fn started(&self) {
        self.state.subscribe().wait_for(|state| *state != WatchState::Starting).await.ok();
    }

    pub(super) fn set_state(&self, state: WatchState) {
        // A collection that is refused or does not exist is treated as an empty list.
        if matches!(state, WatchState::Refused | WatchState::NoKind) {
            self.index.begin_list();
            self.index.end_list();
        }
        self.state.send_replace(state);
    }
}

/// What is kept of each object, by its namespace and name.
pub(super) struct NameIndex<T>(RwLock<HashMap<Box<str>, StoredObject<T>>>);

struct StoredObject<T> {
    object: Arc<T>,
    version: Box<str>,
    /// False from the start of a list until that list has shown the object.
    is_listed: bool,
}

impl<T> NameIndex<T> {
    pub(super) fn new() -> Self {
        Self(RwLock::default())
    }

    pub(super) fn get(&self, namespace: &str, name: &str) -> Option<Arc<T>> {
        self.0.read().get(&*key(namespace, name)).map(|stored| stored.object.clone())
    }
}

impl<T: Watched> WatchIndex for NameIndex<T> {
    fn put(&self, json: &[u8]) {
        let Some(object) = T::keep(json) else { return self.remove(json) };
        let Ok(revision) = Revision::of(json) else { return };
        let key = key(&revision.namespace, &revision.name);
        let version = &*revision.resource_version;
        let mut objects = self.0.write();
        // Keep the stored copy of an unchanged object. Triggers still hold that copy, so replacing
        // it would leave two in memory.
        if let Some(unchanged) = objects.get_mut(&*key).filter(|old| &*old.version == version) {
            unchanged.is_listed = true;
        } else {
            let object = Arc::new(object);
            let version = version.into();
            objects.insert(key.into(), StoredObject { object, version, is_listed: true });
        }
    }

    fn remove(&self, json: &[u8]) {
        if let Ok(revision) = Revision::of(json) {
            self.0.write().remove(&*key(&revision.namespace, &revision.name));
        }
    }

    fn begin_list(&self) {
        self.0.write().values_mut().for_each(|stored| stored.is_listed = false);
    }

    fn end_list(&self) {
        self.0.write().retain(|_, stored| stored.is_listed);
    }
}

/// A stored key has exactly one slash, so no other pair of names gives it.
fn key(namespace: &str, name: &str) -> String {
    [namespace, "/", name].concat()
}
