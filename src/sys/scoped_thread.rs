//! Starts and joins the threads of a scope. `Scope::spawn` would panic if the system refused a thread.

use std::thread::{Builder, Scope, ScopedJoinHandle};
use std::{io, panic};

pub fn spawn<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    name: &str,
    work: impl FnOnce() -> T + Send + 'scope,
) -> io::Result<ScopedJoinHandle<'scope, T>> {
    Builder::new().name(name.to_owned()).spawn_scoped(scope, work).map_err(|cause| {
        let remedy = "Raise the limit on processes, which is `ulimit -u` or the container's";
        io::Error::new(cause.kind(), format!("no thread can be started: {cause}. {remedy}"))
    })
}

/// Waits for a thread's result. If the thread panicked, the panic continues here.
pub fn join<T>(handle: ScopedJoinHandle<'_, T>) -> T {
    handle.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
}
