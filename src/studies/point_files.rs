//! The record files and histogram logs of a study's points, such as `r.point-1.jsonl`.
//!
//! Every study of one kind gives its points the same names. The files of an earlier study therefore
//! move to a folder of their own, so that they are neither replaced nor left among the new ones.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};

use crate::record::{Nanos, WallTime};
use crate::render::files::{OutputError, Paths};
use crate::render::vllm_date;
use crate::run::plan::{Output, with_label};
use crate::sys::atomic_file;

const FLAGS: &str = "--records and --hdr-log";

/// The paths that the user gave, into which each point puts its name.
pub struct PointFiles(Vec<PathBuf>);

/// A file's size and modification time, which tell it from a later file of the same name.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileVersion {
    bytes: u64,
    modified: Nanos,
}

impl FileVersion {
    pub fn of(path: &Path) -> Option<Self> {
        let data = path.metadata().ok().filter(fs::Metadata::is_file)?;
        let modified = data.modified().ok()?.duration_since(UNIX_EPOCH).ok()?.into();
        Some(Self { bytes: data.len(), modified })
    }
}

impl PointFiles {
    pub fn of(output: &Output) -> Self {
        Self::at([&output.recording.records, &output.report.hdr_log].into_iter().flatten())
    }

    pub fn at<'a>(given: impl Iterator<Item = &'a PathBuf>) -> Self {
        // A device such as /dev/null gets no point's name, and so is never moved aside.
        Self(given.filter(|path| with_label(path, "name") != **path).cloned().collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn of_point(&self, name: &str) -> impl Iterator<Item = PathBuf> {
        self.0.iter().map(move |path| with_label(path, name))
    }

    /// Refuses a point's file that is one of the study's other files, or that cannot be written.
    pub fn check(&self, name: &str, claimed: &Paths) -> Result<(), OutputError> {
        let mut paths = claimed.clone();
        self.of_point(name).try_for_each(|path| {
            paths.add_output(&path)?;
            if path.is_dir() {
                let cause = ErrorKind::IsADirectory.into();
                return Err(OutputError::Unwritable { path, cause, flags: FLAGS });
            }
            Ok(())
        })
    }

    /// The files that exist for points whose names begin with `stem`, each with its point's name.
    pub fn existing(&self, stem: &str) -> Vec<(String, PathBuf)> {
        let mut found = Vec::new();
        for given in &self.0 {
            let folder = given.parent().filter(|it| !it.as_os_str().is_empty());
            for entry in
                fs::read_dir(folder.unwrap_or(".".as_ref())).into_iter().flatten().flatten()
            {
                let path = given.with_file_name(entry.file_name());
                let file_name = entry.file_name().to_string_lossy().into_owned();
                let mut names = file_name.split('.').filter(|part| is_point_name(part, stem));
                let name = names.find(|name| with_label(given, name) == path && path.is_file());
                found.extend(name.map(|name| (name.to_owned(), path.clone())));
            }
        }
        found
    }
}

/// The owner and mode of each file that was moved aside, which the next file of its name inherits.
#[derive(Default)]
pub struct EarlierAccess(HashMap<PathBuf, Metadata>);

/// Empty files that a point is about to write. Dropping this removes any that are still empty.
pub struct Placeholders(Vec<PathBuf>);

impl EarlierAccess {
    pub fn remember(&mut self, files: &[PathBuf]) {
        self.0.extend(files.iter().filter_map(|path| Some((path.clone(), path.metadata().ok()?))));
    }

    /// Creates each of `files` with the owner and mode of the earlier file of its name.
    /// If a file cannot be made here, the point tries again and reports the cause.
    pub fn hand_on(&self, files: &[PathBuf]) -> Placeholders {
        let is_made = |path: &&PathBuf| {
            self.0.get(*path).is_some_and(|earlier| atomic_file::create_like(path, earlier).is_ok())
        };
        Placeholders(files.iter().filter(is_made).cloned().collect())
    }
}

impl Drop for Placeholders {
    fn drop(&mut self) {
        let unused = self.0.iter().filter(|path| path.metadata().is_ok_and(|it| it.len() == 0));
        // An empty file that stays does no harm.
        unused.for_each(|path| drop(fs::remove_file(path)));
    }
}

/// Whether `name` is like `point-3` or `point-3-repeat-2`, for the stem `point`.
fn is_point_name(name: &str, stem: &str) -> bool {
    let numbers = name.strip_prefix(stem).and_then(|rest| rest.strip_prefix('-'));
    numbers.is_some_and(|it| it.split("-repeat-").all(|number| number.parse::<u64>().is_ok()))
}

/// Moves the files into a new folder beside them, named after the latest file's date. Returns the new folders.
pub fn move_aside(files: &[PathBuf]) -> Result<Vec<PathBuf>, OutputError> {
    if let Some(path) = files.iter().find(|path| atomic_file::is_locked(path)) {
        return Err(OutputError::InUse { path: path.clone(), flags: FLAGS });
    }
    let latest = files.iter().filter_map(|path| Some(FileVersion::of(path)?.modified)).max();
    let name = format!("earlier-{}", vllm_date(WallTime(latest.unwrap_or_default())));
    let mut folders = Vec::<PathBuf>::new();
    for path in files {
        let unwritable =
            |cause| OutputError::Unwritable { path: path.clone(), cause, flags: FLAGS };
        let folder = match folders.iter().find(|folder| folder.parent() == path.parent()) {
            Some(folder) => folder.clone(),
            None => {
                let new = new_folder(path, &name).map_err(unwritable)?;
                folders.push(new.clone());
                new
            }
        };
        fs::rename(path, folder.join(path.file_name().unwrap_or_default())).map_err(unwritable)?;
    }
    Ok(folders)
}

fn new_folder(beside: &Path, name: &str) -> io::Result<PathBuf> {
    let (mut folder, mut nth) = (beside.with_file_name(name), 1);
    loop {
        match fs::create_dir(&folder) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => nth += 1,
            made => return made.map(|()| folder),
        }
        folder = beside.with_file_name(format!("{name}-{nth}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_files_of_earlier_points_move_and_none_is_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name: &str| folder.path().join(name);
        let files = PointFiles(vec![at("r.jsonl"), at("log")]);
        let earlier = ["r.point-1.jsonl", "r.point-12-repeat-2.jsonl", "log.point-1"];
        let others = ["r.jsonl", "r.trial-1.jsonl", "r.point-x.jsonl", "s.point-1.jsonl"];
        others.iter().for_each(|name| fs::write(at(name), "").unwrap());
        let folders = ["first", "second"].map(|text| {
            earlier.iter().for_each(|name| fs::write(at(name), text).unwrap());
            let found = Vec::from_iter(files.existing("point").into_iter().map(|(_, path)| path));
            (move_aside(&found).unwrap().remove(0), text)
        });
        for (folder, text) in folders {
            assert_eq!(
                earlier.map(|name| fs::read_to_string(folder.join(name)).unwrap()),
                [text; 3]
            );
        }
        assert!(others.iter().all(|name| at(name).exists()) && files.existing("point").is_empty());
    }
}
