//! Work that outlives the call that started it.

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};

use crate::error::{Class, Result};

/// A result that any number of callers can wait for, or give up on.
pub(crate) type Pending<T> = Shared<BoxFuture<'static, Result<T>>>;

/// Runs `work` to its end, so `work` must bound its own time.
pub(crate) fn detach<T>(work: impl Future<Output = Result<T>> + Send + 'static) -> Pending<T>
where
    T: Clone + Send + 'static,
{
    let failed = |_| Err(Class::Unavailable.error("a task of the scaler failed; see its log"));
    let task = tokio::spawn(work);
    task.map(move |joined| joined.unwrap_or_else(failed)).boxed().shared()
}
