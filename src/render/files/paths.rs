//! Keeps a command's outputs from overwriting its inputs or each other. Files are compared by resolved path
//! and by inode, so a link or another spelling of a path hides no clash.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::error::{OutputError, RESULT_FLAGS};
use super::output_file::{Earlier, OutputFile};
use crate::sys::atomic_file::{is_descriptor, resolved};

/// All paths that one command reads and writes.
#[derive(Clone, Default)]
pub struct Paths {
    inputs: Vec<PathBuf>,
    outputs: Vec<PathBuf>,
    /// The flag that Ctrl-C sets. It ends a wait for a pipe's reader.
    pub interrupt: Arc<AtomicBool>,
}

impl Paths {
    pub fn new(interrupt: &Arc<AtomicBool>) -> Self {
        Self { interrupt: Arc::clone(interrupt), ..Self::default() }
    }

    /// Adds the paths that the command reads. Call this before any claim. A folder stands for all its files.
    #[must_use]
    pub fn reading(mut self, inputs: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        self.inputs.extend(inputs.into_iter().map(Into::into));
        self
    }

    /// Adds an output, or fails if it clashes with an input or another output. No file is changed.
    pub fn add_output(&mut self, path: &Path) -> Result<(), OutputError> {
        let is_device = path.metadata().is_ok_and(|data| data.file_type().is_char_device());
        if is_device || (is_descriptor(path) && !path.is_file()) {
            return Ok(());
        }
        let (place, inode) = (resolved(path), inode(path));
        let is_read = |input: &&PathBuf| {
            resolved(input) == place
                || inode.is_some_and(|inode| path.is_file() && holds(input, inode))
        };
        // One name cannot be both a file and another's folder.
        let is_written = |other: &&PathBuf| {
            let there = resolved(other);
            let overlaps =
                !path.is_dir() && (there.starts_with(&place) || place.starts_with(there));
            !(is_descriptor(path) && is_descriptor(other))
                && (overlaps || (inode.is_some() && inode == self::inode(other)))
        };
        if let Some(other) =
            self.inputs.iter().find(is_read).or(self.outputs.iter().find(is_written))
        {
            return Err(OutputError::Clash { path: path.to_owned(), other: other.clone() });
        }
        self.outputs.push(path.to_owned());
        Ok(())
    }

    /// Claims a file that will be written whole later. `flags` names the flags that chose the path.
    pub fn claim(
        &mut self,
        path: PathBuf,
        flags: &'static str,
        earlier: Earlier,
    ) -> Result<OutputFile, OutputError> {
        self.add_output(&path)?;
        OutputFile::reserve(path, flags, earlier, &self.interrupt)
    }

    /// Claims the file that `flag` names, if the flag was given. An existing file will be replaced.
    pub fn claim_given(
        &mut self,
        path: Option<&PathBuf>,
        flag: &'static str,
    ) -> Result<Option<OutputFile>, OutputError> {
        path.map(|path| self.claim(path.clone(), flag, Earlier::Replaced)).transpose()
    }

    /// Claims a file whose path comes from `--result-dir` and `--result-filename`.
    pub fn claim_result(
        &mut self,
        path: PathBuf,
        earlier: Earlier,
    ) -> Result<OutputFile, OutputError> {
        self.claim(path, RESULT_FLAGS, earlier)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Inode {
    device: u64,
    number: u64,
}

fn inode(path: &Path) -> Option<Inode> {
    path.metadata().ok().map(|data| Inode { device: data.dev(), number: data.ino() })
}

/// Whether `input` is `file`, or a folder from which `file` can be reached.
fn holds(input: &Path, file: Inode) -> bool {
    let (mut pending, mut entered) = (vec![input.to_owned()], HashSet::new());
    while let Some(path) = pending.pop() {
        match inode(&path) {
            Some(inode) if inode == file => return true,
            Some(inode) if path.is_dir() && entered.insert(inode) => {
                let entries = fs::read_dir(path).into_iter().flatten().flatten();
                pending.extend(entries.map(|entry| entry.path()));
            }
            _ => {}
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_file_is_known_under_every_name() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name: &str| folder.path().join(name);
        fs::create_dir_all(at("set/deep")).unwrap();
        for name in ["rows", "set/deep/part", "blob", "unrelated"] {
            fs::write(at(name), "x").unwrap();
        }
        fs::hard_link(at("rows"), at("hard")).unwrap();
        fs::hard_link(at("set/deep/part"), at("hard-part")).unwrap();
        for (target, name) in [
            ("../blob", "set/linked"),
            (".", "set/circle"),
            ("out", "latest"),
            ("out/r.json", "dangling"),
            ("self", "self"),
        ] {
            symlink(target, at(name)).unwrap();
        }
        let mut paths = Paths::default().reading([at("rows"), at("set"), at("missing")]);
        paths.add_output(&at("out/r.json")).unwrap();
        let clashes = |name| paths.clone().add_output(&at(name)).is_err();
        for name in "rows hard set/deep/part hard-part blob missing latest/r.json dangling \
            new/../out/./r.json out out/r.json/below"
            .split(' ')
        {
            assert!(clashes(name), "{name}");
        }
        for name in ["unrelated", "set/new", "latest/other.json", "self"] {
            assert!(!clashes(name), "{name}");
        }
        assert!((0..2).all(|_| paths.add_output(Path::new("/dev/null")).is_ok()));
    }
}
