//! Values shared by key for as long as somebody holds them.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

pub(crate) struct Pool<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K, V> Default for Pool<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V> Pool<K, V> {
    pub(crate) fn share(&self, key: K, make: impl FnOnce() -> V) -> Arc<V> {
        let mut entries = self.0.lock();
        if let Some(value) = entries.get(&key).and_then(Weak::upgrade) {
            return value;
        }
        // Remove dead entries only when the map is full, which keeps insertion amortised O(1).
        if entries.len() == entries.capacity() {
            entries.retain(|_, value| value.strong_count() > 0);
            let live = entries.len();
            entries.reserve(live);
        }
        let value = Arc::new(make());
        entries.insert(key, Arc::downgrade(&value));
        value
    }
}
