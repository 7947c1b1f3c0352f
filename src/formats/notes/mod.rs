//! Words for what the figures show to be amiss, each with the flag to try.

mod flags;
mod run;
mod workload;

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::reply_notes;
use super::statistics::names;
use crate::formats::saved::SavedResult;
use crate::metrics::{CountSource, Counts, RunResult, Stop, Summary};
use crate::model::Note;
use crate::model::{Assertion, Shard};

/// A chat template adds about this many tokens at most, and a server may cache them.
const TEMPLATE_TOKENS: f64 = 128.0;

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flag(note) => note.fmt(f),
            Self::Workload(note) => note.fmt(f),
            Self::Run(note) => note.fmt(f),
            Self::Recorded(text) => f.write_str(text),
        }
    }
}

impl Serialize for Note {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Note {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        String::deserialize(input).map(Self::Recorded)
    }
}

pub(super) fn about(outcome: &RunResult) -> Vec<String> {
    let (summary, facts) = (&outcome.summary, &outcome.facts);
    let (counts, audit) = (&summary.counts, &summary.audit);
    let mut notes = Vec::from_iter(outcome.notes.iter().map(Note::to_string));
    notes.extend(outcome.flaws.iter().map(|flaw| format!("Among the shards, {flaw}.")));
    notes.extend(facts.shard.map(|Shard { rank, ranks }| {
        format!("These figures are only rank {rank}'s, of {ranks}. `tokenwire report FOLDER` merges all.")
    }));
    let mut note = |applies: bool, text: String| notes.extend(applies.then_some(text));

    let cut_short = match outcome.stop {
        Some(Stop::Interrupted) => "The run was interrupted",
        Some(Stop::Incomplete) => "Some of the run's requests have no record",
        Some(Stop::Decided) => "The run was stopped once it had missed its limits",
        _ => "",
    };
    note(!cut_short.is_empty(), format!("{cut_short}, so these figures are partial."));
    note(
        outcome.unsent() > 0,
        format!(
            "{} scheduled requests were still waiting for a slot when --duration ended, and were not sent.",
            outcome.unsent()
        ),
    );
    note(
        counts.unsent_turns > 0,
        format!(
            "{} later turns were not sent, because their conversation failed or the run ended.",
            counts.unsent_turns
        ),
    );
    note(
        counts.compressed_audio > 0,
        format!(
            "{} replies held compressed audio, whose duration is not read. Ask for wav or pcm with --extra-body.",
            counts.compressed_audio
        ),
    );
    if let Some(distinct) = facts.distinct_prompts {
        let sent = counts.samples;
        note(
            sent > distinct,
            format!(
                "{distinct} rows were drawn for {} requests, so rows repeat and may hit the server's \
             cache. --no-oversample sends each once.",
                sent
            ),
        );
    }
    let by_events = counts.output_sources.get(&CountSource::Events).copied().unwrap_or(0);
    note(
        by_events > 0,
        format!(
            "{by_events} replies had no usage, so their token events were counted as tokens. \
         --tokenizer counts their text."
        ),
    );
    note(
        counts.without_pace > 0 && !facts.whole_replies,
        format!(
            "The tokens of {} replies came all at once, so these have no TPOT, and their TTFT is \
             the whole reply's.",
            counts.without_pace
        ),
    );
    note(
        counts.lingered > 0,
        format!(
            "The server left {} finished replies open. Each held its slot until the client closed \
             it, seconds later, which lowers the throughput under --max-concurrency.",
            counts.lingered
        ),
    );
    note(
        summary.is_bunched(),
        format!(
            "The server or a proxy bunches events: {} of {} came together with the one before, while \
         the client was watching. ITL shows delivery; TPOT shows the pace.",
            audit.bunched_events, counts.token_events
        ),
    );
    note(
        audit.is_loop_saturated() && !facts.busy_poll,
        format!(
            "The loop was busy {:.0}% of the time, so the client may bound the throughput. Try more \
         --threads.",
            audit.loop_load.unwrap_or_default() * 100.0
        ),
    );
    notes.extend(reply_notes::about(&counts.cross_check));
    notes.extend(lengths(outcome));
    notes.extend(cache_use(outcome));
    notes.extend(weak_figures(summary));
    notes
}

