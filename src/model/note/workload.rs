//! Notes on what a dataset made of its flags and files.

use std::ops::RangeInclusive;

use super::Notable;
use crate::model::{Nanos, SequenceDistribution, Tokens};

#[derive(Clone, Debug, PartialEq, strum::AsRefStr)]
#[strum(serialize_all = "snake_case")]
pub enum WorkloadNote {
    /// Requests that generate nothing have no `output`. A conversation's input is each turn's own.
    Lengths {
        input: RangeInclusive<Tokens>,
        output: Option<RangeInclusive<Tokens>>,
        has_turns: bool,
        drawn_from: Option<SequenceDistribution>,
    },

    Clips {
        spans: RangeInclusive<Nanos>,
        are_noise: bool,
    },

    InClass {
        name: String,
        note: Box<Self>,
    },
    RowsNameModels {
        first: String,
    },
    RowsRepeat {
        rows: u64,
        needed: u64,
    },

    NoChatTemplate,
    TemplateKwargsSentToServer,
    TemplateKwargsUnused,
    TemplateFlagUnused {
        flag: &'static str,
        server_applies_it: bool,
    },

    /// `rule` is the dataset's own, which it also gives when no row is usable.
    RowsFiltered {
        skipped: u64,
        tried: u64,
        are_first: bool,
        path: String,
        rule: &'static str,
    },
    /// `first` is the file and the line of the first of them.
    TotalsLeftOut {
        rows: usize,
        first: String,
    },
    RowsCapped {
        rows: u64,
    },
    RowFieldsUnused {
        names: Vec<String>,
    },
    RowOutputLengthsUnused,
    MediaNotSent,
    PromptColumn {
        names: Vec<String>,
    },

    /// `kind` is "subset" or "split".
    PartChosen {
        kind: &'static str,
        name: String,
        choices: Vec<String>,
    },
    PartFlagsUnused,
    FilesInNoSplit {
        count: usize,
        first: String,
    },
    FilesInOtherFormats {
        count: usize,
        first: String,
        read: &'static str,
    },
    CachedCopyRead {
        name: String,
        cause: String,
    },
    OnlyCachedFilesRead {
        name: String,
        cause: String,
    },

    TraceCutShort {
        used: u64,
        total: u64,
    },
    TraceZeroLengths {
        rows: u64,
    },
    TraceWithoutOutputLengths {
        rows: u64,
        column: String,
        asked: Tokens,
    },
    TraceWithoutHashes {
        rows: u64,
        column: String,
    },
    TraceSessionsUnused {
        rows: u64,
    },
    BlocksRepeated {
        repeated: u64,
        blocks: u64,
    },
    SubAgentsWithoutParent {
        count: u64,
    },
    SpansWithoutMessages {
        count: u64,
    },
    SpansRepeatCalls {
        count: u64,
    },
    /// The spans' usage counts `recorded` input tokens in all, and their text has `held`.
    SpansLackInput {
        count: u64,
        recorded: Tokens,
        held: Tokens,
    },
    PartsOmitted {
        requests: u64,
        kinds: Vec<String>,
    },
    NoSystemPromptToSalt {
        conversations: u64,
    },
    TurnsAfterFork {
        turns: usize,
    },
    TraceInMilliseconds,
    TraceInEpochMilliseconds,
    TraceBlockSize {
        block: Tokens,
    },
    TraceHashesMisfit {
        rows: usize,
        block: Tokens,
    },
    TraceSpan {
        last_due: Nanos,
    },
}

impl Notable for WorkloadNote {}
