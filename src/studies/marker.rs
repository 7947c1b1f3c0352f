//! The file that marks a sweep as unfinished. Only such a sweep is taken up again: after a whole one,
//! the server may have changed.
//!
//! Its first line is the sweep's stamp. Each further line has what a finished point's result lacks.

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
/// The settings that change no point.
const INCIDENTAL: [&str; 6] = ["api-key", "restart", "html", "markdown", "verbose", "disable-tqdm"];

pub struct Marker {
    path: PathBuf,
    /// Its lock tells a sweep that is running from one that was interrupted.
    file: File,
    /// The stamp of the interrupted sweep that is taken up, if there is one.
    pub earlier_stamp: Option<String>,
    /// That sweep's points, by name.
    pub finished: HashMap<String, FinishedPoint>,
}

#[derive(Serialize, Deserialize)]
pub struct FinishedPoint {
    pub name: String,
    pub evidence: Option<Evidence>,
    /// Its records and its histogram log, as it left them.
    pub files: Vec<FileVersion>,
}

impl Marker {
    /// Is the same only for the same settings, files, release and model. `listed` is the digest of
    /// what the servers say about that model.
    pub fn identity(given: &Given, sample: &Plan, served: &Served, listed: Option<u64>) -> u64 {
        let settings = given.iter().filter(|(name, _)| !INCIDENTAL.contains(&&***name));
        let settings: Vec<_> = settings.map(|(name, value)| (name, value.to_string())).collect();
        let files: Vec<_> =
            run::inputs(sample).iter().flat_map(|path| versions(path, DEEPEST)).collect();
        digest((settings, files, &served.name, &served.model_id, listed, env!("CARGO_PKG_VERSION")))
    }

    /// Takes up the marker of an interrupted sweep, or on `restart` or without one, writes `stamp`.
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
