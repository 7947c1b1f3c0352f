//! The files and the progress that a run writes.

mod files;
mod hdr_log;
mod live;
mod progress;

pub use self::files::{Content, OutputFiles};
pub use self::live::LiveOutput;
pub use self::progress::Expected;
