//! The `qa` dataset: each row's `question` is one prompt, and the length of its `answer` is the
//! output limit.

use std::convert::identity;
use std::path::PathBuf;

use clap::Args;
use serde::Serialize;

use super::{Dataset, FlagError, Setup};
use crate::protocol::{Prompt, Text};
use crate::record::{Lengths, Tokens};
use crate::workload::error::DatasetError;
use crate::workload::files::{Order, Pool, Source};
use crate::workload::{Demand, Sample, Workload};

const QUESTION: &[&str] = &["question"];
const ANSWER: &[&str] = &["answer"];
const COLUMNS: &[&str] = &["question", "answer"];

/// The flags of `qa`.
#[derive(Clone, Default, Args, Serialize)]
#[command(next_help_heading = "Dataset qa")]
pub struct QaFlags {
    /// Text to put directly before each question
    #[arg(long, value_name = "TEXT")]
    pub qa_preamble: Option<String>,
}

#[derive(Debug)]
pub struct Qa {
    path: PathBuf,
    preamble: String,
    order: Order,
}

impl Dataset for Qa {
    fn names() -> &'static [&'static str] {
        &["qa"]
    }

    fn new(setup: &mut Setup) -> Result<Self, FlagError> {
        let preamble = setup.flags.qa.qa_preamble.take().unwrap_or_default();
        Ok(Self { path: setup.take_path()?, preamble, order: setup.take_order(true) })
    }

    fn load(&self, demand: Demand<'_>) -> Result<Workload, DatasetError> {
        let (source, counter) = (Source::file(&self.path, COLUMNS), demand.counter());
        let rule = "a row needs a question and an answer";
        let pool = Pool::draw(source, self.order, demand, rule, |row| {
            let text = format!("{}{}", self.preamble, row.text(QUESTION)?);
            let output = counter.text(row.text(ANSWER)?)?;
            if output == Tokens::ZERO {
                return Ok(None);
            }
            let lengths = Lengths { input: counter.prompt(&text)?, output };
            Ok(Some(Sample::new(Prompt::Text(Text::new(&text)), lengths)))
        })?;
        Ok(pool.workload(self.order, demand, identity))
    }
}
