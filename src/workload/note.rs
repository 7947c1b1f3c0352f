//! Notes that tell the user how a dataset read its flags and files.

use std::fmt::Display;
use std::ops::RangeInclusive;

use super::synthetic::{LengthDistribution, LengthPair, SequenceDistribution};
use crate::record::{Nanos, Notable, Tokens};
use crate::render::percent;

/// Something that the user should know about the workload. A variant's name, in snake case, is the
/// note's kind in result files.
#[derive(Clone, Debug, PartialEq, strum::AsRefStr, thiserror::Error)]
#[strum(serialize_all = "snake_case")]
pub enum WorkloadNote {
    /// `output` is `None` for requests that generate nothing. If `has_turns` is set, `input` covers
    /// only the new text of each turn.
    #[error(
        "Lengths in tokens: {}{}.{}",
        input_lengths(.input, *.has_turns),
        output_lengths(.output.as_ref()),
        .drawn_from.as_ref().map(distribution).unwrap_or_default()
    )]
    Lengths {
        input: RangeInclusive<Tokens>,
        output: Option<RangeInclusive<Tokens>>,
        has_turns: bool,
        drawn_from: Option<SequenceDistribution>,
    },
    #[error("{}", clips(.spans, *.are_noise))]
    Clips { spans: RangeInclusive<Nanos>, are_noise: bool },
    /// A note about one class of a mix.
    #[error("Class {name}: {note}")]
    InClass { name: String, note: Box<Self> },

    // Chat templates.
    #[error("No tokenizer with a chat template was found, so prompts are sent bare.")]
    NoChatTemplate,
    #[error("The server applies the chat template, so --chat-template-kwargs is sent to it.")]
    TemplateKwargsSentToServer,
    #[error("--chat-template-kwargs has no effect, since no chat template is applied.")]
    TemplateKwargsUnused,
    #[error("{flag} has no effect: {}.", why_no_template(*.server_applies_it))]
    TemplateFlagUnused { flag: &'static str, server_applies_it: bool },

    // Files of rows.
    #[error("Some rows name a model, such as {first}, which is sent in place of the run's.")]
    RowsNameModels { first: String },
    #[error("{rows} rows serve for {needed} samples, so the server may have the repeats cached.")]
    RowsRepeat { rows: u64, needed: u64 },
    /// `rule` says which rows the dataset can use. The error for a file without usable rows quotes
    /// the same text.
    #[error("{skipped} of the {} {path} were filtered out: {rule}.", tried_rows(*.tried, *.are_first))]
    RowsFiltered { skipped: u64, tried: u64, are_first: bool, path: String, rule: &'static str },
    /// `first` is the file and the line of the first such row.
    #[error("Rows that sum up the table are not sent: {rows}, the first at {first}.")]
    TotalsLeftOut { rows: usize, first: String },
    #[error("Only {rows} rows are drawn for --duration alone; --num-prompts draws more.")]
    RowsCapped { rows: u64 },
    #[error("These fields of the rows are not used: {}.", .names.join(", "))]
    RowFieldsUnused { names: Vec<String> },
    #[error("The rows' own output lengths count only with --custom-output-len -1.")]
    RowOutputLengthsUnused,
    #[error("Some rows name images, video or audio; only their text is sent.")]
    MediaNotSent,
    #[error(
        "Prompts come from the column \"{}\"; --hf-prompt-column names another.",
        .names.join("\" or \"")
    )]
    PromptColumn { names: Vec<String> },

    // Data sets from the hub.
    /// `kind` is "subset" or "split".
    #[error("The {kind} {name} is used; --hf-{kind} chooses from {}.", .choices.join(", "))]
    PartChosen { kind: &'static str, name: String, choices: Vec<String> },
    #[error("--hf-subset and --hf-split have no effect, since --dataset-path is one file.")]
    PartFlagsUnused,
    #[error("Files in no split are left out: {count}, such as {first}.")]
    FilesInNoSplit { count: usize, first: String },
    #[error(
        "Only the {read} files are read. Those in other formats are left out: {count}, such as {first}."
    )]
    FilesInOtherFormats { count: usize, first: String, read: &'static str },
    #[error("The cached copy of {name} is read, since {cause}.")]
    CachedCopyRead { name: String, cause: String },
    #[error("Only the cached files of {name} are read, since {cause}.")]
    OnlyCachedFilesRead { name: String, cause: String },

    // Traces of arrival times.
    #[error(
        "Only the first {used} of the trace's {total} rows are used; --num-prompts 0 takes all."
    )]
    TraceCutShort { used: u64, total: u64 },
    #[error("{rows} rows of the trace have a length of zero, which is sent as one token.")]
    TraceZeroLengths { rows: u64 },
    #[error(
        "{rows} rows of the trace have no \"{column}\", so they ask for {asked} tokens. \
         --output-len sets every row's limit."
    )]
    TraceWithoutOutputLengths { rows: u64, column: String, asked: Tokens },
    #[error(
        "{rows} rows of the trace have no \"{column}\", so their text is shared with no other row."
    )]
    TraceWithoutHashes { rows: u64, column: String },
    #[error(
        "{rows} rows of the trace have a \"session_id\" or a \"delay\". Neither is used: \
         each row is sent alone. --dataset-name mooncake_trace follows them."
    )]
    TraceSessionsUnused { rows: u64 },
    #[error(
        "The trace looks like Mooncake's or AIPerf's, so its timestamps are read as \
         milliseconds; --timed-trace-sec-multiplier 1 reads seconds."
    )]
    TraceInMilliseconds,
    #[error("The timestamps are read as milliseconds since 1970.")]
    TraceInEpochMilliseconds,
    #[error(
        "The trace has one hash for every {block} tokens, so that is taken as \
         --timed-trace-chunk-hash-size."
    )]
    TraceBlockSize { block: Tokens },
    #[error(
        "{rows} rows do not have one hash for every {block} tokens. They keep their lengths, \
         but text without a hash is not shared. Check --timed-trace-chunk-hash-size."
    )]
    TraceHashesMisfit { rows: usize, block: Tokens },
    #[error("The trace's last request is due after {last_due}.")]
    TraceSpan { last_due: Nanos },

    // Recorded sessions.
    #[error(
        "The best possible cache hit is {} of the traces' whole blocks. The report's ideal cached \
         share differs, since it counts all input, including each prompt's last, partial block.",
        percent(*.repeated as f64 / *.blocks as f64)
    )]
    BlocksRepeated { repeated: u64, blocks: u64 },
    #[error("{count} sub-agents are left out, since no request of their trace comes before them.")]
    SubAgentsWithoutParent { count: u64 },
    #[error(
        "{count} spans of calls to models are left out, since they have no gen_ai.input.messages."
    )]
    SpansWithoutMessages { count: u64 },
    #[error("{count} spans record a call that another span has too. Each call is sent once.")]
    SpansRepeatCalls { count: u64 },
    #[error(
        "{count} spans recorded {recorded} input tokens, but hold only about {held}, so the \
         replay is lighter than the recording. The tracer may have cut messages short or left \
         out the tools, or the server may have kept the history."
    )]
    SpansLackInput { count: u64, recorded: Tokens, held: Tokens },
    #[error(
        "{requests} requests lack parts that this backend cannot carry, or whose content is \
         not in the trace, so they are shorter than the recorded ones. The parts' types: {}.",
        .kinds.join(", ")
    )]
    PartsOmitted { requests: u64, kinds: Vec<String> },
    #[error(
        "{conversations} conversations have no system prompt, without which MLPerf refuses to \
         salt. From their second pass on, the salts are put at the start of their first message."
    )]
    NoSystemPromptToSalt { conversations: u64 },
    #[error(
        "{turns} turns are left out, since a fork ends their conversation unless it is in the background."
    )]
    TurnsAfterFork { turns: usize },
}

