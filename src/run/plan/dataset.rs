//! Chooses the dataset and the tokenizer.

use super::TokenizerChoice;
use super::error::PlanError;
use super::note::FlagNote;
use crate::run::config::Config;
use crate::workload::settings::SourceSettings;
use crate::workload::{ChosenDataset, DatasetKind, Flavor, Setup};

/// Builds the dataset, and adds a note that names the dataset flags that had no effect.
pub fn build(config: &Config, notes: &mut Vec<FlagNote>) -> Result<ChosenDataset, PlanError> {
    let (source, flags, flavor) = (&config.source, &config.dataset_flags, config.related.flavor);
    let (kind, skips_template) = (source.kind(), flags.common.skip_chat_template);
    let (uses, applies) = (flags.random.use_chat_template, flags.rows.apply_chat_template);
    let clashes = [
        (source.dataset.is_some() && source.dataset_path.is_some(), "dataset", "dataset-path"),
        (uses && skips_template, "use-chat-template", "skip-chat-template"),
        (applies && skips_template, "apply-chat-template", "skip-chat-template"),
    ];
    if let Some((_, one, other)) = clashes.into_iter().find(|(applies, ..)| *applies) {
        return Err(PlanError::Clash(one, other));
    }
    if source.dataset.is_some() {
        notes.push(FlagNote::DeprecatedDatasetFlag { dataset: kind.name });
    }
    let mut setup = Setup {
        name: kind.name,
        flags: flags.clone(),
        path: source.dataset_path.clone().or(source.dataset.clone()),
        tolerates_path: false,
        flavor,
        endpoint: config.server.dialect().endpoint,
        names_model: config.server.names_model(),
        max_concurrency: config.load.max_concurrency,
    };
    let dataset = kind.build(&mut setup)?;
    if kind == DatasetKind::random() && flavor == Some(Flavor::Sglang) {
        notes.push(FlagNote::OtherTextThanSglangs);
    }
    notes.extend(flags.hf.no_stream.then_some(FlagNote::NoStreamIsForDatasets));
    let mut unused = Vec::from_iter(setup.path.map(|_| "--dataset-path".to_owned()));
    unused.extend(config.given_in(&setup.flags).keys().map(|name| format!("--{name}")));
    if !unused.is_empty() {
        notes.push(FlagNote::DatasetFlagsUnused { dataset: kind.name, flags: unused });
    }
    Ok(dataset)
}

/// Returns the number of requests, if the dataset's own flags set it. A fault in those flags is
/// left for [`build`] to report.
pub fn fixed_count(config: &Config) -> Option<i64> {
    build(config, &mut Vec::new()).ok()?.properties.fixed_count
}

pub fn tokenizer(source: &SourceSettings, notes: &mut Vec<FlagNote>) -> TokenizerChoice {
    let mode =
        source.tokenizer_mode.clone().filter(|mode| !["auto", "hf", "slow"].contains(&&**mode));
    notes.extend(mode.map(|mode| FlagNote::TokenizerModeIgnored { mode }));
    match &source.tokenizer {
        _ if source.skip_tokenizer_init => TokenizerChoice::None,
        Some(name) => TokenizerChoice::Named(name.clone()),
        None => TokenizerChoice::OfModel,
    }
}
