//! The files and the progress that a run writes.

mod exports;
mod files;
mod hdr_log;
mod live;
mod progress;

pub use self::files::{Content, Files, Saved};
pub use self::live::Live;
pub use self::progress::Expected;
