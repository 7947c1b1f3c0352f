//! The `random-rerank` dataset: a synthetic query and its documents.

use std::mem::take;

use clap::Args;
use rand::RngExt;
use serde::Serialize;

use super::random_lengths::RandomLengths;
use super::{Dataset, FlagError, Properties, Setup, inputs, take_value};
use crate::protocol::{Input, Prompt};
use crate::record::{Lengths, Tokens};
use crate::workload::memory_budget::RequestMemory;
use crate::workload::synthetic::TextMaker;
use crate::workload::{DatasetError, Demand, Purpose, Ranges, Sample, Tokenizer, Words, Workload};

/// The flags of `random-rerank`, besides those of generated text.
#[derive(Clone, Default, Args, Serialize)]
#[command(next_help_heading = "Datasets random, random-mm and random-rerank")]
pub struct RerankFlags {
    /// The ranking model embeds each text alone, so each has the whole input length
    #[arg(long)]
    pub no_reranker: bool,
}

#[derive(Clone, Debug)]
pub struct RandomRerank {
    pub lengths: RandomLengths,
    /// How many documents one request holds.
    pub batch: usize,
    /// A reranker reads the query again with each document, and the input length is a pair's. An
    /// embedding model reads each text alone, and the query is one of the batch.
    pub is_reranker: bool,
}

impl Dataset for RandomRerank {
    fn names() -> &'static [&'static str] {
        &["random-rerank"]
    }

    fn new(setup: &mut Setup) -> Result<Self, FlagError> {
        Ok(Self {
            lengths: RandomLengths::uniform(setup)?,
            batch: take_value(&mut setup.flags.random.random_batch_size).into(),
            is_reranker: !take(&mut setup.flags.random_rerank.no_reranker),
        })
    }

    fn properties(&self) -> Properties {
        Properties { ignores_fresh_text: true, ..Properties::default() }
    }

    fn check_input(&self, input: Input) -> Result<(), DatasetError> {
        match input {
            Input::Ranking => Ok(()),
            Input::Audio => inputs::check_text(input),
            _ => inputs::refuse(
                "the query and documents of random-rerank",
                "Use --backend vllm-rerank",
            ),
        }
    }

    fn load(&self, demand: Demand<'_>) -> Result<Workload, DatasetError> {
        let RandomLengths { length: mean, prefix, range_ratio, spread, .. } = self.lengths;
        let Self { batch, is_reranker, .. } = *self;
        if prefix > Tokens::ZERO {
            inputs::refuse("a shared prefix", "Remove --random-prefix-len")?;
        }
        let words = Words::of(demand.tokenizer)?;
        let specials = match demand.tokenizer {
            Some(tokenizer) if is_reranker => Tokenizer::added_pair_specials(tokenizer),
            _ => words.added_specials,
        };
        let least = specials + Tokens(if is_reranker { 2 } else { 1 });
        if mean.input < least {
            let (flag, reason) = ("--random-input-len", "leaves a token for each text");
            return Err(DatasetError::TooShort { flag, least, reason });
        }
        let own = mean.input - specials;
        let query_mean = if is_reranker { Tokens(own.0 / 2) } else { own };
        let (document_mean, count) =
            if is_reranker { (own - query_mean, batch) } else { (own, (batch - 1).max(1)) };
        let [queries, documents] =
            [query_mean, document_mean].map(|m| spread.range(m, range_ratio.input, 1));
        let total = move |query: Tokens, all_documents: Tokens| {
            let (once, with_each) = if is_reranker {
                (Tokens::ZERO, query + specials)
            } else {
                (query + specials, specials)
            };
            let input = once + Tokens(with_each.0.saturating_mul(count as u64)) + all_documents;
            Lengths { input, output: mean.output }
        };
        let [least, most] =
            [(queries.start(), documents.start()), (queries.end(), documents.end())].map(
                |(query, each)| total(Tokens(*query), Tokens(each.saturating_mul(count as u64))),
            );
        RequestMemory::of(&words)
            .with(count + 1, Tokens(*documents.end()))
            .check("Lower --random-input-len or --random-batch-size")?;
        let mut rng = demand.seeds.rng(Purpose::Lengths);
        let mut text =
            TextMaker::new(words, demand.seeds.rng(Purpose::Text), Tokens(*documents.end()));
        let samples = std::iter::repeat_with(move || {
            let query = Tokens(rng.random_range(queries.clone()));
            let (mut texts, mut all_documents) = (vec![text.fresh(query)], Tokens::ZERO);
            for _ in 0..count {
                let document = Tokens(rng.random_range(documents.clone()));
                all_documents += document;
                texts.push(text.fresh(document));
            }
            Sample::new(Prompt::Batch(texts), total(query, all_documents))
        });
        Ok(Workload::endless(samples, Ranges { least, most }))
    }
}
