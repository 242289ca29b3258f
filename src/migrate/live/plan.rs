//! What is to become of one object on the cluster.

use serde_json::Value;

use crate::{cluster::Location, keda::Scalable};

pub(super) struct ObjectPlan {
    pub(super) location: Location,
    /// As it was read, like `scalable`.
    pub(super) object: Value,
    pub(super) scalable: Scalable,
    /// `spec.triggers` as they are to be.
    pub(super) triggers: Vec<Value>,
    /// The indexes of those that change.
    pub(super) moved: Vec<usize>,
    /// The indexes of those that point at the address already.
    pub(super) arrived: Vec<usize>,
}

impl ObjectPlan {
    /// What KEDA reads the trigger at `index` from until it is changed.
    pub(super) fn reader(&self, index: usize) -> &'static str {
        if self.scalable.spec.triggers[index].is_external() { "old address" } else { "built-in" }
    }

    /// Whether KEDA shows that it reads this object's triggers.
    pub(super) fn is_provable(&self) -> bool {
        !self.scalable.is_job() && !self.scalable.metadata.annotations.is_paused()
    }
}
