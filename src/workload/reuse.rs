//! Finds how much of each prompt its server has already received, and so could serve from its
//! prefix cache.
//!
//! Each server has a cache of its own, and keeps each LoRA adapter's entries apart. A dataset does
//! not know where its samples will go, so it only says how their prompts are to be compared.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use serde_json::{Value, json};

use super::Sample;
use super::messages::all_text_of;
use super::sessions::{IdealCache, Part, Script, Step};
use super::synthetic::HashList;
use crate::protocol::{Message, Prompt, recorded_inputs};
use crate::record::{PrefixUse, Tokens};

/// How a sample's prompt may repeat an earlier one.
#[derive(Clone, Debug)]
pub enum Reuse {
    /// The prompt shares nothing, or the dataset has already counted what it repeats.
    Settled,
    /// The prompt begins with the dataset's fixed prefix of this number.
    Prefix(u64),
    /// The prompt begins with `length` tokens, in blocks of `block` tokens that `hashes` identify.
    Blocks { hashes: HashList, length: Tokens, block: Tokens },
    /// The sample's messages are compared with those of all earlier samples.
    Messages,
    /// Like `Messages`, but all earlier samples are forgotten first, which keeps memory bounded.
    MessagesAfresh,
}

/// Identifies the prefix cache that a request will meet.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Destination {
    pub class: u8,
    /// The server's index.
    pub target: u8,
    /// The digest of the model's or the adapter's name.
    pub model: u64,
}

/// A model of each destination's prefix cache, with unlimited capacity. It must be given a run's
/// samples in order.
#[derive(Default)]
pub struct Caches(HashMap<Destination, Cache>);

#[derive(Default)]
struct Cache {
    prefixes: HashSet<u64>,
    /// The hashes of each prompt so far, and how many tokens they stood for.
    blocks: BTreeMap<HashList, Tokens>,
    messages: IdealCache,
}

impl Cache {
    /// Remembers a prompt of blocks, and returns its longest start that an earlier prompt had.
    fn add_blocks(&mut self, hashes: HashList, length: Tokens, block: Tokens) -> Tokens {
        let shared = |(earlier, tokens): (&HashList, &Tokens)| {
            earlier.common_tokens(&hashes, block).min(*tokens).min(length)
        };
        let before = self.blocks.range::<HashList, _>(..&hashes).next_back();
        let after = self.blocks.range::<HashList, _>(&hashes..).take(2);
        let repeated = before.into_iter().chain(after).map(shared).max().unwrap_or_default();
        let longest = self.blocks.entry(hashes).or_default();
        *longest = length.max(*longest);
        repeated
    }
}

impl Caches {
    /// Records in `sample` how many of its tokens the destination has seen, and adds its prompts to
    /// that cache.
    pub fn mark(&mut self, sample: &mut Sample, destination: Destination) {
        match std::mem::replace(&mut sample.reuse, Reuse::Settled) {
            Reuse::Settled => {}
            Reuse::Prefix(id) => {
                if let Some(prefix) = &mut sample.prefix
                    && self.of(destination).prefixes.insert(id)
                {
                    prefix.repeated = Tokens::ZERO;
                }
            }
            Reuse::Blocks { hashes, length, block } => {
                let repeated = self.of(destination).add_blocks(hashes, length, block);
                let tokens = sample.prefix.map_or(repeated, |it| it.tokens.max(repeated));
                sample.prefix = (tokens > Tokens::ZERO).then_some(PrefixUse { tokens, repeated });
            }
            Reuse::Messages => self.mark_messages(sample, destination),
            Reuse::MessagesAfresh => {
                self.0.retain(|other, _| other.class != destination.class);
                self.mark_messages(sample, destination);
            }
        }
    }

    fn mark_messages(&mut self, sample: &mut Sample, destination: Destination) {
        let cache = &mut self.of(destination).messages;
        if let Some(script) = &mut sample.script {
            **script = cache.marked(std::mem::take(&mut **script));
        } else {
            let repeated = repeated_in_recorded_body(cache, sample);
            sample.prefix = repeated.map(|tokens| PrefixUse { tokens, repeated: tokens });
        }
    }

    fn of(&mut self, destination: Destination) -> &mut Cache {
        self.0.entry(destination).or_default()
    }
}

/// Returns how many of the prompt's tokens an unbounded prefix cache would already hold. Each
/// message is given a share of the prompt's tokens in proportion to its bytes.
fn repeated_in_recorded_body(cache: &mut IdealCache, sample: &Sample) -> Option<Tokens> {
    let Prompt::Recorded(body) = &sample.prompt else { return None };
    let fields = ["instructions", "messages", "prompt", "input"].map(|name| body.get(name));
    let messages = fields.into_iter().flatten().flat_map(recorded_inputs).map(|item| match item {
        Value::Object(_) => item.clone(),
        Value::String(text) => json!({ "content": text }),
        ids => json!({ "content": ids.to_string() }),
    });
    let messages = Vec::from_iter(messages.map(|it| (all_text_of(&it).len() as f64, it)));
    let tool_bytes = body.get("tools").map_or(0, |tools| tools.to_string().len()) as f64;
    let per_byte =
        sample.lengths.input.as_f64() / (tool_bytes + messages.iter().map(|it| it.0).sum::<f64>());
    let overhead = Tokens((tool_bytes * per_byte).round() as u64);
    let part = |(bytes, message): (f64, Value)| {
        Part::Said(Message::Json(Arc::new(message)), Tokens((bytes * per_byte).round() as u64))
    };
    let parts = messages.into_iter().map(part).collect();
    let steps = vec![Step { parts, overhead, fields: Some(Arc::clone(body)), ..Step::default() }];
    let (_, repeated) =
        cache.marked(Script { steps, ..Script::default() }).expected_lengths().pop()?;
    Some(repeated.min(sample.lengths.input)).filter(|tokens| *tokens > Tokens::ZERO)
}
