//! The `hf` dataset: one column of a data set from the hub, or of a local copy.

use std::collections::BTreeSet;
use std::convert::identity;

use clap::Args;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::sharegpt::{self, RowFilter};
use super::{Dataset, DatasetFlags, FlagError, Setup};
use crate::record::values::{self, Tag};
use crate::record::{Lengths, Tokens};
use crate::workload::files::{Order, Pool, Row, Source};
use crate::workload::hub::{self, SubsetAndSplit};
use crate::workload::messages::{self, Converter, PromptFormatter, Templating, has_media};
use crate::workload::{DatasetError, Demand, Sample, Workload, WorkloadNote};

/// The first of these that a row has is its prompt, unless the user names a column.
const USUAL_COLUMNS: &[&str] = &[
    "messages",
    "conversations",
    "conversation",
    "prompt",
    "question",
    "turns",
    "problem",
    "instruction",
    "text",
    "input",
];
const USUAL_OUTPUT: Tokens = Tokens(256);
const EDIT_OUTPUT: Tokens = Tokens(200);
const LONGEST_PROBLEM: Tokens = Tokens(2048);
const LONGEST_SOLVED: Tokens = Tokens(32_000);

/// The flags of `hf`, besides the subset and the split.
#[derive(Clone, Default, Args, Serialize)]
#[command(next_help_heading = "Dataset hf")]
pub struct HfFlags {
    /// The hub name of a local copy, which selects vLLM's rules for it
    #[arg(long, value_name = "NAME")]
    pub hf_name: Option<String>,
    /// The column of prompts or messages [default: the first with a usual name]
    #[arg(long, value_name = "NAME")]
    pub hf_prompt_column: Option<String>,
    /// The column of output limits, in tokens
    #[arg(long, value_name = "NAME")]
    pub hf_output_column: Option<String>,
    /// The column of answers, whose lengths are the output limits
    #[arg(long, value_name = "NAME")]
    pub hf_answer_column: Option<String>,
    /// The output limit [default: the length of a row's reply, or 256]
    #[arg(long, value_name = "TOKENS", value_parser = values::tokens, group = Tag::OutputLength)]
    pub hf_output_len: Option<Tokens>,
    /// Accepted for compatibility with vLLM; a split is always downloaded whole
    #[arg(long, hide = true)]
    pub no_stream: bool,
}

#[derive(Clone, Debug)]
pub struct Hf {
    /// A name on the hub, a folder or a file.
    location: String,
    /// The hub name of the data set that a local copy was made from.
    name: Option<String>,
    part: SubsetAndSplit,
    prompt_column: Option<String>,
    /// `None` when the recipe decides the output limit.
    output: Option<HfOutput>,
    order: Order,
    templating: Templating,
}

/// Where each request's output limit comes from.
#[derive(Clone, Debug)]
enum HfOutput {
    Fixed(Tokens),
    /// A column of token counts.
    Counts(String),
    /// A column of texts, whose lengths are the limits.
    Answers(String),
}

/// How rows become requests. All but the first follow vLLM's rules for data sets that it knows.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Recipe {
    Column,
    Conversation,
    CodeEdit,
    Maths,
    MlPerf,
}

const RECIPES: [(&str, Recipe); 8] = [
    ("Aeala/ShareGPT_Vicuna_unfiltered", Recipe::Conversation),
    ("lmms-lab/LLaVA-OneVision-Data", Recipe::Conversation),
    ("likaixin/InstructCoder", Recipe::CodeEdit),
    ("AI-MO/aimo-validation-aime", Recipe::Maths),
    ("AI-MO/NuminaMath-1.5", Recipe::Maths),
    ("AI-MO/NuminaMath-CoT", Recipe::Maths),
    ("mgoin/mlperf-inference-llama2-data", Recipe::MlPerf),
    ("mgoin/mlperf-inference-llama3.1-data", Recipe::MlPerf),
];

/// Data sets that vLLM knows but tokenwire cannot send: the start of the name, what the data set
/// needs, and the dataset to use instead.
const UNSUPPORTED: [(&str, &str, &str); 8] = [
    ("lmarena-ai/VisionArena", "its images", "random-mm"),
    ("lmarena-ai/vision-arena", "its images", "random-mm"),
    ("Lin-Chen/MMStar", "its images", "random-mm"),
    ("yale-nlp/MMVU", "its videos", "random-mm"),
    (
        "gorilla-llm/Berkeley-Function-Calling",
        "its tools converted",
        "custom, whose rows may have tools",
    ),
    ("openslr/librispeech_asr", "audio input", "custom_audio, with its clips as WAV files"),
    ("vdaita/edit_", "vLLM's own prompt", "custom, with the prompts written out"),
    ("zed-industries/zeta", "vLLM's own prompt", "custom, with the prompts written out"),
];

