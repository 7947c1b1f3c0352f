//! What is reported, and where.

use super::note::FlagNote;
use crate::metrics::{GoodputLimits, Hardware, Metric, Selection};
use crate::record::values::List;
use crate::run::config::{Collection, Config, Output, Reporting, Save};

/// FastDeploy's names for metrics that tokenwire has too.
const METRIC_ALIASES: [(&str, Metric); 4] = [
    ("s_ttft", Metric::ServerTtft),
    ("s_e2el", Metric::ServerE2el),
    ("res_ttft", Metric::FirstAnswer),
    ("decode", Metric::DecodeSpeed),
];

impl Config {
    pub fn output(&self, notes: &mut Vec<FlagNote>) -> Output {
        let (recording, detailed) = (&self.recording, self.report.save_detailed);
        let collection = recording.output_file.clone().map(|path| Collection { path, detailed });
        let mut output = self.report.output(collection, notes);
        let named = |name: &str, value: &Option<String>| Some((name.to_owned(), value.clone()?));
        output.metadata.splice(..0, named("version", &recording.version));
        output.metadata.extend(named("tag", &self.related.tag));
        Output {
            records: recording.records.clone(),
            dry_run: recording.dry_run,
            progress: !recording.disable_tqdm,
            ..output
        }
    }
}

impl Reporting {
    /// Changes in `selection` only what the flags name.
    pub fn select(&self, selection: &mut Selection, notes: &mut Vec<FlagNote>) {
        if let Some(names) = &self.percentile_metrics {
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
        if let Some(List(percentiles)) = &self.metric_percentiles {
            selection.percentiles.clone_from(percentiles);
        }
        selection.goodput = GoodputLimits::of(&self.goodput).or(selection.goodput);
        selection.hardware =
            Hardware { gpus: self.gpus, hour_price: self.gpu_hour_price }.or(selection.hardware);
        let Hardware { gpus, hour_price } = selection.hardware;
        notes
            .extend((hour_price.is_some() && gpus.is_none()).then_some(FlagNote::PriceWithoutGpus));
        self.assert.iter().for_each(|assertion| selection.include(assertion.figure));
        selection.assertions.clone_from(&self.assert);
    }

    pub fn output(&self, collection: Option<Collection>, notes: &mut Vec<FlagNote>) -> Output {
        let save = (self.save_result || self.append_result).then(|| Save {
            folder: self.result_dir.clone().unwrap_or_default(),
            file_name: self.result_filename.clone(),
            detailed: self.save_detailed,
            append: self.append_result,
        });
        if save.is_none()
            && collection.is_none()
            && (self.save_detailed || self.result_filename.is_some() || self.result_dir.is_some())
        {
            notes.push(FlagNote::NothingSaved);
        }
        Output {
            save,
            collection,
            html: self.html.clone(),
            markdown: self.markdown.clone(),
            verbose: self.verbose,
            hdr_log: self.hdr_log.clone(),
            assertions: self.assert.clone(),
            label: self.label.clone(),
            metadata: self.metadata.clone(),
            fail_if_client_limited: self.fail_if_client_limited,
            ..Output::default()
        }
    }
}
