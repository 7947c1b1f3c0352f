//! Decides when each request is sent.
//!
//! Requests arrive from the workload through `intake`. `admission` releases them by due time and
//! concurrency limit, `session_queue` holds the later requests of sessions, and `dispatch` passes
//! both kinds to the pool.

mod admission;
mod dispatch;
mod intake;
mod session_queue;
mod warm_up;

pub use self::admission::Admission;
pub use self::dispatch::{Dispatch, IDLE_POLL};
#[cfg(test)]
pub use self::intake::tests::heavy;
pub use self::intake::{Feeder, Intake, intake};
pub use self::session_queue::SessionQueue;
pub use self::warm_up::{Handover, RequestName, as_warm_up, is_warm_up};
