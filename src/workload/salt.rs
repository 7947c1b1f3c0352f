//! Makes text from a file new to a server's prefix cache, by opening every prompt with the text
//! seed. What the prompts of one run share, they still share.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{DatasetError, Demand, Sample, Seeds, Workload};
use crate::api::{Message, Prompt, Text};

pub fn salt(seeds: Seeds) -> String {
    format!("{:x}\n", seeds.text)
}

pub fn salted(workload: Workload, demand: Demand<'_>) -> Result<Workload, DatasetError> {
    let salt = salt(demand.seeds);
    let tokens = demand.counter().text(&salt)?;
    let add_salt = move |mut sample: Sample| {
        match &mut sample.prompt {
            Prompt::Text(text) => open_text(text, &salt),
            Prompt::Batch(texts) => {
                texts.iter_mut().take(1).for_each(|text| open_text(text, &salt))
            }
            Prompt::Messages(messages) => match messages.first_mut() {
                Some(Message::Text { text, .. }) => open_text(text, &salt),
                Some(Message::Json(message)) => {
                    open_content(&mut Arc::make_mut(message)["content"], &salt)
                }
                None => {}
            },
        }
        sample.lengths.input += tokens;
        sample
    };
    let ranges = workload.ranges.map_inputs(|input| input + tokens);
    Ok(Workload { samples: Box::new(workload.samples.map(add_salt)), ranges, ..workload })
}

fn open_text(text: &mut Text, salt: &str) {
    text.runs.splice(..0, Text::new(salt).runs);
}

fn open_content(content: &mut Value, salt: &str) {
    match content {
        Value::String(text) => text.insert_str(0, salt),
        Value::Array(parts) => parts.insert(0, json!({ "type": "text", "text": salt })),
        _ => *content = salt.into(),
    }
}
