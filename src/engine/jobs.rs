//! Gives a ScaledJob's source the Jobs that the cluster knows of.

use std::sync::Arc;

use crate::{
    base::Result,
    cluster::OwnedJobs,
    keda::JobTimes,
    resolve::{Caller, Trust},
    source::JobHistory,
};

/// `None` unless the caller is a trigger of a ScaledJob in the cluster.
pub(super) fn history(caller: &Caller<'_>) -> Option<Arc<dyn JobHistory>> {
    let Trust::Matched(matched) = &caller.trust else { return None };
    matched.object.is_job().then(|| Arc::new(OwnedJobs::of(matched.clone())) as _)
}

#[async_trait::async_trait]
impl JobHistory for OwnedJobs {
    async fn follow(&self) {
        self.load().await;
    }

    fn is_available(&self) -> bool {
        self.is_loaded()
    }

    fn runs(&self) -> Result<Vec<JobTimes>> {
        self.current()
    }
}
