//! The `sonnet` dataset: an instruction and a text file's first lines, which all prompts share, and
//! then lines drawn at random. The last line of each part is cut to reach the length asked for.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Args;
use rand::seq::IndexedRandom;
use serde::Serialize;
use serde_json::Map;

use super::{Dataset, DatasetFlags, FlagError, Setup, take_value};
use crate::protocol::{Prompt, Text};
use crate::record::values::{self, Tag};
use crate::record::{Lengths, Tokens};
use crate::sys::text_file::open_text;
use crate::workload::files::{NOT_UTF8, unreadable};
use crate::workload::messages::{PromptFormatter, Templating};
use crate::workload::tokenizer::{Counter, TokenizerError};
use crate::workload::{
    DatasetError, Demand, Purpose, Ranges, RowLocation, Sample, Workload, memory_budget,
};

const INSTRUCTION: &str = "Recite as much of the text below as you can:\n";
/// Only this much of the file is read, since more text would only take longer to tokenise.
const MAX_FILE_BYTES: u64 = 4 << 20;
/// Longer lines are broken at a space, so that a file of paragraphs gives varied prompts too.
const LINE_BYTES: usize = 200;

/// The flags of `sonnet`.
#[derive(Clone, Default, Args, Serialize)]
#[command(next_help_heading = "Dataset sonnet")]
pub struct SonnetFlags {
    /// The length of a prompt, its prefix included
    #[arg(long, value_name = "TOKENS", default_value = "550", value_parser = values::tokens)]
    #[arg(group = Tag::InputLength)]
    pub sonnet_input_len: Option<Tokens>,
    /// The tokens that all prompts share
    #[arg(long, value_name = "TOKENS", default_value = "200", value_parser = values::tokens)]
    #[arg(group = Tag::SweepAxis)]
    pub sonnet_prefix_len: Option<Tokens>,
    /// The output limit
    #[arg(long, value_name = "TOKENS", default_value = "150", value_parser = values::tokens)]
    #[arg(group = Tag::OutputLength)]
    pub sonnet_output_len: Option<Tokens>,
}

#[derive(Clone, Debug)]
pub struct Sonnet {
    path: PathBuf,
    /// The input length includes the prefix.
    lengths: Lengths,
    prefix: Tokens,
    templating: Templating,
}

struct Line {
    text: String,
    /// The tokens of the line and its line feed.
    tokens: Tokens,
}

impl Dataset for Sonnet {
    fn names() -> &'static [&'static str] {
        &["sonnet"]
    }

    fn new(setup: &mut Setup) -> Result<Self, FlagError> {
        let DatasetFlags { common, sonnet: flags, .. } = &mut setup.flags;
        let input = common.take_input_len_or(&mut flags.sonnet_input_len).unwrap_or_default();
        let output = common.take_output_len_or(&mut flags.sonnet_output_len).unwrap_or_default();
        Ok(Self {
            lengths: Lengths { input, output },
            prefix: take_value(&mut flags.sonnet_prefix_len),
            path: setup.take_path()?,
            templating: setup.take_templating(),
        })
    }

    fn load(&self, demand: Demand<'_>) -> Result<Workload, DatasetError> {
        let formatter = PromptFormatter::new(&self.templating, demand)?;
        let (fields, (head, tail)) = (formatter.fields(Map::new()), formatter.head_and_tail()?);
        let (head, counter) = (format!("{head}{INSTRUCTION}"), formatter.counter);
        let opening = counter.prompt(&head)?;
        let closing = counter.prompt(&format!("{head}{tail}"))? - opening;
        if self.prefix < opening {
            let (flag, reason) = ("--sonnet-prefix-len", "the instruction takes");
            return Err(DatasetError::TooShort { flag, least: opening, reason });
        }
        let least = self.prefix + closing + Tokens(2);
        if self.lengths.input < least {
            let (flag, reason) = ("--sonnet-input-len", "leaves room after --sonnet-prefix-len");
            return Err(DatasetError::TooShort { flag, least, reason });
        }
        let lines = read_lines(&self.path, &counter)?;
        let sum = |size: fn(&Line) -> f64| lines.iter().map(size).sum::<f64>();
        let token_bytes =
            sum(|line| line.text.len() as f64 + 2.0) / sum(|line| line.tokens.as_f64());
        let tokens = self.lengths.input.as_f64();
        let need = tokens * token_bytes * memory_budget::COPIES;
        memory_budget::check(need, memory_budget::prompts(tokens), "Lower --sonnet-input-len")?;
        let (first_lines, used) = fill(lines.iter().cycle(), self.prefix - opening, &counter);
        let (prefix, shared) = (Text::new(&(head + &first_lines)), opening + used);
        let (room, output) = (self.lengths.input - shared - closing, self.lengths.output);
        let mut rng = demand.seeds.rng(Purpose::Text);
        let samples = (0u64..).map(move |index| {
            let (own, used) = fill(std::iter::from_fn(|| lines.choose(&mut rng)), room, &counter);
            let mut text = prefix.clone();
            text.runs.extend(Text::new(&(own + &tail)).runs);
            let lengths = Lengths { input: shared + used + closing, output };
            let sample = Sample::new(Prompt::Text(text), lengths).with_prefix(0, shared, index > 0);
            Sample { fields: fields.clone(), ..sample }
        });
        let ranges = Ranges::fixed(self.lengths);
        Ok(Workload { notes: formatter.notes, ..Workload::endless(samples, ranges) })
    }
}

