//! What passes between a ScaledJob in the cluster and its source: the Jobs, and the target.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::Engine;
use crate::{
    base::Result,
    cluster::OwnedJobs,
    keda::JobTimes,
    resolve::{Caller, Trust},
    source::JobHistory,
    trigger::Request,
};

/// How long GetMetricSpec waits for a reading. Without one it gives the trigger's own target.
const TARGET_TIMEOUT: Duration = Duration::from_secs(1);

impl Engine {
    /// For GetMetricSpec, which KEDA calls before each poll of a ScaledJob. It resolves nothing, so a
    /// trigger that has not been polled yet has its own target.
    pub(crate) async fn job_target(&self, request: &Request) -> Option<f64> {
        let known = self.resolver.cluster.as_ref()?.find_watched(request);
        let matched = known.into_iter().find(|matched| matched.object.is_job())?;
        let state = self.registry.get(&Caller { request, trust: Trust::Matched(matched) })?;
        let resolved = state.resolved.lock().clone()?;
        resolved.source.job_target(Instant::now() + TARGET_TIMEOUT).await
    }
}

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
