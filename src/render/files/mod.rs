//! Writes output files without losing a result.
//!
//! [`Paths`] checks that no output overwrites an input or another output. An [`OutputFile`] is written
//! whole after a run, and a [`GrowingFile`] line by line during it. If either cannot be written, its content
//! goes to a rescue file in the temporary folder.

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