impl WorkloadNote {
    /// Returns the note that lists unused fields of the rows, or `None` if there are no `names`.
    pub(super) fn unused_fields(
        names: impl IntoIterator<Item = impl Into<String>>,
    ) -> Option<Self> {
        let names = Vec::from_iter(names.into_iter().map(Into::into));
        (!names.is_empty()).then_some(Self::RowFieldsUnused { names })
    }
}

impl Notable for WorkloadNote {}

fn input_lengths(input: &RangeInclusive<Tokens>, has_turns: bool) -> String {
    match input.end().0 {
        0 => "no text as input".to_owned(),
        _ if has_turns => format!("{} of new input in each turn", range(input)),
        _ => format!("{} of input", range(input)),
    }
}

/// An output length of zero means that the request has no limit.
fn output_lengths(output: Option<&RangeInclusive<Tokens>>) -> String {
    let Some(output) = output else { return String::new() };
    match (output.start().0, output.end().0) {
        (_, 0) => ", and no limit on output".to_owned(),
        (0, most) => format!(", up to {most} of output or no limit"),
        _ => format!(", {} of output", range(output)),
    }
}

fn distribution(SequenceDistribution(pairs): &SequenceDistribution) -> String {
    let length = |LengthDistribution { mean, deviation, is_log_normal }| match is_log_normal {
        _ if deviation == 0.0 => mean.to_string(),
        true => format!("{mean} ± {deviation} (log-normal)"),
        false => format!("{mean} ± {deviation} (normal)"),
    };
    let total: f64 = pairs.iter().map(|pair| pair.weight).sum();
    let pair = |LengthPair { input, output, weight }: &LengthPair| {
        let lengths = format!("{} in and {} out", length(*input), length(*output));
        let percent = (1e4 * weight / total).round() / 100.0;
        if pairs.len() == 1 { lengths } else { format!("{lengths} for {percent}%") }
    };
    format!(" They are drawn as {}.", Vec::from_iter(pairs.iter().map(pair)).join("; "))
}

fn clips(spans: &RangeInclusive<Nanos>, are_noise: bool) -> String {
    match are_noise {
        true => format!(
            "The clips are {} of noise, for which a model may write far fewer or more tokens \
             than for speech. --dataset-path takes WAV files.",
            range(spans)
        ),
        false => format!("The clips last {}.", range(spans)),
    }
}

fn why_no_template(server_applies_it: bool) -> &'static str {
    match server_applies_it {
        true => "the server applies the template to messages",
        false => "this backend takes no conversation",
    }
}

fn tried_rows(count: u64, are_first: bool) -> String {
    if are_first { format!("first {count} rows of") } else { format!("{count} rows drawn from") }
}

fn range<T: Display + PartialEq>(range: &RangeInclusive<T>) -> String {
    match (range.start(), range.end()) {
        (least, most) if least == most => least.to_string(),
        (least, most) => format!("{least} to {most}"),
    }
}
