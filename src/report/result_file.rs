//! Where the result JSON goes.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::{OutputError, Report};
use crate::atomic_file;
use crate::plan::{Pace, Save};

const FLAGS: &str = "--result-dir and --result-filename";

pub struct ResultFile<'a>(&'a Save);

impl<'a> ResultFile<'a> {
    /// Makes the folder and checks that it can be written, so that no run is wasted.
    pub fn reserve(save: &'a Save) -> Result<Self, OutputError> {
        let path = save.folder.join(save.file_name.as_deref().unwrap_or(Path::new("result.json")));
        let checked =
            path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| match save.append {
                true if path.is_file() => File::options().append(true).open(&path).map(drop),
                _ => atomic_file::check(&path),
            });
        checked.map(|()| Self(save)).map_err(|cause| OutputError::Unwritable {
            path,
            cause,
            flags: FLAGS,
        })
    }

    /// Writes the result, or failing that a copy in the temporary folder.
    pub fn write(&self, report: &Report<'_>) -> Result<PathBuf, OutputError> {
        let save = self.0;
        let path =
            save.folder.join(save.file_name.clone().unwrap_or_else(|| usual_name(report).into()));
        let json = |out: &mut dyn io::Write| report.write_json(out, save.detailed);
        let written =
            if save.append { append(&path, json) } else { atomic_file::replace(&path, json) };
        let Err(cause) = written else { return Ok(path) };
        let rescued =
            tempfile::Builder::new().prefix("tokenwire-").suffix(".json").tempfile().and_then(
                |file| {
                    atomic_file::write_buffered(file.as_file(), json)?;
                    Ok(file.keep()?.1)
                },
            );
        Err(match rescued {
            Ok(rescue) => OutputError::Rescued { path, cause, rescue },
            Err(_) => OutputError::Unwritable { path, cause, flags: FLAGS },
        })
    }
}

fn append(path: &Path, json: impl FnOnce(&mut dyn io::Write) -> io::Result<()>) -> io::Result<()> {
    let file = File::options().create(true).append(true).open(path)?;
    let separator = if file.metadata()?.len() > 0 { "\n" } else { "" };
    atomic_file::write_buffered(&file, |out| {
        out.write_all(separator.as_bytes()).and_then(|()| json(out))
    })
}

fn usual_name(report: &Report<'_>) -> String {
    let (plan, model_id) = (report.plan, &report.outcome.facts.model_id);
    let label = plan.output.label.as_ref().unwrap_or(&plan.backend);
    let pace = match plan.load.pace {
        Pace::Ramp(ramp) => format!("ramp-up-{}-{}qps-{}qps", ramp.name(), ramp.start, ramp.end),
        pace => format!("{:?}qps", pace.rate().map_or(f64::INFINITY, |rate| rate.0)),
    };
    let concurrency =
        plan.load.max_concurrency.map(|c| format!("-concurrency{c}")).unwrap_or_default();
    let model = model_id.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
    let model = &model[..model.floor_char_boundary(128)];
    format!("{label}-{pace}{concurrency}-{model}-{}.json", report.date)
        .replace(|c: char| c == '/' || c.is_control(), "_")
}
