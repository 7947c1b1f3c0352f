//! The file that marks a sweep as unfinished, so that it can be resumed. A sweep that has finished is
//! measured anew, since the server may have changed since then.
//!
//! The first line is the sweep's stamp. Each further line is a [`FinishedPoint`].

use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::StudyError;
use super::point_files::FileVersion;
use crate::analysis::judge::Evidence;
use crate::record::{Given, digest};
use crate::render::files::OutputError;
use crate::run::plan::Plan;
use crate::run::{self, Served};

/// Folders are followed this deep, which ends a loop of links.
const DEEPEST: u32 = 4;
/// These settings change no measurement, so a sweep resumes even if they differ.
const INCIDENTAL: [&str; 6] = ["api-key", "restart", "html", "markdown", "verbose", "disable-tqdm"];

pub struct ResumeFile {
    path: PathBuf,
    /// The lock on this file tells a sweep that is running from one that was interrupted.
    file: File,
    /// The stamp of the interrupted sweep that is resumed, if there is one.
    pub earlier_stamp: Option<String>,
    /// The points that the interrupted sweep had finished, by name.
    pub finished: HashMap<String, FinishedPoint>,
}

/// What must be known of a finished point besides its result.
#[derive(Serialize, Deserialize)]
pub struct FinishedPoint {
    pub name: String,
    pub evidence: Option<Evidence>,
    /// The point's record file and histogram log, as the point left them.
    pub files: Vec<FileVersion>,
}

impl ResumeFile {
    /// A hash that is equal only for the same settings, files, release and model. `listed` is the digest of
    /// what the servers say about that model.
    pub fn identity(given: &Given, sample: &Plan, served: &Served, listed: Option<u64>) -> u64 {
        let settings = given.iter().filter(|(name, _)| !INCIDENTAL.contains(&&***name));
        let settings: Vec<_> = settings.map(|(name, value)| (name, value.to_string())).collect();
        let files: Vec<_> =
            run::inputs(sample).iter().flat_map(|path| versions(path, DEEPEST)).collect();
        digest((settings, files, &served.name, &served.model_id, listed, env!("CARGO_PKG_VERSION")))
    }

    /// Opens the file of an interrupted sweep. If there is none, or on `restart`, begins one with `stamp`.
    pub fn set(
        folder: &Path,
        identity: u64,
        stamp: &str,
        restart: bool,
    ) -> Result<Self, StudyError> {
        let path = folder.join(format!("unfinished-{identity:016x}"));
        let open = || File::options().read(true).append(true).create(true).open(&path);
        let mut file =
            fs::create_dir_all(folder).and_then(|()| open()).map_err(unwritable(&path))?;
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            return Err(StudyError::Running(path));
        }
        let text = io::read_to_string(&file).ok().filter(|_| !restart).unwrap_or_default();
        let mut lines = text.lines();
        let earlier_stamp =
            lines.next().map(|it| it.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', ""));
        let finished = lines.filter_map(|line| serde_json::from_str::<FinishedPoint>(line).ok());
        let finished = finished.map(|point| (point.name.clone(), point)).collect();
        if earlier_stamp.is_none() {
            file.set_len(0).and_then(|()| write!(file, "{stamp}")).map_err(unwritable(&path))?;
        }
        Ok(Self { path, file, earlier_stamp, finished })
    }

    pub fn add(&mut self, point: &FinishedPoint) -> Result<(), StudyError> {
        // The line break comes first, so that a line that was cut short spoils no later one.
        let line = serde_json::to_string(point).map_err(io::Error::from);
        line.and_then(|line| write!(self.file, "\n{line}")).map_err(unwritable(&self.path))
    }

    pub fn remove(self) -> Result<(), StudyError> {
        fs::remove_file(&self.path).map_err(unwritable(&self.path))
    }
}

fn unwritable(path: &Path) -> impl Fn(io::Error) -> StudyError {
    |cause| OutputError::Unwritable { path: path.to_owned(), cause, flags: "--result-dir" }.into()
}

/// The size and modification time of a file, or of each file in a folder.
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