impl Recipe {
    fn of(spec: &Hf) -> Result<Self, DatasetError> {
        if spec.prompt_column.is_some() {
            return Ok(Self::Column);
        }
        let name = spec.name.as_ref().unwrap_or(&spec.location);
        if let Some(&(_, needs, instead)) = UNSUPPORTED.iter().find(|set| name.starts_with(set.0)) {
            return Err(DatasetError::Unsupported { name: name.clone(), needs, instead });
        }
        let known = RECIPES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        Ok(known.map_or(Self::Column, |(_, recipe)| *recipe))
    }

    fn rule(self) -> &'static str {
        match self {
            Self::Column | Self::CodeEdit => {
                "a row needs a prompt and an output that are not empty"
            }
            Self::Conversation => sharegpt::RULE,
            Self::Maths => {
                "a row needs a problem of 4 to 2,048 tokens, and at most 32,000 with its solution"
            }
            Self::MlPerf => {
                "a row needs a prompt of 4 to 1,024 tokens, and at most 2,048 with its output"
            }
        }
    }
}

impl Dataset for Hf {
    fn names() -> &'static [&'static str] {
        &["hf"]
    }

    fn new(setup: &mut Setup) -> Result<Self, FlagError> {
        let DatasetFlags { common, hf: flags, .. } = &mut setup.flags;
        let output = (common.take_output_len_or(&mut flags.hf_output_len).map(HfOutput::Fixed))
            .or_else(|| flags.hf_output_column.take().map(HfOutput::Counts))
            .or_else(|| flags.hf_answer_column.take().map(HfOutput::Answers));
        Ok(Self {
            name: flags.hf_name.take(),
            prompt_column: flags.hf_prompt_column.take(),
            output,
            location: setup.take_path()?.to_string_lossy().into_owned(),
            part: setup.take_hub_part(),
            order: setup.take_order(true),
            templating: setup.take_templating(),
        })
    }

    fn load(&self, demand: Demand<'_>) -> Result<Workload, DatasetError> {
        let recipe = Recipe::of(self)?;
        let skip = self.templating.skip || matches!(recipe, Recipe::Conversation | Recipe::Maths);
        let formatter =
            PromptFormatter::new(&Templating { skip, ..self.templating.clone() }, demand)?;
        let (paths, mut notes) = hub::find(&self.location, &self.part)?;
        let named = [self.prompt_column.as_deref().unwrap_or_default()];
        let columns = if self.prompt_column.is_some() { &named } else { USUAL_COLUMNS };
        let (used, unused) = (BTreeSet::new(), BTreeSet::new());
        let mut reader =
            Reader { spec: self, formatter, columns, used, unused, omits_media: false };
        let (source, read) =
            (Source { paths: &paths, columns }, |row: &Row| reader.sample(recipe, row));
        let mut pool = Pool::draw(source, self.order, demand, recipe.rule(), read)?;
        if self.prompt_column.is_none() && !reader.used.is_empty() {
            let names = reader.used.into_iter().map(str::to_owned).collect();
            notes.push(WorkloadNote::PromptColumn { names });
        }
        notes.extend(reader.omits_media.then_some(WorkloadNote::MediaNotSent));
        notes.extend(WorkloadNote::unused_fields(reader.unused));
        pool.notes.extend(notes.into_iter().chain(reader.formatter.notes));
        Ok(pool.workload(self.order, demand, identity))
    }
}

struct Reader<'a> {
    spec: &'a Hf,
    formatter: PromptFormatter,
    columns: &'a [&'a str],
    /// The columns that prompts have come from.
    used: BTreeSet<&'a str>,
    /// Columns such as `tools` that stand beside a list of messages, and are not sent.
    unused: BTreeSet<&'static str>,
    /// Whether some row has images, audio or other content that is not sent.
    omits_media: bool,
}

