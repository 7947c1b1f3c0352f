//! Record files: one JSON line for each request. The files of every release must keep opening.

mod fault;
mod folder;
mod line;
mod read;
mod run;

pub use folder::Shards;
pub use line::Line;
pub use read::{RecordReader, holds_records};
