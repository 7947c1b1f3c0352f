//! What is reported, and where.

use super::note::FlagNote;
use crate::metrics::settings::ReportSettings;
use crate::metrics::{GoodputLimits, Hardware, Metric, Selection};
use crate::protocol::Dialect;
use crate::record::ReplyKind;
use crate::record::values::List;
use crate::run::config::{Collection, Config, Output, Save};

/// FastDeploy's names for metrics that tokenwire has too.
const METRIC_ALIASES: [(&str, Metric); 4] = [
    ("s_ttft", Metric::ServerTtft),
    ("s_e2el", Metric::ServerE2el),
    ("res_ttft", Metric::FirstAnswer),
    ("decode", Metric::DecodeSpeed),
];

/// Returns the figures that a run reports if no flag chooses any.
pub fn default_selection(dialect: &Dialect) -> Selection {
    let metrics = match dialect.output {
        ReplyKind::Text | ReplyKind::TextAndAudio => {
            vec![Metric::Ttft, Metric::Tpot, Metric::Itl]
        }
        ReplyKind::Audio | ReplyKind::Numbers => vec![Metric::E2el],
    };
    Selection { metrics, percentiles: vec![99.0], ..Selection::default() }
}

/// Applies the flags that were given to `selection`, and leaves the rest of it alone.
pub fn select(settings: &ReportSettings, selection: &mut Selection, notes: &mut Vec<FlagNote>) {
    if let Some(names) = &settings.percentile_metrics {
        (selection.metrics, selection.aliases) = Default::default();
        for name in names.split(',').map(str::trim).filter(|name| !name.is_empty()) {
            let alias = METRIC_ALIASES.into_iter().find(|(alias, _)| *alias == name);
            selection.aliases.extend(alias.map(|(alias, metric)| (alias.to_owned(), metric)));
            match Metric::named(name).or(alias.map(|(_, metric)| metric)) {
                Some(metric) => selection.metrics.push(metric),
                None => notes.push(FlagNote::UnknownMetric { name: name.to_owned() }),
            }
        }
    }
    if let Some(List(percentiles)) = &settings.metric_percentiles {
        selection.percentiles.clone_from(percentiles);
    }
    selection.goodput = GoodputLimits::of(&settings.goodput).or(selection.goodput);
    selection.hardware = Hardware { gpus: settings.gpus, hour_price: settings.gpu_hour_price }
        .or(selection.hardware);
    let Hardware { gpus, hour_price } = selection.hardware;
    notes.extend((hour_price.is_some() && gpus.is_none()).then_some(FlagNote::PriceWithoutGpus));
    settings.assert.iter().for_each(|assertion| selection.include(assertion.figure));
    selection.assertions.clone_from(&settings.assert);
}

/// Returns the outputs of a run.
pub fn of_run(config: &Config, notes: &mut Vec<FlagNote>) -> Output {
    let (recording, detailed) = (&config.recording, config.report.save_detailed);
    let collection = recording.output_file.clone().map(|path| Collection { path, detailed });
    let mut output = of_report(&config.report, collection, notes);
    let named = |name: &str, value: &Option<String>| Some((name.to_owned(), value.clone()?));
    output.metadata.splice(..0, named("version", &recording.version));
    output.metadata.extend(named("tag", &config.related.tag));
    Output {
        records: recording.records.clone(),
        dry_run: recording.dry_run,
        progress: !recording.disable_tqdm,
        ..output
    }
}

/// Returns the outputs that need only records, which `tokenwire report` has too.
pub fn of_report(
    settings: &ReportSettings,
    collection: Option<Collection>,
    notes: &mut Vec<FlagNote>,
) -> Output {
    let save = (settings.save_result || settings.append_result).then(|| Save {
        folder: settings.result_dir.clone().unwrap_or_default(),
        file_name: settings.result_filename.clone(),
        detailed: settings.save_detailed,
        append: settings.append_result,
    });
    if save.is_none()
        && collection.is_none()
        && (settings.save_detailed
            || settings.result_filename.is_some()
            || settings.result_dir.is_some())
    {
        notes.push(FlagNote::NothingSaved);
    }
    Output {
        save,
        collection,
        html: settings.html.clone(),
        markdown: settings.markdown.clone(),
        verbose: settings.verbose,
        hdr_log: settings.hdr_log.clone(),
        assertions: settings.assert.clone(),
        label: settings.label.clone(),
        metadata: settings.metadata.clone(),
        fail_if_client_limited: settings.fail_if_client_limited,
        ..Output::default()
    }
}
