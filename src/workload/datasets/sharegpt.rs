//! The `sharegpt` dataset: the human's first turn is the prompt, and the reply to it sets the
//! output length. With `--multi-turn`, each of the human's turns is sent.

use std::convert::identity;
use std::mem::take;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use clap::Args;
use serde::Serialize;
use serde_json::Map;

use super::{Dataset, DatasetFlags, FlagError, Flavor, Properties, Setup};
use crate::protocol::{Prompt, Text};
use crate::record::values::{self, Tag};
use crate::record::{Lengths, Tokens};
use crate::workload::files::{Order, Pool, Row, Source};
use crate::workload::hub::Repository;
use crate::workload::messages::{self, Converter, PromptFormatter, Templating, has_media};
use crate::workload::tokenizer::Counter;
use crate::workload::{DatasetError, Demand, Sample, Turn, Workload, WorkloadNote};

pub const COLUMNS: &[&str] = &["conversations", "conversation", "messages"];
const HUB_NAME: &str = "anon8231489123/ShareGPT_Vicuna_unfiltered";
const HUB_FILE: &str = "ShareGPT_V3_unfiltered_cleaned_split.json";
/// The fewest turns of a conversation if no flag sets that.
const DEFAULT_LEAST_TURNS: usize = 2;
const SHORTEST: Tokens = Tokens(4);
const SGLANG_SHORTEST: Tokens = Tokens(2);
const LONGEST_PROMPT: Tokens = Tokens(1024);
const LONGEST_TOTAL: Tokens = Tokens(2048);
pub const RULE: &str = "a row needs \"conversations\" with a human's prompt of 4 to 1,024 tokens, \
    a reply of at least 4, and at most 2,048 in all. --output-len replaces the reply's length";
const SGLANG_RULE: &str = "a row needs \"conversations\" with a human's prompt and a reply of at \
    least 2 tokens each, which fit any --sharegpt-context-len";
const MULTI_TURN_RULE: &str = "a row needs \"conversations\" with at least --multi-turn-min-turns \
    answered human turns, each of at most 1,024 tokens, and 2,048 with its reply, and no \
    speaker but the human, the assistant and the system";

/// The flags of `sharegpt`.
#[derive(Clone, Default, Args, Serialize)]
#[command(next_help_heading = "Datasets sharegpt, custom, EB and EBChat")]
pub struct ShareGptFlags {
    /// The output limit [default: the length of each row's reply]
    #[arg(long, value_name = "TOKENS", value_parser = values::tokens, group = Tag::OutputLength)]
    pub sharegpt_output_len: Option<Tokens>,
    /// SGLang's filter in place of vLLM's, with this limit on a prompt and its reply together
    #[arg(long, value_name = "TOKENS", value_parser = values::tokens_or_zero, hide = true)]
    #[arg(group = Tag::SweepAxis)]
    pub sharegpt_context_len: Option<Tokens>,
}

#[derive(Clone, Debug)]
pub struct ShareGpt {
    /// `None` for the published file, which is downloaded from the hub.
    path: Option<PathBuf>,
    output: Option<Tokens>,
    order: Order,
    /// The filter on single prompts. Conversations have their own.
    filter: RowFilter,
    /// `None` when prompts are sent without the chat template.
    templating: Option<Templating>,
    /// A conversation with fewer turns is left out, and one with more is cut.
    turns: Option<RangeInclusive<usize>>,
}

/// Whose rule says which rows are too short or too long.
#[derive(Clone, Copy, Debug)]
pub enum RowFilter {
    Vllm,
    Sglang {
        /// The most tokens that a prompt and its reply may have together.
        context: Option<Tokens>,
    },
}

impl RowFilter {
    pub fn passes(self, lengths: Lengths, is_output_fixed: bool) -> bool {
        let Lengths { input, output } = lengths;
        match self {
            Self::Vllm => is_long_enough(lengths, is_output_fixed) && fits(lengths),
            Self::Sglang { context } => {
                input >= SGLANG_SHORTEST
                    && (is_output_fixed || output >= SGLANG_SHORTEST)
                    && context.is_none_or(|context| input + output <= context)
            }
        }
    }
}