fn read_lines(path: &Path, counter: &Counter) -> Result<Vec<Line>, DatasetError> {
    let mut bytes = Vec::new();
    open_text(path)
        .and_then(|text| text.take(MAX_FILE_BYTES).read_to_end(&mut bytes))
        .map_err(|cause| unreadable(path, cause))?;
    let (text, rest) =
        bytes.utf8_chunks().next().map_or(("", &[][..]), |c| (c.valid(), c.invalid()));
    let was_cut = (text.len() + rest.len()) as u64 == MAX_FILE_BYTES;
    if !rest.is_empty() && !was_cut {
        let line = text.matches('\n').count() as u64 + 1;
        return Err(RowLocation::line(&Arc::from(path), line).error(NOT_UTF8));
    }
    let mut lines = Vec::new();
    for mut rest in text.split(['\n', '\r']).map(str::trim) {
        while !rest.is_empty() {
            let most = rest.floor_char_boundary(LINE_BYTES);
            let end = rest[..most].rfind(' ').filter(|_| most < rest.len()).unwrap_or(most);
            let text = rest[..end].trim_end();
            lines.push(Line { text: text.to_owned(), tokens: cost(text, counter)? });
            rest = rest[end..].trim_start();
        }
    }
    let rows = lines.len() as u64;
    lines.retain(|line| line.tokens > Tokens::ZERO);
    if lines.is_empty() {
        let path = path.display().to_string();
        return Err(DatasetError::NoRows { path, rows, rule: "sonnet needs lines of text" });
    }
    Ok(lines)
}

/// Returns the tokens that a line adds after another line, which can differ from its count alone.
fn cost(line: &str, counter: &Counter) -> Result<Tokens, TokenizerError> {
    Ok(counter.text(&format!("one\n{line}\n"))? - counter.text("one\n")?)
}

/// Joins lines up to `room` tokens, cutting the last. Returns the text and its number of tokens.
fn fill<'a>(
    lines: impl Iterator<Item = &'a Line>,
    room: Tokens,
    counter: &Counter,
) -> (String, Tokens) {
    let (mut text, mut used) = (String::new(), Tokens::ZERO);
    for line in lines {
        let is_whole = used + line.tokens <= room;
        let whole = is_whole.then_some((line.text.as_str(), line.tokens));
        if let Some((part, tokens)) = whole.or_else(|| start_of(&line.text, room - used, counter)) {
            text.extend([part, "\n"]);
            used += tokens;
        }
        if !is_whole || used == room {
            break;
        }
    }
    (text, used)
}

/// Returns the longest start of `line` that fits in `room`, and its tokens.
fn start_of<'a>(line: &'a str, room: Tokens, counter: &Counter) -> Option<(&'a str, Tokens)> {
    let starts: Vec<_> = line.char_indices().skip(1).map(|(at, _)| line[..at].trim_end()).collect();
    let fitting =
        starts.partition_point(|start| cost(start, counter).is_ok_and(|cost| cost <= room));
    let start = starts.get(fitting.checked_sub(1)?)?;
    Some((start, cost(start, counter).ok()?))
}
