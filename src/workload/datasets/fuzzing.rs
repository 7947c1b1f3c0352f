//! Puts one file through every reader, for the fuzzer.

use std::path::Path;

use super::{ChosenDataset, DatasetFlags, DatasetKind, Scenario, Setup, timed_trace};
use crate::protocol::{DIALECTS, Input};
use crate::record::values::OutputLength;
use crate::record::{Instant, Lengths, Nanos, Outcome, Reply, Tokens};
use crate::wire::request::Body;
use crate::workload::files::{Source, Timestamp, offsets};
use crate::workload::renderer::{Label, Renderer};
use crate::workload::reuse::{Caches, Destination};
use crate::workload::sessions::{Play, Script, Session};
use crate::workload::{Api, DatasetError, Demand, Sample, Seeds, Wanted};

/// Changes the flags of one reading.
type Variation = fn(&mut DatasetFlags);

/// Each dataset's name, what its backend takes, and how its flags differ from [`usual_flags`].
const READINGS: [(&str, Input, Variation); 18] = [
    ("sharegpt", Input::Text, |_| ()),
    ("sharegpt", Input::Messages, |flags| flags.turns.multi_turn = true),
    ("custom", Input::Batch, |_| ()),
    ("EB", Input::Text, |_| ()),
    ("EBChat", Input::Messages, |_| ()),
    ("hf", Input::Text, |_| ()),
    ("openai_batch", Input::Messages, |_| ()),
    ("openai_batch", Input::Text, |_| ()),
    ("spec_bench", Input::Text, |_| ()),
    ("weka_trace", Input::Messages, |_| ()),
    ("weka_trace", Input::Messages, |flags| flags.weka.scenario = Some(Scenario::AgentX)),
    ("single_turn", Input::Messages, |_| ()),
    ("multi_turn", Input::Messages, |_| ()),
    ("random_pool", Input::Messages, |_| ()),
    ("mooncake_trace", Input::Messages, |_| ()),
    ("dag_jsonl", Input::Messages, |_| ()),
    ("otel_trace", Input::Messages, |_| ()),
    ("mlperf_agentic", Input::Messages, |_| ()),
];

/// Returns what each reader makes of the file, as text. The prompts of traces are not made, since a
/// row may rightly ask for gigabytes.
pub fn read_every_way(path: &Path) -> Vec<Result<String, String>> {
    let read = |(name, input, vary): (&str, Input, Variation)| {
        let kind = DatasetKind::parse(name)?;
        let mut setup = Setup {
            name: kind.name,
            flags: usual_flags(),
            path: Some(path.to_owned()),
            tolerates_path: false,
            flavor: None,
            endpoint: if input == Input::Text { "/v1/completions" } else { "/v1/chat/completions" },
            names_model: false,
            max_concurrency: Some(3),
        };
        vary(&mut setup.flags);
        let dataset = kind.build(&mut setup).map_err(|error| error.to_string())?;
        first_samples(&dataset, input).map_err(|error| error.to_string())
    };
    let trace = as_trace(path).map_err(|error| error.to_string());
    READINGS.into_iter().map(read).chain([trace]).collect()
}

/// Returns flags that keep the file's order, and that make the readers scale lengths and pauses.
fn usual_flags() -> DatasetFlags {
    let mut flags = DatasetFlags::default();
    flags.rows.disable_shuffle = true;
    flags.rows.custom_output_len = Some(OutputLength::OfRow);
    flags.spec_bench.spec_bench_output_len = Some(Tokens(1));
    flags.turns.multi_turn_max_turns = Some(9);
    flags.trace.no_self_timed = true;
    flags.trace.time_scale = Some(2.0);
    flags.trace.timed_trace_chunk_hash_size = Some(Tokens(4));
    flags.sessions.trace_idle_gap_cap_seconds = Some(Nanos::from_secs(9));
    flags.weka.length_scale = Some(0.5);
    flags.weka.trajectory_start_max_ratio = Some(1.0);
    flags
}

/// Describes a dataset's first samples. Sessions are played to their end.
fn first_samples(dataset: &ChosenDataset, input: Input) -> Result<String, DatasetError> {
    let (wanted, count) =
        if dataset.properties.replays_sessions { (Wanted::Count(4), 4) } else { (Wanted::All, 64) };
    let seeds = Seeds { shape: 0, text: 0 };
    let demand = Demand { wanted, tokenizer: None, seeds, input, api: Api::Chat, fresh_text: true };
    let mut caches = Caches::default();
    let describe = |mut sample: Sample| {
        caches.mark(&mut sample, Destination::default());
        match sample.script {
            Some(script) => format!("{:?}\n", played(*script)),
            None => format!("{sample:?}\n"),
        }
    };
    Ok(dataset.load(demand)?.samples.take(count).map(describe).collect())
}

/// Plays a script against a server that answers at once, and gives each request's time and lengths.
fn played(script: Script) -> Vec<(Instant, Lengths)> {
    let (steps, renderer) = (script.steps.len(), Renderer::plain(DIALECTS[0]).into());
    let mut session = Session::new(Play::new(renderer, script, Label::default()));
    let (mut next, mut sent) = (Some((0, session.begin(Instant::default()))), Vec::new());
    while let Some((step, due)) = next {
        let play = session.play();
        let request = match play.is_quick(step) {
            true => play.request(step, &mut Body::default()),
            false => play.unmade_request(step),
        };
        sent.push((due, request.asked));
        session.handle_start(step, due);
        session.handle_end(step, &Outcome::Success, &Reply::default(), due);
        next = session.poll_due();
    }
    assert!(session.is_over() && sent.len() == steps, "a step never became due");
    sent
}

fn as_trace(path: &Path) -> Result<String, DatasetError> {
    let (input, mut timestamps, mut rows) =
        (["input_length", "ContextTokens", "Request tokens"], Vec::new(), Vec::new());
    Source::file(&path.to_owned(), &input).scan(&mut |build| {
        let row = build()?;
        timestamps.push(Timestamp::of(&row, &["timestamp"])?);
        rows.push((row.tokens(&input)?, timed_trace::hashes(&row, &["hash_ids"]).ok()));
        Ok(())
    })?;
    Ok(format!("{rows:?} {:?}", offsets(&timestamps)?))
}
