//! Decides when each request is sent.
//!
//! Requests arrive from the workload through `request_queue`. `admission` releases them by due time and
//! concurrency limit, `session_queue` holds the later requests of sessions, and `dispatch` passes
//! both kinds to the pool.

mod admission;
mod dispatch;
mod request_queue;
mod session_queue;

pub use self::dispatch::{Dispatch, IDLE_POLL};
pub use self::request_queue::{Feeder, RequestQueue, request_queues};
