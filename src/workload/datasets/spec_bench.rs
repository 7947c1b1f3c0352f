//! The question sets for speculative decoding: Spec-Bench and SPEED-Bench.

use std::collections::BTreeSet;
use std::convert::identity;
use std::path::PathBuf;

use serde_json::{Map, Value};

use crate::record::Tokens;
use crate::workload::error::DatasetError;
use crate::workload::files::{Order, Pool, Row, Source};
use crate::workload::messages::{self, Converter, Shaper, Templating};
use crate::workload::note::WorkloadNote;
use crate::workload::{Demand, Workload};

const QUESTIONS: &[&str] = &["turns", "messages"];
const CATEGORY: &[&str] = &["category"];
const RULE: &str = "a row needs a first turn that is not empty";
const MOST_LISTED: usize = 50;

#[derive(Clone, Debug)]
pub struct SpecBenchSpec {
    pub name: &'static str,
    /// The file, or with `subset` perhaps the folder that holds it.
    pub path: PathBuf,
    pub subset: Option<String>,
    pub category: Option<String>,
    pub output: Tokens,
    pub order: Order,
    pub templating: Templating,
}

pub fn load(spec: &SpecBenchSpec, demand: Demand<'_>) -> Result<Workload, DatasetError> {
    let path = match &spec.subset {
        Some(subset) if spec.path.is_dir() => spec.path.join(format!("{subset}.jsonl")),
        _ => spec.path.clone(),
    };
    let (source, shaper) = (Source::file(&path, QUESTIONS), Shaper::new(&spec.templating, demand)?);
    let (mut others, mut is_found) = (BTreeSet::new(), false);
    let drawn = Pool::draw(source, spec.order, demand, RULE, |row| {
        if let Some(wanted) = &spec.category {
            let own = row.text(CATEGORY)?.trim();
            if !own.eq_ignore_ascii_case(wanted.trim()) {
                others.extend((others.len() < MOST_LISTED).then(|| own.to_owned()));
                return Ok(None);
            }
            is_found = true;
        }
        let question = Some(question(row)?).filter(|question| !question.is_empty());
        question.map(|question| shaper.text(&question, Map::new(), spec.output)).transpose()
    });
    let mut pool = match (drawn, &spec.category) {
        (Err(DatasetError::NoRows { path, rows: 1.., .. }), Some(wanted)) if !is_found => {
            return Err(DatasetError::NoCategory {
                path,
                wanted: wanted.clone(),
                flag: format!("--{}-category", spec.name.replace('_', "-")),
                choices: Vec::from_iter(others).join(", "),
            });
        }
        (drawn, _) => drawn?,
    };
    // The user asked for the other categories to be left out.
    pool.notes
        .retain(|note| others.is_empty() || !matches!(note, WorkloadNote::RowsFiltered { .. }));
    pool.notes.extend(shaper.notes);
    Ok(pool.workload(spec.order, demand, identity))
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
