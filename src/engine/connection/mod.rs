//! The pool of sockets, and the requests on them.

mod job;
mod pool;
mod reuse;
mod socket;
mod transport;
mod upload;

pub use self::job::{Finished, Job};
pub use self::pool::Pool;
