//! Puts one file through every reader, for the fuzzer.

use std::path::Path;

use super::files::{Moment, Source, offsets};
use super::{
    BatchSpec, CustomSpec, Dataset, DatasetError, Demand, Flavour, HfSpec, Order, Part, RowFilter,
    Seeds, ShareGptSpec, SpecBenchSpec, Templating, Wanted, timed_trace,
};
use crate::api::Input;
use crate::model::Tokens;

/// What each reader makes of the file, as text. The prompts of traces are not made, since a row may
/// rightly ask for gigabytes.
pub fn read_every_way(path: &Path) -> Vec<Result<String, String>> {
    let (path, order) = (path.to_owned(), Order { shuffle: false, oversample: false });
    let sharegpt = |turns| {
        Dataset::ShareGpt(ShareGptSpec {
            path: Some(path.clone()),
            output: None,
            order,
            filter: RowFilter::Vllm,
            templating: None,
            turns,
        })
    };
    let custom = |flavour| {
        Dataset::Custom(CustomSpec {
            flavour,
            path: path.clone(),
            output: None,
            order,
            templating: Templating::default(),
        })
    };
    let hf = Dataset::Hf(HfSpec {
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
        Dataset::OpenAiBatch(BatchSpec { path, endpoint, keeps_models: true, output: None, order })
    };
    let questions = Dataset::SpecBench(SpecBenchSpec {
        name: "spec_bench",
        path: path.clone(),
        subset: None,
        category: None,
        output: Tokens(1),
        order,
        templating: Templating::default(),
    });
    let samples = |(dataset, input): (Dataset, Input)| {
        let demand = Demand {
            wanted: Wanted::All,
            tokenizer: None,
            seeds: Seeds { shape: 0, text: 0 },
            input,
            fresh_text: true,
        };
        Ok(format!("{:?}", dataset.load(demand)?.samples.take(64).collect::<Vec<_>>()))
    };
    let datasets = [
        (sharegpt(None), Input::Text),
        (sharegpt(Some(2..=9)), Input::Messages),
        (custom(Flavour::Custom), Input::Batch),
        (custom(Flavour::Eb), Input::Text),
        (custom(Flavour::EbChat), Input::Messages),
        (hf, Input::Text),
        (batch("/v1/chat/completions"), Input::Messages),
        (batch("/v1/completions"), Input::Text),
        (questions, Input::Text),
    ];
    let all = datasets.into_iter().map(samples).chain([as_trace(&path)]);
    all.map(|read| read.map_err(|error| error.to_string())).collect()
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
