//! Puts one file through every reader, for the fuzzer.

use std::path::Path;

use super::aiperf::{AiperfSpec, Layout};
use super::custom::{Custom, CustomFormat};
use super::hf::Hf;
use super::mlperf_agentic::MlperfAgentic;
use super::openai_batch::OpenAiBatch;
use super::otel::OtelTrace;
use super::sharegpt::{RowFilter, ShareGpt};
use super::spec_bench::SpecBench;
use super::weka::{AgentX, WekaSpec};
use super::{ChosenDataset, Dataset, timed_trace};
use crate::protocol::{DIALECTS, Input};
use crate::record::{Instant, Lengths, Nanos, Outcome, Reply, Tokens};
use crate::wire::request::Body;
use crate::workload::error::DatasetError;
use crate::workload::files::{Moment, Order, Source, offsets};
use crate::workload::hub::Part;
use crate::workload::messages::{Api, Templating};
use crate::workload::renderer::{Label, Renderer};
use crate::workload::reuse::{Caches, Destination};
use crate::workload::sessions::{Pauses, Play, ReplaySpec, Script, Session};
use crate::workload::{Demand, Sample, Seeds, Wanted};

/// Returns what each reader makes of the file, as text. The prompts of traces are not made, since a row may
/// rightly ask for gigabytes.
pub fn read_every_way(path: &Path) -> Vec<Result<String, String>> {
    let (path, order) = (path.to_owned(), Order { shuffle: false, oversample: false });
    let sharegpt = |turns| {
        chosen(ShareGpt {
            path: Some(path.clone()),
            output: None,
            order,
            filter: RowFilter::Vllm,
            templating: None,
            turns,
        })
    };
    let custom = |format| {
        chosen(Custom {
            format,
            path: path.clone(),
            output: None,
            order,
            templating: Templating::default(),
        })
    };
    let hf = chosen(Hf {
        location: path.to_string_lossy().into_owned(),
        name: None,
        part: Part { subset: None, split: None },
        prompt_column: None,
        output: None,
        order,
        templating: Templating::default(),
    });
    let batch = |endpoint| {
        let path = path.clone();
        chosen(OpenAiBatch { path, endpoint, keeps_models: true, output: None, order })
    };
    let questions = chosen(SpecBench {
        name: "spec_bench",
        path: path.clone(),
        category: None,
        output: Tokens(1),
        order,
        templating: Templating::default(),
    });
    let samples = |(dataset, input): (ChosenDataset, Input)| {
        Ok(format!(
            "{:?}",
            marked(dataset.load(demand(Wanted::All, input))?.samples.take(64)).collect::<Vec<_>>()
        ))
    };
    let datasets = [
        (sharegpt(None), Input::Text),
        (sharegpt(Some(2..=9)), Input::Messages),
        (custom(CustomFormat::Custom), Input::Batch),
        (custom(CustomFormat::Eb), Input::Text),
        (custom(CustomFormat::EbChat), Input::Messages),
        (hf, Input::Text),
        (batch("/v1/chat/completions"), Input::Messages),
        (batch("/v1/completions"), Input::Text),
        (questions, Input::Text),
    ];
    let all = datasets.into_iter().map(samples).chain([as_trace(&path)]).chain(as_sessions(&path));
    all.map(|read| read.map_err(|error| error.to_string())).collect()
}

fn chosen(dataset: impl Dataset) -> ChosenDataset {
    ChosenDataset::new("fuzzed", dataset)
}

fn marked(samples: impl Iterator<Item = Sample>) -> impl Iterator<Item = Sample> {
    let mut caches = Caches::default();
    samples.map(move |mut sample| {
        caches.mark(&mut sample, Destination::default());
        sample
    })
}

fn demand(wanted: Wanted, input: Input) -> Demand<'static> {
    let seeds = Seeds { shape: 0, text: 0 };
    Demand { wanted, tokenizer: None, seeds, input, api: Api::Chat, fresh_text: true }
}

fn as_sessions(path: &Path) -> impl Iterator<Item = Result<String, DatasetError>> {
    let pauses = Pauses { speed: 2.0, longest: Some(Nanos::from_secs(9)) };
    let replay = ReplaySpec {
        path: path.to_owned(),
        pauses,
        context_limit: None,
        output: None,
        may_repeat: true,
    };
    let weka = [None, Some(AgentX { lanes: 3, starts: 0.0..=1.0 })].map(|agentx| {
        let (replay, part) = (replay.clone(), Part::default());
        chosen(WekaSpec { replay, part, length_scale: 0.5, uses_think_time: false, agentx })
    });
    let layouts =
        [Layout::SingleTurn, Layout::MultiTurn, Layout::RandomPool, Layout::Mooncake, Layout::Dag];
    let aiperf = layouts.map(|layout| {
        chosen(AiperfSpec { layout, replay: replay.clone(), is_timed: false, block: Tokens(4) })
    });
    let others = [
        chosen(OtelTrace(replay.clone())),
        chosen(MlperfAgentic { replay, is_salted: true, keeps_models: true }),
    ];
    weka.into_iter().chain(aiperf).chain(others).map(|dataset| {
        let samples = dataset.load(demand(Wanted::Count(4), Input::Messages))?.samples.take(4);
        let samples = marked(samples);
        Ok(format!(
            "{:?}",
            Vec::from_iter(samples.filter_map(|it| it.script).map(|it| played(*it)))
        ))
    })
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
    let (input, mut moments, mut rows) =
        (["input_length", "ContextTokens", "Request tokens"], Vec::new(), Vec::new());
    Source::file(&path.to_owned(), &input).scan(&mut |build| {
        let row = build()?;
        moments.push(Moment::of(&row, &["timestamp"])?);
        rows.push((row.tokens(&input)?, timed_trace::hashes(&row, "hash_ids").ok()));
        Ok(())
    })?;
    Ok(format!("{rows:?} {:?}", offsets(&moments)?))
}
