//! Computes how much of each prompt a prefix cache of unlimited size would hold, for sessions of
//! recorded text.
//!
//! Prompts are stored as paths in a trie whose edges are messages. Where a prompt leaves the trie,
//! its new message still counts in part: if its first 40% of bytes match an earlier message at that
//! node, then 40% of its tokens count as cached.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use serde_json::{Map, Value};

use super::script::{Part, Repeated, Script};
use crate::protocol::Message;
use crate::record::{Tokens, digest};
use crate::workload::synthetic::HashList;

/// The body fields that start a path: the model chooses the cache, and a server puts the tools
/// before the messages.
const OPENING_FIELDS: [&str; 2] = ["model", "tools"];

/// A prefix cache that never evicts. It must be given a run's scripts in the order in which they
/// start. It shares their text, and copies none.
#[derive(Default)]
pub struct IdealCache {
    /// The part of the trie that all sessions share.
    shared: Tree,
    /// The last number that was offered to a node.
    nodes: u64,
}

/// Maps a node and an edge to the next node. The order puts edges with a common prefix side by
/// side.
type Tree = BTreeMap<(Node, Edge), Node>;

/// A prefix of a prompt, up to the end of some message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Node {
    number: u64,
    /// Whether the prefix holds a live reply. No other session will send it, so it is forgotten
    /// with its script.
    is_private: bool,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Edge {
    /// The digest of the [`OPENING_FIELDS`].
    Opening(u64),
    /// The live reply to this step.
    Reply(usize),
    Said(MessageKey),
    /// A message that a trace gives as block hashes. `tail` is the hash and the length of its last,
    /// partial block, and `tokens` is the length of the whole message.
    Blocks {
        hashes: HashList,
        tail: (u64, Tokens),
        tokens: Tokens,
    },
}

/// A message that is compared by its role, and then by its text.
#[derive(Clone)]
struct MessageKey(Message);

impl IdealCache {
    /// Sets [`Step::repeated`](super::Step::repeated) for each step, and adds the script's prompts
    /// to the cache.
    pub fn marked(&mut self, mut script: Script) -> Script {
        let mut private = Tree::new();
        // For each step so far: the digest of its opening fields, and the node after each of its
        // own parts.
        let mut paths = Vec::<(u64, Vec<Node>)>::with_capacity(script.steps.len());
        let mut openings = Openings::default();
        for nth in 0..script.steps.len() {
            let step = &script.steps[nth];
            let opening = openings.digest(step.fields.as_ref());
            let (root, is_known) =
                self.follow(&mut private, Node::default(), Edge::Opening(opening));
            let inherited = step.context.and_then(|context| {
                let (earlier, own) = script.locate(context);
                let (its_opening, nodes) = &paths[earlier];
                nodes.get(own.checked_sub(1)?).filter(|_| *its_opening == opening).copied()
            });
            // With other tools or another model, the inherited messages lie on another path, so the
            // whole prompt has to be followed.
            let count = if inherited.is_some() { step.parts.len() } else { step.part_count() };
            let mut parts = Vec::from_iter(script.parts_backwards(step).take(count));
            let mut repeated = Repeated {
                parts: step.part_count() - count,
                tokens: if is_known { step.overhead } else { Tokens::ZERO },
            };
            let (mut node, mut is_on_path) = (inherited.unwrap_or(root), true);
            let mut nodes = Vec::with_capacity(count);
            while let Some(part) = parts.pop() {
                let edge = edge_of(part);
                let share = is_on_path.then(|| self.nearest_share(&private, node, &edge));
                let is_known;
                (node, is_known) = self.follow(&mut private, node, edge);
                nodes.push(node);
                is_on_path &= is_known;
                if is_on_path {
                    repeated.parts += 1;
                } else if let Some(share) = share {
                    repeated.tokens += Tokens((part.tokens().as_f64() * share).round() as u64);
                }
            }
            // The server also caches the reply that it generates.
            self.follow(&mut private, node, Edge::Reply(nth));
            paths.push((opening, nodes.split_off(count - step.parts.len())));
            script.steps[nth].repeated = repeated;
        }
        script
    }

    /// Returns the node that `edge` leads to from `node`, and whether that edge already existed.
    fn follow(&mut self, private: &mut Tree, node: Node, edge: Edge) -> (Node, bool) {
        let is_private = node.is_private || matches!(edge, Edge::Reply(_));
        let tree = if is_private { private } else { &mut self.shared };
        self.nodes += 1;
        let next = *tree.entry((node, edge)).or_insert(Node { number: self.nodes, is_private });
        (next, next.number != self.nodes)
    }

