//! Decides when each request is sent.

mod admission;
mod dispatch;
mod handover;
mod intake;
mod session_queue;

pub use self::admission::Admission;
pub use self::dispatch::{Dispatch, IDLE_BEAT};
pub use self::handover::{Handover, Named, as_warm_up, is_warm_up};
#[cfg(test)]
pub use self::intake::tests::heavy;
pub use self::intake::{Feeder, Intake, intake};
pub use self::session_queue::SessionQueue;
