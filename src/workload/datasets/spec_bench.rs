//! The question sets for speculative decoding: Spec-Bench and SPEED-Bench.

use std::collections::BTreeSet;
use std::convert::identity;
use std::path::PathBuf;

use clap::Args;
use serde::Serialize;
use serde_json::{Map, Value};

use super::{Dataset, DatasetFlags, FlagError, Setup, take_value};
use crate::record::Tokens;
use crate::record::values::{self, Tag};
use crate::workload::files::{Order, Pool, Row, Source};
use crate::workload::messages::{self, Converter, PromptFormatter, Templating};
use crate::workload::{DatasetError, Demand, Workload, WorkloadNote};

const QUESTIONS: &[&str] = &["turns", "messages"];
const CATEGORY: &[&str] = &["category"];
const RULE: &str = "a row needs a first turn that is not empty";
/// The most categories that an error offers in place of an unknown one.
const MOST_LISTED: usize = 50;

/// The flags of `spec_bench` and `speed_bench`.
#[derive(Clone, Default, Args, Serialize)]
#[command(next_help_heading = "Datasets spec_bench and speed_bench")]
pub struct SpecBenchFlags {
    /// Use only spec_bench's rows of this category [default: all]
    #[arg(long, value_name = "NAME")]
    pub spec_bench_category: Option<String>,
    /// The output limit of spec_bench
    #[arg(long, value_name = "TOKENS", default_value = "256", value_parser = values::tokens)]
    #[arg(hide = true, group = Tag::OutputLength)]
    pub spec_bench_output_len: Option<Tokens>,
    /// The file to read in a folder, without .jsonl, such as throughput_8k
    #[arg(long, value_name = "NAME", default_value = "qualitative")]
    pub speed_bench_dataset_subset: Option<String>,
    /// Use only speed_bench's rows of this category [default: all]
    #[arg(long, value_name = "NAME")]
    pub speed_bench_category: Option<String>,
    /// The output limit of speed_bench
    #[arg(long, value_name = "TOKENS", default_value = "4096", value_parser = values::tokens)]
    #[arg(hide = true, group = Tag::OutputLength)]
    pub speed_bench_output_len: Option<Tokens>,
}

#[derive(Clone, Debug)]
pub struct SpecBench {
    name: &'static str,
    path: PathBuf,
    category: Option<String>,
    output: Tokens,
    order: Order,
    templating: Templating,
}

impl Dataset for SpecBench {
    fn names() -> &'static [&'static str] {
        &["spec_bench", "speed_bench"]
    }

    fn new(setup: &mut Setup) -> Result<Self, FlagError> {
        let mut path = setup.take_path()?;
        let DatasetFlags { common, spec_bench: flags, .. } = &mut setup.flags;
        let (category, output) = if setup.name == "speed_bench" {
            if path.is_dir() {
                path.push(take_value(&mut flags.speed_bench_dataset_subset) + ".jsonl");
            }
            (&mut flags.speed_bench_category, &mut flags.speed_bench_output_len)
        } else {
            (&mut flags.spec_bench_category, &mut flags.spec_bench_output_len)
        };
        Ok(Self {
            name: setup.name,
            path,
            category: category.take(),
            output: common.take_output_len_or(output).unwrap_or_default(),
            order: setup.take_order(true),
            templating: setup.take_templating(),
        })
    }

    fn load(&self, demand: Demand<'_>) -> Result<Workload, DatasetError> {
        let (source, formatter) =
            (Source::file(&self.path, QUESTIONS), PromptFormatter::new(&self.templating, demand)?);
        let (mut others, mut is_found) = (BTreeSet::new(), false);
        let drawn = Pool::draw(source, self.order, demand, RULE, |row| {
            if let Some(wanted) = &self.category {
                let own = row.text(CATEGORY)?.trim();
                if !own.eq_ignore_ascii_case(wanted.trim()) {
                    others.extend((others.len() < MOST_LISTED).then(|| own.to_owned()));
                    return Ok(None);
                }
                is_found = true;
            }
            let question = Some(question(row)?).filter(|question| !question.is_empty());
            question.map(|question| formatter.text(&question, Map::new(), self.output)).transpose()
        });
        let mut pool = match (drawn, &self.category) {
            (Err(DatasetError::NoRows { path, rows: 1.., .. }), Some(wanted)) if !is_found => {
                return Err(DatasetError::NoCategory {
                    path,
                    wanted: wanted.clone(),
                    flag: format!("--{}-category", self.name.replace('_', "-")),
                    choices: Vec::from_iter(others).join(", "),
                });
            }
            (drawn, _) => drawn?,
        };
        // The user asked for the other categories to be left out.
        pool.notes
            .retain(|note| others.is_empty() || !matches!(note, WorkloadNote::RowsFiltered { .. }));
        pool.notes.extend(formatter.notes);
        Ok(pool.workload(self.order, demand, identity))
    }
}

fn question(row: &Row) -> Result<String, DatasetError> {
    match row.list(QUESTIONS)?.into_iter().next() {
        None => Ok(String::new()),
        Some(Value::String(text)) => messages::refuse_placeholder(row, &text).map(|()| text),
        Some(Value::Object(_)) => {
            let messages = messages::convert_messages(row, QUESTIONS, &mut Converter::default())?;
            let asked = messages.iter().find(|message| message["role"] == "user");
            Ok(asked.or(messages.first()).map(messages::text_of).unwrap_or_default())
        }
        Some(_) => Err(row.wrong(QUESTIONS, "a list of texts or of messages")),
    }
}
