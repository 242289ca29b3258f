//! Work that outlives the call that started it.

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};

use super::error::{ErrorKind, Result};

/// A result that any number of callers can wait for, or give up on.
pub(crate) type SharedTask<T> = Shared<BoxFuture<'static, Result<T>>>;

/// Runs `work` to its end, so `work` must bound its own time.
pub(crate) fn spawn_shared<T>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> SharedTask<T>
where
    T: Clone + Send + 'static,
{
    let failed = |_| Err(ErrorKind::Unavailable.error("a task of the scaler failed; see its log"));
    let task = tokio::spawn(work);
    task.map(move |joined| joined.unwrap_or_else(failed)).boxed().shared()
}
