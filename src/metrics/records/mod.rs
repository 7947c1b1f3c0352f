//! Record files, which have one JSON line for each request. `docs/formats.md` lists their fields.
//!
//! The first line also describes the run, and the last line says how it ended. The reader must keep
//! opening the files of every earlier release.

mod ending;
mod line;
mod note;
mod own_layout;
mod read;
mod shard_flaw;
mod shards;
mod stored_error;
mod write;

pub use self::ending::RunEnd;
pub use self::line::RecordLine;
pub use self::note::ReadNote;
pub use self::read::{RecordReader, holds_records};
pub use self::shard_flaw::ShardFlaw;
pub use self::shards::Shards;
pub use self::write::RecordWriter;
