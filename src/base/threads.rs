//! Runs work so that it neither blocks the async threads nor takes Pi down with a panic.

use super::fault::Fault;

/// Runs blocking work off the async threads. A panic there is an error here.
pub async fn blocking<T: Send + 'static, E: Into<Fault>>(
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, Fault> {
    let done = tokio::task::spawn_blocking(|| work().map_err(Into::into)).await;
    done.unwrap_or_else(|error| Err(internal_error(error)))
}

/// A panic in `work` is an error here, so that clean-up still runs and Pi stays up.
pub async fn catch_panic<T>(work: impl Future<Output = T>) -> Result<T, Fault> {
    let done = futures::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(work)).await;
    done.map_err(|panic| internal_error(panic_text(&*panic).unwrap_or("a panic")))
}

pub fn panic_text(panic: &(dyn std::any::Any + Send)) -> Option<&str> {
    panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied())
}

pub fn internal_error(cause: impl std::fmt::Display) -> Fault {
    Fault::new(format!("Internal error in pi-recursive: {cause}")).with_fix("Please report it.")
}
