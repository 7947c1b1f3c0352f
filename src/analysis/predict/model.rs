//! The model of a server: what its steps cost, and how it schedules requests.

use std::fmt;

use serde::Serialize;

use crate::analysis::step_cost::unit_for;
use crate::record::{Nanos, Tokens};
use crate::render::rounded;

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Model {
    #[serde(flatten)]
    pub costs: Costs,
    #[serde(flatten)]
    pub policy: Policy,
}

/// Each cost is in milliseconds.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Costs {
    /// The cost of a step that decodes, as in `explain`.
    #[serde(rename = "constant_ms")]
    pub constant: f64,
    #[serde(rename = "ms_per_stream")]
    pub per_stream: f64,
    #[serde(rename = "ms_per_context_token")]
    pub per_context_token: f64,
    /// What a step with prompts costs besides.
    #[serde(rename = "ms_per_prefill_step")]
    pub per_prefill_step: f64,
    #[serde(rename = "ms_per_prompt")]
    pub per_prompt: f64,
    #[serde(rename = "ms_per_prefilled_token")]
    pub per_prefilled_token: f64,
    /// Attention makes a prompt's cost grow with the square of its length too.
    #[serde(rename = "ms_per_squared_token")]
    pub per_squared_token: f64,
    /// The time that a request takes to reach the scheduler, as for the network and for tokenizing.
    #[serde(rename = "ms_before_scheduling")]
    pub before_scheduling: f64,
    /// The tokens that a stream gets in a step. Speculative decoding makes that more than one.
    pub tokens_per_step: f64,
}

/// A limit is `None` if the measurements never met it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Policy {
    /// Whether prompts have steps of their own, in which the running streams stand still.
    pub has_prefill_steps: bool,
    pub admission: Admission,
    /// The most prompt tokens in a step.
    pub token_budget: Option<Tokens>,
    pub slots: Option<usize>,
    pub kv_tokens: Option<Tokens>,
    /// It is `None` if no prompt repeated another.
    pub has_prefix_cache: Option<bool>,
}

/// When a busy server takes in waiting requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(tag = "rule", content = "steps", rename_all = "snake_case")]
pub enum Admission {
    #[default]
    AtOnce,
    /// At least this many steps pass between two admissions.
    Every(u32),
    /// Enough requests must wait, as in Text Generation Inference: as many as are running just after
    /// an admission, and then ever fewer, down to one after this many steps.
    ByRatio(u32),
}

/// The work of one step.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    /// The streams that decode, and the tokens that they hold.
    pub streams: f64,
    pub context: f64,
    pub prompts: PromptWork,
}

/// The work on prompts in one step or several.
#[derive(Clone, Copy, Debug, Default)]
pub struct PromptWork {
    pub steps: f64,
    /// The prompts that were finished.
    pub prompts: f64,
    pub tokens: f64,
    pub squared_tokens: f64,
}

impl PromptWork {
    /// Adds the tokens of one prompt from position `from` up to `to`.
    pub fn add_tokens(&mut self, from: f64, to: f64) {
        self.tokens += to - from;
        self.squared_tokens += to * to - from * from;
    }
}

impl Costs {
    pub fn of_decoding(&self, streams: f64, context: f64) -> f64 {
        self.constant + self.per_stream * streams + self.per_context_token * context
    }

    pub fn of_prompts(&self, work: PromptWork) -> f64 {
        self.per_prefill_step * work.steps
            + self.per_prompt * work.prompts
            + self.per_prefilled_token * work.tokens
            + self.per_squared_token * work.squared_tokens
    }
}

impl Model {
    pub fn step_time(&self, work: Work) -> Nanos {
        let decodes = !self.policy.has_prefill_steps || work.prompts.steps == 0.0;
        let decoding =
            if decodes { self.costs.of_decoding(work.streams, work.context) } else { 0.0 };
        from_millis(decoding + self.costs.of_prompts(work.prompts))
    }

    /// Returns the model with every cost of decoding and of prefill multiplied by `factor`.
    pub fn slowed(mut self, factor: f64) -> Self {
        let costs = &mut self.costs;
        let decoding = [&mut costs.constant, &mut costs.per_stream, &mut costs.per_context_token];
        let prefill = [
            &mut costs.per_prefill_step,
            &mut costs.per_prompt,
            &mut costs.per_prefilled_token,
            &mut costs.per_squared_token,
        ];
        decoding.into_iter().chain(prefill).for_each(|cost| *cost *= factor);
        self
    }

    /// Each part of the model as a name and a phrase.
    pub fn in_words(&self) -> Vec<(&'static str, String)> {
        let Self { costs, policy } = self;
        let decoding = [
            (costs.constant, ""),
            (costs.per_stream, " a stream"),
            (costs.per_context_token, " a token of context"),
        ];
        let prefill = [
            (costs.per_prefill_step, " a step"),
            (costs.per_prompt, " a prompt"),
            (costs.per_prefilled_token, " a token"),
            (costs.per_squared_token, " × tokens²"),
        ];
        let gain = match costs.tokens_per_step {
            tokens @ 1.05.. => format!(", and gives each stream {} tokens", rounded(tokens)),
            _ => String::new(),
        };
        let place = if policy.has_prefill_steps {
            "in steps of its own"
        } else {
            "inside the decoding steps"
        };
        let chunks = policy.token_budget.map(|it| format!(", at most {it} tokens at a time"));
        let limit = |known: Option<String>| {
            known.unwrap_or("unknown, since no load met the limit".to_owned())
        };
        let cache = match policy.has_prefix_cache {
            Some(true) => "repeated prefixes cost no prefill",
            Some(false) => "none; repeated prefixes are computed again",
            None => "unknown, since the files show no repeated prompt",
        };
        vec![
            ("A decoding step", sum_in_words(&decoding) + &gain),
            (
                "Prefill",
                format!("{}, {place}{}", sum_in_words(&prefill), chunks.unwrap_or_default()),
            ),
            (
                "Admission",
                format!(
                    "{}, {} after they are sent",
                    policy.admission,
                    from_millis(costs.before_scheduling)
                ),
            ),
            ("Slots", limit(policy.slots.map(|slots| slots.to_string()))),
            ("KV cache", limit(policy.kv_tokens.map(|it| format!("about {it} tokens")))),
            ("Prefix cache", cache.to_owned()),
        ]
    }
}

pub fn from_millis(millis: f64) -> Nanos {
    Nanos::from_secs_f64(millis / 1e3)
}

/// Such as "8.00 ms + 120 µs a stream". Terms that are zero are left out.
fn sum_in_words(terms: &[(f64, &str)]) -> String {
    let term = |(millis, name): &(f64, &str)| {
        let (factor, unit) = unit_for(*millis);
        format!("{} {unit}{name}", rounded(millis * factor))
    };
    let words = Vec::from_iter(terms.iter().filter(|(millis, _)| *millis > 1e-11).map(term));
    if words.is_empty() { "too quick to measure".to_owned() } else { words.join(" + ") }
}

impl fmt::Display for Admission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtOnce => write!(f, "requests can join any step"),
            Self::Every(steps) => write!(f, "requests can join once in {} steps", steps + 1),
            Self::ByRatio(steps) => {
                write!(f, "requests join when enough are waiting, or within {steps} steps")
            }
        }
    }
}