/// Limits that hold, but would not with the wait before sending inside their figure.
pub(super) fn about_waits(assertions: &[Assertion], figures: &SavedResult) -> Vec<String> {
    let note = |assertion: &Assertion| {
        let whole = assertion.figure.counted_from_schedule()?;
        let value = figures.figure(whole)?;
        let hides = assertion.holds_for(figures.figure(assertion.figure))
            && !assertion.holds_for(Some(value));
        hides.then(|| {
            format!(
                "--assert {} holds only because the wait before sending is left out: {} is {value:.2}. \
                 Assert {whole} to count it.",
                assertion.text,
                whole.key()
            )
        })
    };
    assertions.iter().filter_map(note).collect()
}

fn lengths(outcome: &RunResult) -> Vec<String> {
    let Counts { input_mismatch, output_short, output_long, .. } = outcome.summary.counts;
    let facts = &outcome.facts;
    let input = input_mismatch.means().map(|(asked, got)| {
        let cause = match outcome.facts.tokenizer_id {
            _ if facts.takes_messages && (0.0..TEMPLATE_TOKENS).contains(&(got - asked)) => {
                "The chat template adds tokens"
            }
            None => "--tokenizer makes lengths exact",
            Some(_) if got < asked => "Check --tokenizer, and that the server does not cut long prompts",
            Some(_) => "Check --tokenizer, and whether the server adds a template",
        };
        format!(
            "For {} prompts of {asked:.0} tokens on average, the server counted {got:.0}; its count is \
             reported. {cause}.",
            input_mismatch.requests
        )
    });
    let short = output_short.means().map(|(asked, got)| {
        let remedy = if facts.ignore_eos {
            "The server does not honour --ignore-eos, or its context is full"
        } else {
            "--ignore-eos asks for the full length"
        };
        format!(
            "{} replies stopped early: {asked:.0} tokens asked for and {got:.0} received, on average. \
             {remedy}.",
            output_short.requests
        )
    });
    let long = output_long.means().map(|(asked, got)| {
        format!(
            "{} replies ran past their limit: {asked:.0} tokens asked for and {got:.0} received, on \
             average. Try the other --max-tokens-field.",
            output_long.requests
        )
    });
    [input, short, long].into_iter().flatten().collect()
}

fn cache_use(outcome: &RunResult) -> Option<String> {
    let counts = &outcome.summary.counts;
    let cached = counts.cached_tokens?;
    // Even unrelated prompts share a start-of-text token, and now and then a first word.
    let unavoidable = if outcome.facts.takes_messages { TEMPLATE_TOKENS / 2.0 } else { 4.0 };
    let expected = counts.prefix_tokens.as_f64() + unavoidable * counts.completed as f64;
    (cached.as_f64() > expected).then(|| {
        format!(
            "The server took {cached} of {} input tokens from its prefix cache, more than the prompts \
             share on purpose, which lowers TTFT. Leave out --seed for fresh random text, or add --fresh-text for text from a file.",
            counts.input_tokens
        )
    })
}

fn weak_figures(summary: &Summary) -> Option<String> {
    let weak = summary.latencies.iter().flat_map(|(metric, distribution)| {
        let describe =
            |percent| format!("P{percent} {} ({} samples)", names(*metric).1, distribution.samples);
        distribution.weak_percentiles().map(describe)
    });
    let weak = weak.collect::<Vec<_>>().join(", ");
    (!weak.is_empty())
        .then(|| format!("Too few samples make these weak: {weak}. Raise --num-prompts."))
}
