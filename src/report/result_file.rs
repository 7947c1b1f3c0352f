//! Where the result JSON goes.

use std::path::{Path, PathBuf};

use super::{OutputError, OutputFile, Report};
use crate::plan::{Pace, Save};

pub struct ResultFile<'a> {
    save: &'a Save,
    file: OutputFile,
}

impl<'a> ResultFile<'a> {
    pub fn reserve(save: &'a Save) -> Result<Self, OutputError> {
        let path = save.folder.join(save.file_name.as_deref().unwrap_or(Path::new("result.json")));
        Ok(Self { save, file: OutputFile::for_result(path, save.append)? })
    }

    pub fn write(mut self, report: &Report<'_>) -> Result<PathBuf, OutputError> {
        if self.save.file_name.is_none() {
            self.file.path.set_file_name(usual_name(report));
        }
        self.file.write(|out| report.write_json(out, self.save.detailed))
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
    format!("{label}-{pace}{concurrency}-{model}-{}.json", report.date)
        .replace(|c: char| c == '/' || c.is_control(), "_")
}
