//! The files that follow a run: its result and its page.

use std::path::{Path, PathBuf};

use super::{Live, OutputError, OutputFile, Report};
use crate::model::Pace;
use crate::spec::{Collection, Output, Save};

pub struct Files<'a> {
    result: Option<(&'a Save, OutputFile)>,
    collection: Option<(&'a Collection, OutputFile)>,
    html: Option<OutputFile>,
}

impl<'a> Files<'a> {
    pub fn reserve(output: &'a Output) -> Result<Self, OutputError> {
        let result = output.save.as_ref().map(|save| {
            let path =
                save.folder.join(save.file_name.as_deref().unwrap_or(Path::new("result.json")));
            OutputFile::for_result(path, save.append).map(|file| (save, file))
        });
        let collection = output.collection.as_ref().map(|collection| {
            OutputFile::for_collection(collection.path.clone()).map(|file| (collection, file))
        });
        Ok(Self {
            result: result.transpose()?,
            collection: collection.transpose()?,
            html: OutputFile::for_html(output.html.as_ref())?,
        })
    }

    /// Tries every file, `live`'s too. Returns those that were written, the page last, and the first failure.
    pub fn write(
        self,
        report: &Report<'_>,
        live: Live,
    ) -> (Vec<(&'static str, PathBuf)>, Result<(), OutputError>) {
        let recorded = live.finish();
        let result = self.result.map(|(save, mut file)| {
            if save.file_name.is_none() {
                file.path.set_file_name(usual_name(report));
            }
            file.write(|out| report.write_json(out, save.detailed))
        });
        let line = self.collection.map(|(collection, file)| {
            file.write(|out| {
                report.write_json(out, collection.detailed)?;
                out.write_all(b"\n")
            })
        });
        let page = self.html.map(|file| file.write(|out| report.page().write(out)));
        let named = [("the result", &line), ("the result", &result), ("the page", &page)];
        let written = named
            .into_iter()
            .filter_map(|(what, file)| Some((what, file.as_ref()?.as_ref().ok()?.clone())))
            .collect();
        (written, result.transpose().and(line.transpose()).and(page.transpose()).and(recorded))
    }
}

fn usual_name(report: &Report<'_>) -> String {
    let facts = report.facts();
    let label = facts.label.as_ref().unwrap_or(&facts.backend);
    let pace = match facts.pace {
        Pace::Ramp(ramp) => format!("ramp-up-{}-{}qps-{}qps", ramp.name(), ramp.start, ramp.end),
        pace => format!("{:?}qps", pace.rate().map_or(f64::INFINITY, |rate| rate.0)),
    };
    let concurrency = facts.max_concurrency.map(|c| format!("-concurrency{c}")).unwrap_or_default();
    let model = facts.model_id.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
    let model = &model[..model.floor_char_boundary(128)];
    let rank = facts.shard.map(|shard| format!(".rank-{}", shard.rank)).unwrap_or_default();
    format!("{label}-{pace}{concurrency}-{model}-{}{rank}.json", report.date)
        .replace(|c: char| c == '/' || c.is_control(), "_")
}
