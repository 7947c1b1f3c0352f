//! The file that marks a sweep as unfinished. Only such a sweep is taken up again: after a whole one,
//! the server may have changed.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::points::Points;
use super::{Audience, StudyError};
use crate::formats::OutputError;
use crate::model::digest;
use crate::run::plan::Plan;
use crate::run::{self, Served};
use crate::sys::atomic_file;

/// The settings that change no point.
const INCIDENTAL: [&str; 3] = ["restart", "html", "disable-tqdm"];

pub struct Marker(PathBuf);

impl Marker {
    /// Resumes `points` if the same settings, files and release were interrupted on the same model.
    pub fn set(
        points: &mut Points<'_>,
        sample: &Plan,
        Served { name, model_id }: Served,
        restarts: bool,
        audience: &dyn Audience,
    ) -> Result<Self, StudyError> {
        let settings = points.given.iter().filter(|(name, _)| !INCIDENTAL.contains(&&***name));
        let settings: Vec<_> = settings.map(|(name, value)| (name, value.to_string())).collect();
        let files: Vec<_> = run::inputs(sample).iter().map(|path| content(path)).collect();
        let identity = digest((settings, files, name, &model_id, env!("CARGO_PKG_VERSION")));
        points.model_id = Some(model_id);

        let folder = points.folder().unwrap_or_default();
        let marker = Self(folder.join(format!("unfinished-{identity:016x}")));
        if let Some(stamp) = fs::read_to_string(&marker.0).ok().filter(|_| !restarts) {
            points.resume(stamp.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', ""));
            let stamp = &points.stamp;
            audience.handle_progress(&format_args!(
                "Resuming the sweep {stamp}; --restart begins anew."
            ));
        }
        let marked = fs::create_dir_all(folder).and_then(|()| {
            atomic_file::replace(&marker.0, |out| out.write_all(points.stamp.as_bytes()))
        });
        marked.map_err(|cause| marker.unwritable(cause))?;
        Ok(marker)
    }

    pub fn remove(self) -> Result<(), StudyError> {
        fs::remove_file(&self.0).map_err(|cause| self.unwritable(cause))
    }

    fn unwritable(&self, cause: io::Error) -> StudyError {
        OutputError::Unwritable { path: self.0.clone(), cause, flags: "--result-dir" }.into()
    }
}

/// Changes when a file does. A folder is left out, since the sweep may write into it.
fn content(path: &Path) -> Option<(u64, std::time::SystemTime)> {
    let file = path.metadata().ok().filter(fs::Metadata::is_file)?;
    Some((file.len(), file.modified().ok()?))
}
