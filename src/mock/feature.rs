//! The legal but awkward forms that a stream can take. The chaos mock and `conform` both use them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantArray, VariantNames};

pub type Features = BTreeSet<Feature>;

/// One way in which a stream differs from a plain one, without a change in its meaning.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    VariantArray,
    VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Feature {
    /// Status 100 comes before the response.
    Continue,
    /// Status 103 comes before the response.
    EarlyHints,
    /// The status line has no reason phrase.
    NoReason,
    /// The content type names its character set.
    Charset,
    /// The headers have capital letters, and other spacing.
    HeaderCase,
    /// The body ends when the connection closes.
    CloseDelimited,
    /// A header follows the last chunk.
    Trailer,
    ChunkExtension,
    /// Chunk sizes have leading zeros and capital letters.
    PaddedChunkSize,
    ByteOrderMark,
    Crlf,
    Cr,
    MixedLineEnds,
    /// No space follows a field's colon.
    NoSpace,
    /// An event's JSON is spread over several `data` lines.
    MultiLine,
    /// An event has a `data` line without a colon, which adds only a line break to its JSON.
    BareDataLine,
    /// A comment stands between two events.
    Comment,
    EmptyComment,
    /// A comment that looks like the end marker stands inside an event.
    CommentInside,
    IdField,
    RetryField,
    UnknownField,
    /// An unknown field differs from `data` only in its case, or in a space before it.
    UpperCaseField,
    IndentedField,
    /// A block has only an `id` field, and so is no event.
    IdBlock,
    RetryBlock,
    /// A block has only an `event` field, whose name must not stick to the next event.
    NameBlock,
    /// An event without a name has the default one, `message`, spelled out.
    MessageName,
    /// The `event` field follows the data.
    NameLast,
    /// Several blank lines stand between two events.
    BlankLines,
    /// JSON has spaces around its values.
    SpacedJson,
    /// JSON has `\u` escapes for all characters beyond ASCII.
    EscapedText,
    /// An event has an unknown field of up to 1 MiB.
    HugeEvent,
    /// Tokens hold multi-byte characters, and text that looks like framing.
    AwkwardText,
    /// Chunks end at any byte.
    SplitChunks,
    /// Writes end at any byte.
    SplitWrites,
}

/// What a feature applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Response,
    Chunk,
    /// The ends of an event's lines. An event has one such feature at most.
    LineEnds,
    Event,
    /// The caller chooses where and how much, since the feature has no fixed form.
    Free,
}

impl Feature {
    pub fn scope(self) -> Scope {
        use Feature::*;
        match self {
            Continue | EarlyHints | NoReason | Charset | HeaderCase | CloseDelimited | Trailer
            | ByteOrderMark => Scope::Response,
            ChunkExtension | PaddedChunkSize => Scope::Chunk,
            Crlf | Cr | MixedLineEnds => Scope::LineEnds,
            HugeEvent | AwkwardText | SplitChunks | SplitWrites => Scope::Free,
            _ => Scope::Event,
        }
    }

    /// Whether the feature must not be sent in answer to an HTTP/1.0 request.
    pub fn needs_http_11(self) -> bool {
        matches!(self, Self::Continue | Self::EarlyHints | Self::Trailer)
            || self.scope() == Scope::Chunk
    }
}
