//! Record files: one JSON line for each request. The files of every release must keep opening.

mod ending;
mod fault;
mod folder;
mod line;
mod note;
mod read;
mod run;
mod shard_flaw;
mod write;

pub use self::ending::Ending;
pub use self::folder::Shards;
pub use self::line::Line;
pub use self::note::ReadNote;
pub use self::read::{RecordReader, holds_records};
pub use self::shard_flaw::ShardFlaw;
pub use self::write::RecordWriter;
