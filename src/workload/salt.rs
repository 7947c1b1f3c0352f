//! Makes text from a file new to a server's prefix cache, by starting every prompt with a salt: the
//! text seed in hexadecimal. All prompts of a run get the same salt, so they still share their
//! prefixes.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::error::DatasetError;
use super::sessions::Part;
use super::{Demand, Sample, Seeds, Workload};
use crate::protocol::{Message, Prompt, Text};

pub fn salt(seeds: Seeds) -> String {
    format!("{:x}\n", seeds.text)
}

/// Puts the salt before every prompt of `workload`, and adds its tokens to the input lengths.
pub fn salted(workload: Workload, demand: Demand<'_>) -> Result<Workload, DatasetError> {
    let salt = salt(demand.seeds);
    let tokens = demand.counter().text(&salt)?;
    let seed = demand.seeds.text;
    let add_salt = move |mut sample: Sample| {
        match &mut sample.prompt {
            Prompt::Text(text) => prefix_text(text, &salt),
            Prompt::Batch(texts) => {
                texts.iter_mut().take(1).for_each(|text| prefix_text(text, &salt))
            }
            Prompt::Audio(_) => {}
            Prompt::Recorded(body) => prefix_body(Arc::make_mut(body), &salt, seed),
            Prompt::Messages(messages) => {
                messages.iter_mut().take(1).for_each(|message| prefix_message(message, &salt))
            }
        }
        let steps = sample.script.iter_mut().flat_map(|script| &mut script.steps);
        for step in steps.filter(|step| step.context.is_none()) {
            if let Some(Part::Said(message, length)) = step.parts.first_mut() {
                prefix_message(message, &salt);
                *length += tokens;
            }
        }
        sample.lengths.input += tokens;
        sample
    };
    let ranges = workload.ranges.map_inputs(|input| input + tokens);
    Ok(Workload { samples: Box::new(workload.samples.map(add_salt)), ranges, ..workload })
}

/// Puts `salt` at the start of a message's content.
pub fn prefix_message(message: &mut Message, salt: &str) {
    match message {
        Message::Text { text, .. } => prefix_text(text, salt),
        Message::Json(message) => prefix_content(&mut Arc::make_mut(message)["content"], salt),
    }
}

fn prefix_text(text: &mut Text, salt: &str) {
    text.runs.splice(..0, Text::new(salt).runs);
}

fn prefix_content(content: &mut Value, salt: &str) {
    match content {
        Value::String(text) => text.insert_str(0, salt),
        Value::Array(parts) => parts.insert(0, json!({ "type": "text", "text": salt })),
        _ => *content = salt.into(),
    }
}

/// Puts the salt into the field of a recorded OpenAI request that a server reads first.
fn prefix_body(body: &mut Map<String, Value>, salt: &str, seed: u64) {
    let is_given = |name: &&str| body.get(*name).is_some_and(|value| !value.is_null());
    let name = ["messages", "instructions", "input", "prompt"].into_iter().find(is_given);
    let Some(field) = name.and_then(|name| body.get_mut(name)) else { return };
    let Some(first) = field.get_mut(0).filter(|first| first.is_object()) else {
        return prefix_inputs(field, salt, seed);
    };
    let kind = if first["role"] == "assistant" { "output_text" } else { "input_text" };
    match first.get_mut("content") {
        Some(Value::Array(parts)) if name == Some("input") => {
            parts.insert(0, json!({ "type": kind, "text": salt }));
        }
        Some(content) => prefix_content(content, salt),
        None => {}
    }
}

/// Salts a prompt that is text, token ids, or a list of either.
fn prefix_inputs(inputs: &mut Value, salt: &str, seed: u64) {
    match inputs {
        Value::String(text) => text.insert_str(0, salt),
        // The seed's bytes serve as token ids, since every vocabulary has the ids 0 to 255.
        Value::Array(ids) if ids.first().is_some_and(Value::is_number) => {
            ids.splice(..0, seed.to_le_bytes().map(Value::from));
        }
        Value::Array(several) => several.iter_mut().for_each(|one| prefix_inputs(one, salt, seed)),
        _ => {}
    }
}
