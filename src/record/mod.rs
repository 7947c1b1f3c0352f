//! The types that all parts share, such as units, [`Record`], [`Note`] and [`Verdict`]. Nothing
//! here does I/O.

mod digest;
mod escaped_text;
mod failure;
mod given;
pub mod histogram;
mod loop_stats;
mod network;
mod note;
mod outcome;
mod pace;
mod reply;
mod request;
mod shard;
mod units;
pub mod values;
mod verdict;

pub use self::digest::digest;
pub use self::escaped_text::EscapedText;
pub use self::failure::{Failure, FailureClass, FailureKind};
pub use self::given::{CLASS, Given, command_line, flags};
pub use self::loop_stats::{CpuLimit, LoopStats};
pub use self::network::Network;
pub use self::note::{Notable, Note, stored_notes};
pub use self::outcome::Outcome;
pub use self::pace::{Pace, Ramp, Rate};
pub use self::reply::{
    AudioData, AudioPacket, Blank, Burst, ChoiceTimes, FirstCall, Reply, ReplyKind, ServerTimings,
    Stamp, StatedSound, ToolCall, Usage, event_count, sequences,
};
pub use self::request::{
    ClipLength, HeldBack, InSession, Lengths, PrefixUse, Record, Sending, Setup, Skipped, Tags,
};
pub use self::shard::{Shard, Slice};
pub use self::units::{ByteCount, Instant, Nanos, Origin, Tokens, WallTime};
pub use self::verdict::{Audited, Concern, ConcernKind, Verdict, capitalised};