impl Reader<'_> {
    fn sample(&mut self, recipe: Recipe, row: &Row) -> Result<Option<Sample>, DatasetError> {
        self.omits_media |= has_media(row);
        let given = self.given_output(row)?;
        let length_of = |column| given.map_or_else(|| self.answer_length(row, column), Ok);
        let sample = match recipe {
            Recipe::Column => self.by_column(row, given)?,
            Recipe::Conversation => {
                sharegpt::exchange(row, given, RowFilter::Vllm, None, &self.formatter.counter)?
            }
            Recipe::CodeEdit => {
                let (code, wish) = (row.text(&["input"])?, row.text(&["instruction"])?);
                let text =
                    format!("{code}\n\n{wish} Answer with the edited code and nothing else.");
                Some(self.formatter.text(&text, Map::new(), given.unwrap_or(EDIT_OUTPUT))?)
            }
            Recipe::Maths => {
                let problem = row.text(&["problem"])?;
                let sample = self.formatter.text(problem, Map::new(), length_of("solution")?)?;
                let Lengths { input, output } = sample.lengths;
                let fits = input <= LONGEST_PROBLEM && input + output <= LONGEST_SOLVED;
                (fits && sharegpt::is_long_enough(sample.lengths, given.is_some()))
                    .then_some(sample)
            }
            Recipe::MlPerf => {
                let system =
                    row.get(&["system_prompt"]).and_then(Value::as_str).unwrap_or_default();
                let messages = vec![
                    json!({"role": "system", "content": system}),
                    json!({"role": "user", "content": row.text(&["question"])?}),
                ];
                let sample =
                    self.formatter.chat(row, messages, Map::new(), length_of("output")?)?;
                RowFilter::Vllm.passes(sample.lengths, given.is_some()).then_some(sample)
            }
        };
        Ok(sample.filter(|sample| sample.lengths.output > Tokens::ZERO))
    }

    fn given_output(&self, row: &Row) -> Result<Option<Tokens>, DatasetError> {
        let length = |output: &HfOutput| match output {
            HfOutput::Fixed(length) => Ok(*length),
            HfOutput::Counts(column) => row.tokens(&[column]),
            HfOutput::Answers(column) => self.answer_length(row, column),
        };
        self.spec.output.as_ref().map(length).transpose()
    }

    fn answer_length(&self, row: &Row, column: &str) -> Result<Tokens, DatasetError> {
        if row.has_column(column) && row.get(&[column]).is_none() {
            return Ok(Tokens::ZERO);
        }
        Ok(self.formatter.counter.prompt(row.text(&[column])?)?)
    }

    fn by_column(
        &mut self,
        row: &Row,
        given: Option<Tokens>,
    ) -> Result<Option<Sample>, DatasetError> {
        let Some(&column) = self.columns.iter().find(|name| row.has_column(name)) else {
            return Err(row.place.error(format!(
                "there is no column \"{}\". Give --hf-prompt-column one of {:?}",
                self.columns.join("\" or \""),
                Vec::from_iter(row.columns.keys())
            )));
        };
        self.used.insert(column);
        let Some(cell) = row.get(&[column]) else { return Ok(None) };
        let list = row.list(&[column]).ok().filter(|_| cell.is_array() || row.is_from_table);
        let text = match list.as_deref() {
            Some([]) => "",
            Some([Value::String(first), ..]) => first,
            Some([Value::Object(_), ..]) => return self.by_messages(row, column, given),
            _ => row.text(&[column])?,
        };
        messages::refuse_placeholder(row, text)?;
        let sample = || self.formatter.text(text, Map::new(), given.unwrap_or(USUAL_OUTPUT));
        (!text.trim().is_empty()).then(sample).transpose()
    }

    /// A closing reply is not sent, and its length is the output limit.
    fn by_messages(
        &mut self,
        row: &Row,
        column: &str,
        given: Option<Tokens>,
    ) -> Result<Option<Sample>, DatasetError> {
        let mut converter = Converter::new(self.formatter.api);
        let mut messages = messages::convert_messages(row, &[column], &mut converter)?;
        self.omits_media |= !converter.omitted.is_empty();
        self.unused.extend(["system", "tools"].into_iter().filter(|it| row.get(&[it]).is_some()));
        let reply = messages.pop_if(|last| last["role"] == "assistant");
        let output = match (given, reply) {
            (None, Some(reply)) => self.formatter.counter.text(&messages::text_of(&reply))?,
            _ => given.unwrap_or(USUAL_OUTPUT),
        };
        (!messages.is_empty())
            .then(|| self.formatter.chat(row, messages, Map::new(), output))
            .transpose()
    }
}
