//! Output files: their paths, and writing them without losing a result.

mod error;
mod growing_file;
mod output_file;
mod overflowing_file;
mod paths;
mod spool;

pub use self::error::{OutputError, RESULT_FLAGS};
pub use self::growing_file::GrowingFile;
pub use self::output_file::{Earlier, OutputFile, Written};
pub use self::paths::Paths;
