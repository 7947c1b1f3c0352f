//! Reads the results of tools whose files are not laid out as vLLM's are.
//!
//! These tools use some of our names for other quantities. Each reader takes only the figures that
//! have our definition or can be converted to it. `docs/formats.md` has the table.

pub mod aiperf;
pub mod guidellm;
mod measured;
mod side_files;

pub use self::side_files::side_file_error;
