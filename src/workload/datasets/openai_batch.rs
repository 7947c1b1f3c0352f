//! A log of whole requests, in the form of the input of OpenAI's batch API.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Map, Value};

use super::{Dataset, FlagError, ImpliedBackend, Properties, Setup};
use crate::protocol::{Dialect, Input, Prompt, RECORDED_LIMITS, recorded_inputs, recorded_limit};
use crate::record::{Lengths, Tokens};
use crate::workload::files::{Order, Pool, Row, Source};
use crate::workload::messages::{self, Api, Converter, convert_tool_fields};
use crate::workload::tokenizer::Counter;
use crate::workload::{DatasetError, Demand, Reuse, Sample, Workload};

const URL: &[&str] = &["url"];
const BODY: &[&str] = &["body"];
const METHOD: &[&str] = &["method"];
const RULE: &str = "a row needs a url and a body";
/// The endpoints whose requests can be sent again, each with the field that holds the prompt.
const ENDPOINTS: [(&str, &str); 4] = [
    ("/v1/chat/completions", "messages"),
    ("/v1/completions", "prompt"),
    ("/v1/responses", "input"),
    ("/v1/embeddings", "input"),
];

#[derive(Clone, Debug)]
pub struct OpenAiBatch {
    path: PathBuf,
    /// The usual endpoint of the run's dialect. Every row must be for it.
    endpoint: &'static str,
    /// Whether each row's own model is sent. False when the user has named the model.
    keeps_models: bool,
    /// Replaces each row's own limit.
    output: Option<Tokens>,
    order: Order,
}

impl Dataset for OpenAiBatch {
    fn names() -> &'static [&'static str] {
        &["openai_batch"]
    }

    /// The log's first row names the endpoint and the model.
    fn implied_backend(
        _: &str,
        path: Option<&Path>,
    ) -> Result<Option<ImpliedBackend>, DatasetError> {
        let Some(path) = path else { return Ok(None) };
        // Looking into a pipe would use it up. A folder is refused later, when it is loaded.
        if path.metadata().is_ok_and(|it| !it.is_file()) {
            let chat = ImpliedBackend::named("openai-chat");
            return Ok(chat.map(|chat| ImpliedBackend { is_guess: !path.is_dir(), ..chat }));
        }
        let source = Source { paths: &[path.to_owned()], columns: URL };
        let none = || DatasetError::NoRows { path: source.name(), rows: 0, rule: RULE };
        let row = source.first_row()?.ok_or_else(none)?;
        let model = body_of(&row)?.get("model").and_then(Value::as_str).map(str::to_owned);
        Ok(Some(ImpliedBackend { dialect: endpoint_of(&row)?.0, model, is_guess: false }))
    }

    fn new(setup: &mut Setup) -> Result<Self, FlagError> {
        Ok(Self {
            path: setup.take_path()?,
            endpoint: setup.endpoint,
            keeps_models: !setup.names_model,
            output: setup.take_output_len(),
            order: setup.take_order(false),
        })
    }

    fn properties(&self) -> Properties {
        Properties { knows_repeats: true, plays_once: true, ..Properties::default() }
    }

    fn load(&self, demand: Demand<'_>) -> Result<Workload, DatasetError> {
        let counter = demand.counter();
        let pool = Pool::draw(Source::file(&self.path, URL), self.order, demand, RULE, |row| {
            sample(row, self, &counter).map(Some)
        })?;
        let reuse = if demand.input == Input::Batch { Reuse::Settled } else { Reuse::Messages };
        Ok(pool
            .workload(self.order, demand, move |sample| Sample { reuse: reuse.clone(), ..sample }))
    }
}