impl Dataset for ShareGpt {
    fn names() -> &'static [&'static str] {
        &["sharegpt"]
    }

    fn new(setup: &mut Setup) -> Result<Self, FlagError> {
        let is_sglang = setup.flavor == Some(Flavor::Sglang);
        // Only SGLang downloads the file when it is given none.
        let may_download = is_sglang && setup.name == "sharegpt";
        let path = if may_download { setup.path.take() } else { Some(setup.take_path()?) };
        let (order, turns) =
            (setup.take_order(true), setup.take_turns(DEFAULT_LEAST_TURNS..=usize::MAX)?);
        let templating = take(&mut setup.flags.rows.apply_chat_template).then(|| {
            let mut templating = setup.take_templating();
            // SGLang leaves the start token to the server.
            templating.variables.entry("bos_token").or_insert("".into());
            templating
        });
        let DatasetFlags { common, sharegpt: flags, .. } = &mut setup.flags;
        let filter = match flags.sharegpt_context_len.take_if(|_| turns.is_none()) {
            None if !is_sglang => RowFilter::Vllm,
            limit => RowFilter::Sglang { context: limit.filter(|limit| *limit > Tokens::ZERO) },
        };
        let output = common.take_output_len_or(&mut flags.sharegpt_output_len);
        let order = Order { oversample: order.oversample && !is_sglang, ..order };
        Ok(Self { path, output, order, filter, templating, turns })
    }

    fn properties(&self) -> Properties {
        let most_turns = self.turns.as_ref().map(|turns| *turns.end() as u64);
        Properties { most_turns, ..Properties::default() }
    }

    fn load(&self, demand: Demand<'_>) -> Result<Workload, DatasetError> {
        let (counter, mut notes, mut had_media) = (demand.counter(), Vec::new(), false);
        let (templating, flag) = (self.templating.as_ref(), "--apply-chat-template");
        let formatter = messages::formatter_for_flag(templating, flag, demand, &mut notes)?;
        let rule = match (&self.turns, self.filter) {
            (Some(_), _) => MULTI_TURN_RULE,
            (None, RowFilter::Vllm) => RULE,
            (None, RowFilter::Sglang { .. }) => SGLANG_RULE,
        };
        let path = self.path.clone().map_or_else(published_file, Ok)?;
        let mut pool = Pool::draw(Source::file(&path, COLUMNS), self.order, demand, rule, |row| {
            had_media |= has_media(row);
            match &self.turns {
                Some(turns) => conversation(row, turns, self.output, &counter),
                None => exchange(row, self.output, self.filter, formatter.as_ref(), &counter),
            }
        })?;
        notes.extend(had_media.then_some(WorkloadNote::MediaNotSent));
        pool.notes.extend(notes);
        Ok(pool.workload(self.order, demand, identity))
    }
}

fn published_file() -> Result<PathBuf, DatasetError> {
    let fetched = Repository::dataset(HUB_NAME).fetch(HUB_FILE);
    fetched.map_err(|cause| DatasetError::Hub { name: HUB_NAME.to_owned(), cause })
}

/// Returns the row's first prompt, if it passes `filter`. `formatter` applies the chat template.
pub fn exchange(
    row: &Row,
    fixed_output: Option<Tokens>,
    filter: RowFilter,
    formatter: Option<&PromptFormatter>,
    counter: &Counter,
) -> Result<Option<Sample>, DatasetError> {
    let turns = turns(row)?;
    let Some((prompt, reply)) = prompt_and_reply(&turns) else { return Ok(None) };
    let wrapped = formatter.map(|formatter| formatter.wrap(prompt, &Map::new())).transpose()?;
    let prompt = wrapped.as_deref().unwrap_or(prompt);
    let input = counter.prompt(prompt)?;
    let output = fixed_output.map_or_else(|| counter.prompt(reply), Ok)?;
    let lengths = Lengths { input, output };
    Ok(filter
        .passes(lengths, fixed_output.is_some())
        .then(|| Sample::new(Prompt::Text(Text::new(prompt)), lengths)))
}

/// Returns the human's first turn and the reply to it. If the speakers have personal names in place
/// of roles, the first speaker is taken for the human.
fn prompt_and_reply(turns: &[(String, String)]) -> Option<(&str, &str)> {
    let instructs = |role: &str| ["system", "developer"].contains(&role);
    let first = |is_human: &dyn Fn(&str) -> bool| turns.iter().position(|(role, _)| is_human(role));
    let asked = first(&|role| role == "user")
        .or_else(|| first(&|role| !instructs(role) && role != "assistant"))?;
    let ((_, prompt), later) = turns.get(asked..)?.split_first()?;
    let (_, reply) = later.iter().find(|(role, _)| role != "user" && !instructs(role))?;
    Some((prompt, reply))
}

pub fn is_long_enough(lengths: Lengths, is_output_fixed: bool) -> bool {
    lengths.input >= SHORTEST && (is_output_fixed || lengths.output >= SHORTEST)
}

fn fits(Lengths { input, output }: Lengths) -> bool {
    input <= LONGEST_PROMPT && input + output <= LONGEST_TOTAL
}

/// Returns each turn's role, in OpenAI's terms, and its text.
fn turns(row: &Row) -> Result<Vec<(String, String)>, DatasetError> {
    if row.get(COLUMNS).is_none() {
        return Ok(Vec::new());
    }
    let messages = messages::convert_messages(row, COLUMNS, &mut Converter::default())?;
    let role =
        |message: &serde_json::Value| message["role"].as_str().unwrap_or_default().to_owned();
    Ok(messages.iter().map(|message| (role(message), messages::text_of(message))).collect())
}

fn conversation(
    row: &Row,
    count: &RangeInclusive<usize>,
    fixed_output: Option<Tokens>,
    counter: &Counter,
) -> Result<Option<Sample>, DatasetError> {
    let (turns, mut sent) = (turns(row)?, Vec::new());
    if turns.iter().any(|(role, _)| !["user", "assistant", "system"].contains(&role.as_str())) {
        return Ok(None);
    }
    for pair in turns.windows(2) {
        let [(asker, text), (answerer, reply)] = pair else { continue };
        if asker != "user" || answerer != "assistant" {
            continue;
        }
        let input = if sent.is_empty() { counter.prompt(text) } else { counter.text(text) }?;
        let output = fixed_output.map_or_else(|| counter.text(reply), Ok)?;
        let lengths = Lengths { input, output };
        if sent.len() == *count.end() || text.is_empty() || output.0 == 0 || !fits(lengths) {
            break;
        }
        sent.push(Turn { text: Text::new(text), lengths });
    }
    let has_enough = count.contains(&sent.len());
    let mut sent = sent.into_iter();
    Ok(sent.next().filter(|_| has_enough).map(|first| Sample {
        later_turns: sent.collect(),
        ..Sample::new(Prompt::Text(first.text), first.lengths)
    }))
}
