//! What is reported, and where.

use std::path::{Path, PathBuf};

use super::note::FlagNote;
use crate::metrics::settings::ReportSettings;
use crate::metrics::{GoodputLimits, Hardware, Metric, Selection};
use crate::protocol::Dialect;
use crate::record::ReplyKind;
use crate::record::values::List;
use crate::run::config::{Config, RecordingSettings};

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

/// The files that a run writes, what it shows, and what decides its exit status.
#[derive(Clone)]
pub struct Output {
    pub report: ReportSettings,
    pub recording: RecordingSettings,
    /// The run's name in a study.
    pub point: Option<String>,
}

impl Output {
    pub fn new(config: &Config, notes: &mut Vec<FlagNote>) -> Self {
        let (mut report, recording) = (config.report.clone(), config.recording.clone());
        let named = |name: &str, value: &Option<String>| Some((name.to_owned(), value.clone()?));
        report.metadata.splice(..0, named("version", &recording.version));
        report.metadata.extend(named("tag", &config.related.tag));
        let output = Self { report, recording, point: None };
        if output.report.describes_result_file() && !output.writes_json() {
            notes.push(FlagNote::NothingSaved);
        }
        output
    }

    /// Whether any result file is to hold each request's own figures and text.
    pub fn keeps_details(&self) -> bool {
        self.report.save_detailed && self.writes_json()
    }

    fn writes_json(&self) -> bool {
        self.report.saves_result() || self.recording.output_file.is_some()
    }
}

/// Puts `label` before the extension, as in `records.rank-0.jsonl`. A device such as `/dev/stdout`
/// keeps its name.
pub fn with_label(path: &Path, label: &str) -> PathBuf {
    if path.starts_with("/dev") && !path.starts_with("/dev/shm") {
        return path.to_owned();
    }
    path.with_extension(label).with_added_extension(path.extension().unwrap_or_default())
}