fn sample(row: &Row, spec: &OpenAiBatch, counter: &Counter) -> Result<Sample, DatasetError> {
    let (dialect, prompt_field) = endpoint_of(row)?;
    if dialect.endpoint != spec.endpoint {
        return Err(row.place.error(format!(
            "the row is for {}, but the run sends to {}. Give a file whose rows all have one url, \
             and a --backend and --endpoint that agree with it, or neither",
            dialect.endpoint, spec.endpoint
        )));
    }
    let is_post = |method: &str| method.trim().eq_ignore_ascii_case("post");
    if row.get(METHOD).is_some_and(|method| !method.as_str().is_some_and(is_post)) {
        return Err(row.wrong(METHOD, "POST"));
    }
    let mut body = body_of(row)?;
    if !spec.keeps_models || !body.get("model").is_some_and(Value::is_string) {
        body.shift_remove("model");
    }
    if prompt_field == "messages" {
        convert_foreign_parts(row, &mut body)?;
    }
    let is_unclear =
        |name: &&str| body.get(*name).is_some_and(|it| !it.is_number() && !it.is_null());
    if let Some(name) = RECORDED_LIMITS.into_iter().find(is_unclear) {
        let cause = format!("the body's \"{name}\" is no number. Mend or remove it");
        return Err(row.place.error(cause));
    }
    let Some(input) = count(&body, prompt_field, dialect.input, counter)? else {
        return Err(row.place.error(format!(
            "the body has no usable \"{prompt_field}\", which {} needs. Mend or remove the row",
            dialect.endpoint
        )));
    };
    let output = spec.output.unwrap_or(recorded_limit(&body));
    Ok(Sample::new(Prompt::Recorded(Arc::new(body)), Lengths { input, output }))
}

/// Converts other vendors' content blocks, system prompts and tools to the chat form. Gateways accept
/// them at the chat endpoint, so their logs hold them. A body in the chat form stays as it is.
fn convert_foreign_parts(row: &Row, body: &mut Map<String, Value>) -> Result<(), DatasetError> {
    let mut converter = Converter::new(Api::Chat);
    let system = body.shift_remove("system").and_then(|it| converter.system_message(&it));
    if let Some(Value::Array(all)) = body.get_mut("messages") {
        *all = converter.convert(std::mem::take(all));
        messages::prepend_system_message(system, all);
    }
    convert_tool_fields(body, Api::Chat);
    messages::refuse_omissions(row, &converter)
}

/// Returns the dialect that the row's `url` names, and the body field that holds its prompt.
fn endpoint_of(row: &Row) -> Result<(&'static Dialect, &'static str), DatasetError> {
    let path = row.text(URL)?.split('?').next().unwrap_or_default().trim();
    let known = Dialect::serving(&format!("/{path}")).and_then(|dialect| {
        let (_, field) = ENDPOINTS.iter().find(|(endpoint, _)| *endpoint == dialect.endpoint)?;
        Some((dialect, *field))
    });
    let listed = || ENDPOINTS.map(|(endpoint, _)| endpoint).join(", ");
    known.ok_or_else(|| row.wrong(URL, &format!("one of {}", listed())))
}

/// Returns the row's request body. In a table, it is a cell of JSON text.
fn body_of(row: &Row) -> Result<Map<String, Value>, DatasetError> {
    row.object(BODY, "the request as a JSON object")
}

/// Counts the tokens of the prompt in `field`. Returns `None` if the field holds no prompt.
fn count(
    body: &Map<String, Value>,
    field: &str,
    input: Input,
    counter: &Counter,
) -> Result<Option<Tokens>, DatasetError> {
    let prompts = body.get(field).map_or(&[][..], recorded_inputs);
    let mut total = match body.get("instructions").and_then(Value::as_str) {
        Some(instructions) => counter.text(instructions)?,
        None => Tokens::ZERO,
    };
    if let Some(tools) = body.get("tools").filter(|tools| tools.is_array()) {
        total += counter.text(&tools.to_string())?;
    }
    for prompt in prompts {
        total += match (prompt, input) {
            (Value::Object(_), Input::Messages) => counter.text(&messages::all_text_of(prompt))?,
            (Value::String(text), _) if field != "messages" => counter.prompt(text)?,
            (Value::Array(ids), Input::Text | Input::Batch) if ids.iter().all(Value::is_u64) => {
                Tokens::of(ids.len())
            }
            _ => return Ok(None),
        };
    }
    Ok((!prompts.is_empty()).then_some(total))
}
