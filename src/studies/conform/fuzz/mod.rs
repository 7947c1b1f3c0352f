//! Plays random scripts for a while, and shrinks each one that fails.

pub mod draw;
mod shrink;

use std::collections::BTreeSet;

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

use super::api::{Api, Finish, Part};
use super::judge::Outcome;
use super::player::{Player, Trial};
use super::script::Script;
use super::stream::{Ending, Split};
use crate::record::Nanos;
use crate::run::Listener;
use crate::sys;

/// Fuzzing ends once it has found this many different failures.
const MAX_FOUND: usize = 10;
const PROGRESS_EVERY: Nanos = Nanos::from_secs(5);

/// The names of all that sets a script apart from a plain one.
pub type Traits = BTreeSet<String>;

pub struct Fuzzer {
    pub api: Api,
    pub seed: u64,
    pub time: Nanos,
    /// A script that has all traits of one of these would only fail in a way that is known already.
    pub avoided: Vec<Traits>,
}

/// A failure, shrunk.
pub struct Found {
    pub trial: Trial,
    pub traits: Traits,
}

#[derive(Default)]
pub struct Fuzzed {
    pub streams: u64,
    /// The smallest comes first.
    pub found: Vec<Found>,
}

impl Fuzzer {
    pub fn run(mut self, player: &mut Player<'_>, listener: &dyn Listener) -> Fuzzed {
        let (mut rng, mut fuzzed) =
            (Xoshiro256PlusPlus::seed_from_u64(self.seed), Fuzzed::default());
        let (deadline, mut told_at) = (sys::now() + self.time, sys::now());
        while sys::now() < deadline && fuzzed.found.len() < MAX_FOUND && !player.is_interrupted() {
            let script = draw::script(self.api, player.is_gateway(), &mut rng);
            let traits = traits_of(&script);
            if self.avoided.iter().any(|avoided| avoided.is_subset(&traits)) {
                continue;
            }
            fuzzed.streams += 1;
            let trial = player.play(script.to_stream());
            if trial.outcome() == Outcome::Fail {
                listener.handle_progress(&format_args!(
                    "Stream {} failed. Shrinking it.",
                    fuzzed.streams
                ));
                // A gateway that has stopped working fails every stream, whatever it holds.
                let is_alive = player.recovers(self.api);
                let (script, trial) =
                    if is_alive { shrink::shrink(script, trial, player) } else { (script, trial) };
                let traits = traits_of(&script);
                self.avoided.push(traits.clone());
                let is_last = traits.is_empty() || !is_alive;
                fuzzed.found.push(Found { trial, traits });
                if is_last {
                    break;
                }
            }
            if sys::now() > told_at + PROGRESS_EVERY {
                told_at = sys::now();
                let (Fuzzed { streams, found }, left) = (&fuzzed, deadline - told_at);
                listener.handle_progress(&format_args!(
                    "{streams} streams, {} failed; {left} left.",
                    found.len()
                ));
            }
        }
        fuzzed.found.sort_by_key(|found| found.trial.exchange.stream.body_bytes());
        fuzzed
    }
}

pub fn traits_of(script: &Script) -> Traits {
    let delivery = &script.delivery;
    let mut traits = Traits::from_iter(delivery.features.iter().map(ToString::to_string));
    let mut add = |name: &str, applies: bool| traits.extend(applies.then(|| name.to_owned()));
    add("other-split", delivery.split != Split::Both);
    add("content-length", delivery.has_length);
    add("refusal", delivery.refusal.is_some());
    add("hang-up", delivery.ending.is_hang_up());
    add("cut-connection", delivery.ending != Ending::Clean && !delivery.ending.is_hang_up());
    add("no-end-marker", script.steps.last().is_none_or(|step| step.part != Part::End));
    for step in &script.steps {
        step.features.iter().for_each(|feature| add(&feature.to_string(), true));
        add("cuts", !step.cuts.is_empty());
        add("joined-events", step.joins_next);
        add("shared-event", step.shares_event);
        add("pause", step.rest.is_some());
        add("padding", step.padding > 0);
        match &step.part {
            Part::Arguments { text, .. } => add("multi-byte-text", !text.is_ascii()),
            Part::Text(text) | Part::Reasoning(text) => {
                add("multi-byte-text", !text.is_ascii());
                add(
                    "odd-text",
                    text.contains(|c: char| c.is_ascii() && !c.is_ascii_alphanumeric() && c != ' '),
                );
                add("reasoning", matches!(step.part, Part::Reasoning(_)));
            }
            Part::Call { .. } => add("tool-call", true),
            Part::Usage(_) => add("usage", true),
            Part::Error(_) | Part::Garbled => add("error", true),
            Part::Filler(_) => add("filler", true),
            Part::Finish(Finish::Length | Finish::Filtered) => add("other-finish", true),
            Part::Opening | Part::Finish(_) | Part::End => {}
        }
    }
    traits
}
