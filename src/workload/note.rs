//! Notes on what a dataset made of its flags and files.

use std::fmt;
use std::ops::RangeInclusive;

use super::synthetic::{LengthLaw, LengthPair, SequenceDistribution};
use crate::record::{Nanos, Notable, Tokens};
use crate::render::percent;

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

impl fmt::Display for WorkloadNote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lengths { input, output, has_turns, drawn_from } => {
                let what = if *has_turns { "new input in each turn" } else { "input" };
                match input.end().0 {
                    0 => f.write_str("Lengths in tokens: no text as input")?,
                    _ => write!(f, "Lengths in tokens: {} of {what}", span(input))?,
                }
                match output.as_ref().map(|output| (output, output.start().0, output.end().0)) {
                    None => {}
                    Some((_, _, 0)) => f.write_str(", and no limit on output")?,
                    Some((_, 0, most)) => write!(f, ", up to {most} of output or no limit")?,
                    Some((output, ..)) => write!(f, ", {} of output", span(output))?,
                }
                f.write_str(".")?;
                drawn_from
                    .iter()
                    .try_for_each(|all| write!(f, " They are drawn as {}.", pairs(all)))
            }
            Self::Clips { spans, are_noise: false } => write!(f, "The clips last {}.", span(spans)),
            Self::Clips { spans, .. } => write!(
                f,
                "The clips are {} of noise, for which a model may write far fewer or more tokens \
                 than for speech. --dataset-path takes WAV files.",
                span(spans)
            ),
            Self::InClass { name, note } => write!(f, "Class {name}: {note}"),
            Self::RowsNameModels { first } => write!(
                f,
                "Some rows name a model, such as {first}, which is sent in place of the run's."
            ),
            Self::RowsRepeat { rows, needed } => write!(
                f,
                "{rows} rows serve for {needed} samples, so the server may have the repeats cached."
            ),
            Self::NoChatTemplate => f.write_str(
                "No tokenizer with a chat template was found, so prompts are sent bare.",
            ),
            Self::TemplateKwargsSentToServer => f.write_str(
                "The server applies the chat template, so --chat-template-kwargs is sent to it.",
            ),
            Self::TemplateKwargsUnused => f.write_str(
                "--chat-template-kwargs has no effect, since no chat template is applied.",
            ),
            Self::TemplateFlagUnused { flag, server_applies_it: true } => {
                write!(f, "{flag} has no effect: the server applies the template to messages.")
            }
            Self::TemplateFlagUnused { flag, .. } => {
                write!(f, "{flag} has no effect: this backend takes no conversation.")
            }
            Self::RowsFiltered { skipped, tried, are_first, path, rule } => {
                let rows = match are_first {
                    true => format!("first {tried} rows of"),
                    false => format!("{tried} rows drawn from"),
                };
                write!(f, "{skipped} of the {rows} {path} were filtered out: {rule}.")
            }
            Self::TotalsLeftOut { rows, first } => {
                write!(f, "Rows that sum up the table are not sent: {rows}, the first at {first}.")
            }
            Self::RowsCapped { rows } => write!(
                f,
                "Only {rows} rows are drawn for --duration alone; --num-prompts draws more."
            ),
            Self::RowFieldsUnused { names } => {
                write!(f, "These fields of the rows are not used: {}.", names.join(", "))
            }
            Self::RowOutputLengthsUnused => {
                f.write_str("The rows' own output lengths count only with --custom-output-len -1.")
            }
            Self::MediaNotSent => {
                f.write_str("Some rows name images, video or audio; only their text is sent.")
            }
            Self::PromptColumn { names } => write!(
                f,
                "Prompts come from the column \"{}\"; --hf-prompt-column names another.",
                names.join("\" or \"")
            ),
            Self::PartChosen { kind, name, choices } => write!(
                f,
                "The {kind} {name} is used; --hf-{kind} chooses from {}.",
                choices.join(", ")
            ),
            Self::PartFlagsUnused => f.write_str(
                "--hf-subset and --hf-split have no effect, since --dataset-path is one file.",
            ),
            Self::FilesInNoSplit { count, first } => {
                write!(f, "Files in no split are left out: {count}, such as {first}.")
            }
            Self::FilesInOtherFormats { count, first, read } => write!(
                f,
                "Only the {read} files are read. Those in other formats are left out: {count}, such as {first}."
            ),
            Self::CachedCopyRead { name, cause } => {
                write!(f, "The cached copy of {name} is read, since {cause}.")
            }
            Self::OnlyCachedFilesRead { name, cause } => {
                write!(f, "Only the cached files of {name} are read, since {cause}.")
            }
            Self::TraceCutShort { used, total } => write!(
                f,
                "Only the first {used} of the trace's {total} rows are used; --num-prompts 0 takes all."
            ),
            Self::TraceZeroLengths { rows } => write!(
                f,
                "{rows} rows of the trace have a length of zero, which is sent as one token."
            ),
            Self::TraceWithoutOutputLengths { rows, column, asked } => write!(
                f,
                "{rows} rows of the trace have no \"{column}\", so they ask for {asked} tokens. \
                 --output-len sets every row's limit."
            ),
            Self::TraceWithoutHashes { rows, column } => write!(
                f,
                "{rows} rows of the trace have no \"{column}\", so their text is shared with no other row."
            ),
            Self::TraceSessionsUnused { rows } => write!(
                f,
                "{rows} rows of the trace have a \"session_id\" or a \"delay\". Neither is used: \
                 each row is sent alone. --dataset-name mooncake_trace follows them."
            ),
            Self::BlocksRepeated { repeated, blocks } => write!(
                f,
                "The best possible cache hit is {} of the traces' whole blocks. The ideal cached share \
                 is of all input, with each prompt's last, partial block.",
                percent(*repeated as f64 / *blocks as f64)
            ),
            Self::SubAgentsWithoutParent { count } => write!(
                f,
                "{count} sub-agents are left out, since no request of their trace comes before them."
            ),
            Self::SpansWithoutMessages { count } => write!(
                f,
                "{count} spans of calls to models are left out, since they have no gen_ai.input.messages."
            ),
            Self::SpansRepeatCalls { count } => write!(
                f,
                "{count} spans record a call that another span has too. Each call is sent once."
            ),
            Self::SpansLackInput { count, recorded, held } => write!(
                f,
                "{count} spans recorded {recorded} input tokens, but hold only about {held}, so the \
                 replay is lighter than the recording. The tracer may have cut messages short or left \
                 out the tools, or the server may have kept the history."
            ),
            Self::PartsOmitted { requests, kinds } => write!(
                f,
                "{requests} requests lack parts that this backend cannot carry, or whose content is \
                 not in the trace, so they are shorter than the recorded ones. The parts' types: {}.",
                kinds.join(", ")
            ),
            Self::NoSystemPromptToSalt { conversations } => write!(
                f,
                "{conversations} conversations have no system prompt, without which MLPerf refuses to \
                 salt. From their second pass on, the salts open their first message."
            ),
            Self::TurnsAfterFork { turns } => write!(
                f,
                "{turns} turns are left out, since a fork ends their conversation unless it is in the background."
            ),
            Self::TraceInMilliseconds => f.write_str(
                "The trace looks like Mooncake's or AIPerf's, so its timestamps are read as \
                 milliseconds; --timed-trace-sec-multiplier 1 reads seconds.",
            ),
            Self::TraceInEpochMilliseconds => {
                f.write_str("The timestamps are read as milliseconds since 1970.")
            }
            Self::TraceBlockSize { block } => write!(
                f,
                "The trace has one hash for every {block} tokens, so that is taken as \
                 --timed-trace-chunk-hash-size."
            ),
            Self::TraceHashesMisfit { rows, block } => write!(
                f,
                "{rows} rows do not have one hash for every {block} tokens. They keep their lengths, \
                 but text without a hash is not shared. Check --timed-trace-chunk-hash-size."
            ),
            Self::TraceSpan { last_due } => {
                write!(f, "The trace's last request is due after {last_due}.")
            }
        }
    }
}

fn span<T: fmt::Display + PartialEq>(range: &RangeInclusive<T>) -> String {
    match (range.start(), range.end()) {
        (least, most) if least == most => least.to_string(),
        (least, most) => format!("{least} to {most}"),
    }
}

fn pairs(SequenceDistribution(pairs): &SequenceDistribution) -> String {
    let law = |LengthLaw { mean, deviation, is_log_normal }| match is_log_normal {
        _ if deviation == 0.0 => mean.to_string(),
        true => format!("{mean} ± {deviation} (log-normal)"),
        false => format!("{mean} ± {deviation} (normal)"),
    };
    let total: f64 = pairs.iter().map(|pair| pair.weight).sum();
    let pair = |LengthPair { input, output, weight }: &LengthPair| {
        let lengths = format!("{} in and {} out", law(*input), law(*output));
        let percent = (1e4 * weight / total).round() / 100.0;
        if pairs.len() == 1 { lengths } else { format!("{lengths} for {percent}%") }
    };
    pairs.iter().map(pair).collect::<Vec<_>>().join("; ")
}
