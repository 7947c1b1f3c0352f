//! Record files: one JSON line for each request. The files of every release must keep opening.

mod ending;
mod fault;
mod folder;
mod line;
mod read;
mod run;
mod write;

pub use ending::Ending;
pub use folder::Shards;
pub use line::Line;
pub use read::{RecordReader, holds_records};
pub use write::RecordWriter;
