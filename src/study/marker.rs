//! The file that marks a sweep as unfinished. Only such a sweep is taken up again: after a whole one,
//! the server may have changed.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::points::Points;
use super::{Audience, StudyError};
use crate::formats::OutputError;
use crate::model::digest;
use crate::run::plan::Plan;
use crate::run::{self, Served};
use crate::spec::RunSpec;

/// Folders are followed this deep, which ends a loop of links.
const DEEPEST: u32 = 4;
/// The settings that change no point.
const INCIDENTAL: [&str; 6] = ["api-key", "restart", "html", "markdown", "verbose", "disable-tqdm"];

pub struct Marker {
    path: PathBuf,
    /// Tells a sweep that is running from one that was interrupted.
    _locked: File,
}

impl Marker {
    /// Resumes `points` if the same settings, files and release were interrupted on the same model.
    pub fn set(
        points: &mut Points<'_>,
        spec: &RunSpec,
        sample: &Plan,
        Served { name, model_id }: Served,
        audience: &dyn Audience,
    ) -> Result<Self, StudyError> {
        let given = spec.given();
        let settings = given.iter().filter(|(name, _)| !INCIDENTAL.contains(&&***name));
        let settings: Vec<_> = settings.map(|(name, value)| (name, value.to_string())).collect();
        let files: Vec<_> =
            run::inputs(sample).iter().flat_map(|path| versions(path, DEEPEST)).collect();
        let identity = digest((settings, files, name, &model_id, env!("CARGO_PKG_VERSION")));
        points.model_id = Some(model_id);

        let folder = points.folder().unwrap_or_default();
        let path = folder.join(format!("unfinished-{identity:016x}"));
        let open = || File::options().read(true).append(true).create(true).open(&path);
        let file = fs::create_dir_all(folder).and_then(|()| open()).map_err(unwritable(&path))?;
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            return Err(StudyError::Running(path));
        }
        let stamp = io::read_to_string(&file).unwrap_or_default();
        if !stamp.is_empty() && !spec.study.sweep.restart {
            points.resume(stamp.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', ""));
            let stamp = &points.stamp;
            audience.handle_progress(&format_args!(
                "Resuming the sweep {stamp}; --restart begins anew."
            ));
        }
        let written = file.set_len(0).and_then(|()| file.write_all_at(points.stamp.as_bytes(), 0));
        written.map_err(unwritable(&path))?;
        Ok(Self { path, _locked: file })
    }

    pub fn remove(self) -> Result<(), StudyError> {
        fs::remove_file(&self.path).map_err(unwritable(&self.path))
    }
}

fn unwritable(path: &Path) -> impl Fn(io::Error) -> StudyError {
    |cause| OutputError::Unwritable { path: path.to_owned(), cause, flags: "--result-dir" }.into()
}

/// Changes when the file does, or one in the folder.
fn versions(path: &Path, depth: u32) -> Vec<(u64, Option<SystemTime>)> {
    let Ok(entries) = fs::read_dir(path) else {
        let file = path.metadata().ok().filter(fs::Metadata::is_file);
        return Vec::from_iter(file.map(|file| (file.len(), file.modified().ok())));
    };
    let inner = entries.flatten().filter(|_| depth > 0);
    let mut all: Vec<_> = inner.flat_map(|entry| versions(&entry.path(), depth - 1)).collect();
    all.sort();
    all
}