    /// The largest share of the message on `edge` that is a prefix of another message after the
    /// same node. Only its two neighbours in sorted order need to be compared.
    fn nearest_share(&self, private: &Tree, node: Node, edge: &Edge) -> f64 {
        let key = (node, edge.clone());
        let tree = if node.is_private { private } else { &self.shared };
        let before = tree.range(..&key).next_back();
        let neighbours = before.into_iter().chain(tree.range((Excluded(&key), Unbounded)).take(1));
        let others = neighbours.map(|(other, _)| other).filter(|(from, _)| *from == node);
        others.map(|(_, other)| edge.common_share(other)).fold(0.0, f64::max)
    }
}

impl Edge {
    /// The share of this message, from 0 to 1, that is a prefix of `other`.
    fn common_share(&self, other: &Self) -> f64 {
        match (self, other) {
            (Self::Said(own), Self::Said(other)) if own.role() == other.role() => {
                let common = own.content().zip(other.content()).take_while(|(a, b)| a == b).count();
                common as f64 / own.content().count().max(1) as f64
            }
            (
                Self::Blocks { hashes: own, tail: (_, tail), tokens },
                Self::Blocks { hashes: others, .. },
            ) => {
                let block = (*tokens - *tail).0 / own.count().max(1);
                (own.common_count(others) * block) as f64 / tokens.as_f64().max(1.0)
            }
            _ => 0.0,
        }
    }
}

fn edge_of(part: &Part) -> Edge {
    match part {
        Part::Said(message, _) => Edge::Said(MessageKey(message.clone())),
        Part::ToolResult { message, .. } => {
            Edge::Said(MessageKey(Message::Json(Arc::clone(message))))
        }
        Part::Reply(quote) => Edge::Reply(quote.step),
        Part::Blocks(span) => {
            Edge::Blocks { hashes: span.hashes.clone(), tail: span.tail, tokens: span.tokens }
        }
    }
}

/// Remembers the last digest of the [`OPENING_FIELDS`], since most steps share their fields with
/// the step before.
#[derive(Default)]
struct Openings(Option<(Arc<Map<String, Value>>, u64)>);

impl Openings {
    fn digest(&mut self, fields: Option<&Arc<Map<String, Value>>>) -> u64 {
        let of = |fields: &Map<_, _>| {
            digest(OPENING_FIELDS.map(|name| fields.get(name).map(Value::to_string)))
        };
        let Some(fields) = fields else { return of(&Map::new()) };
        self.0.take_if(|(known, _)| !Arc::ptr_eq(known, fields));
        self.0.get_or_insert_with(|| (Arc::clone(fields), of(fields))).1
    }
}

impl MessageKey {
    fn role(&self) -> &str {
        match &self.0 {
            Message::Text { role, .. } => role,
            Message::Json(message) => message["role"].as_str().unwrap_or_default(),
        }
    }

    /// The bytes of the message's text. For a JSON message, that is every string value except the role.
    fn content(&self) -> impl Iterator<Item = u8> {
        let mut runs = Vec::new();
        match &self.0 {
            Message::Text { text, .. } => runs.extend(text.runs.iter().map(|run| &run[..])),
            Message::Json(message) => {
                let fields = message.as_object().into_iter().flatten();
                fields.filter(|(name, _)| *name != "role").for_each(|(_, it)| texts(it, &mut runs));
            }
        }
        runs.into_iter().flatten().copied()
    }

    fn is_shared_with(&self, other: &Self) -> bool {
        matches!((&self.0, &other.0), (Message::Json(a), Message::Json(b)) if Arc::ptr_eq(a, b))
    }
}

fn texts<'a>(value: &'a Value, found: &mut Vec<&'a [u8]>) {
    match value {
        Value::String(text) => found.push(text.as_bytes()),
        Value::Array(items) => items.iter().for_each(|item| texts(item, found)),
        Value::Object(fields) => fields.values().for_each(|field| texts(field, found)),
        _ => {}
    }
}

impl Ord for MessageKey {
    fn cmp(&self, other: &Self) -> Ordering {
        if self.is_shared_with(other) {
            return Ordering::Equal;
        }
        self.role().cmp(other.role()).then_with(|| self.content().cmp(other.content()))
    }
}

impl PartialOrd for MessageKey {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for MessageKey {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for MessageKey {}
