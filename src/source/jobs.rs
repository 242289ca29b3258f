//! What a source may know of the Jobs that a trigger has started.

use crate::{base::Result, keda::JobTimes};

/// The Jobs of one ScaledJob. It is a trait so that tests can simulate Jobs on a paused clock.
#[async_trait::async_trait]
pub(crate) trait JobHistory: Send + Sync {
    /// Starts watching the Jobs, or keeps the watch going, and waits for their first list.
    async fn follow(&self);

    /// Whether [`Self::runs`] would succeed.
    fn is_available(&self) -> bool;

    /// The unfinished Jobs, and those that have succeeded lately. Makes no request.
    fn runs(&self) -> Result<Vec<JobTimes>>;
}
