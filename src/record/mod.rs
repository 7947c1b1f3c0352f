//! The words that all parts share. Nothing here does I/O.

mod digest;
mod failure;
mod given;
pub mod histogram;
mod loop_stats;
mod network;
mod note;
mod outcome;
mod pace;
mod reply_kind;
mod request;
mod shard;
mod units;
pub mod values;
mod verdict;

pub use self::digest::digest;
pub use self::failure::{Failure, FailureClass, FailureKind};
pub use self::given::{CLASS, Given, command_line, flags};
pub use self::loop_stats::{CpuLimit, LoopStats};
pub use self::network::Network;
pub use self::note::{Notable, Note, with_kinds};
pub use self::outcome::Outcome;
pub use self::pace::{Pace, Ramp, Rate};
pub use self::reply_kind::ReplyKind;
pub use self::request::{
    AudioData, AudioPacket, Blank, Burst, ChoiceTimes, ClipLength, EscapedText, FirstCall, Holdups,
    InSession, Lengths, PrefixUse, Record, Reply, Sending, ServerTimings, Setup, Skipped, Stamp,
    StatedSound, Tags, ToolCall, Usage, sequences,
};
pub use self::shard::{Shard, Slice};
pub use self::units::{ByteCount, Instant, Nanos, Origin, Tokens, WallTime};
pub use self::verdict::{Audited, Concern, ConcernKind, Verdict};
