//! A file that is written whole after a run. Its path is checked before the run, so that no run is wasted.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tempfile::NamedTempFile;

use super::error::OutputError;
use super::spool::Spool;
use crate::record::WallTime;
use crate::render::text::vllm_date;
use crate::sys::atomic_file::{self, StagedFile};

/// What becomes of a file that already has the name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Earlier {
    Replaced,
    AppendedTo,
    /// The existing file is renamed, with the date of its last change in its name.
    MovedAside,
    /// The existing file stays, and the new file gets a number in its name.
    Kept,
}

/// Where a file was written.
#[derive(Clone, Debug)]
pub struct Written {
    pub path: PathBuf,
    /// The new path of the file that had this name before, if that was renamed.
    pub moved_aside: Option<PathBuf>,
}

/// A path that has been checked for writing. Get one from [`Paths`](super::Paths).
pub struct OutputFile {
    pub path: PathBuf,
    pub earlier: Earlier,
    flags: &'static str,
    interrupt: Arc<AtomicBool>,
}

impl OutputFile {
    /// Creates the folder, and checks that the file can be written and that no other run is writing it.
    pub fn reserve(
        path: PathBuf,
        flags: &'static str,
        earlier: Earlier,
        interrupt: &Arc<AtomicBool>,
    ) -> Result<Self, OutputError> {
        let checked = make_folder_of(&path).and_then(|()| match earlier {
            Earlier::AppendedTo if path.is_file() => {
                File::options().append(true).open(&path).map(drop)
            }
            _ => atomic_file::check(&path),
        });
        match checked {
            Ok(()) if !atomic_file::is_stream(&path) && atomic_file::is_locked(&path) => {
                Err(OutputError::InUse { path, flags })
            }
            Ok(()) => Ok(Self { path, earlier, flags, interrupt: Arc::clone(interrupt) }),
            Err(cause) => Err(OutputError::Unwritable { path, cause, flags }),
        }
    }

    /// Whether the path is a pipe or a device, so that writing may have to wait for a reader.
    pub fn is_stream(&self) -> bool {
        atomic_file::is_stream(&self.path)
    }

    /// Writes the file. If that fails, `content` is written to a rescue file, which the error names.
    pub fn write(
        self,
        content: impl Fn(&mut dyn Write) -> io::Result<()>,
    ) -> Result<Written, OutputError> {
        let cause = match self.write_to_path(&content) {
            Ok(written) => return Ok(written),
            Err(cause) => cause,
        };
        let Self { path, flags, .. } = self;
        let rescued = rescue_file(&path).and_then(|file| {
            atomic_file::write_buffered(file.as_file(), content)?;
            Ok(file.keep()?.1)
        });
        Err(match rescued {
            Ok(rescue) => OutputError::Rescued { path, cause, rescue },
            Err(_) => OutputError::Unwritable { path, cause, flags },
        })
    }

    fn write_to_path(
        &self,
        content: impl Fn(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<Written> {
        let (mut path, mut moved_aside) = (self.path.clone(), None);
        match self.earlier {
            _ if self.is_stream() => self.write_to_stream(content)?,
            Earlier::AppendedTo => atomic_file::append(&path, content)?,
            Earlier::Replaced if atomic_file::is_locked(&path) => {
                return Err(io::Error::other("another process is writing it"));
            }
            Earlier::Replaced => atomic_file::replace(&path, content)?,
            Earlier::Kept => {
                let (mut staged, mut nth) = (StagedFile::beside(&path, content)?, 1);
                while let Some(refused) = staged.persist_if_absent(&path)? {
                    (staged, nth) = (refused, nth + 1);
                    path = with_suffix(&self.path, &format!("-{nth}"));
                }
            }
            Earlier::MovedAside => {
                let place =
                    if path.is_symlink() { atomic_file::resolved(&path) } else { path.clone() };
                let mut staged = StagedFile::beside(&place, content)?;
                while let Some(refused) = staged.persist_if_absent(&place)? {
                    (staged, moved_aside) = (refused, move_aside(&place)?.or(moved_aside));
                }
            }
        }
        Ok(Written { path, moved_aside })
    }

    /// Writes to a pipe or a device through a [`Spool`], so that a reader that stalls cannot block for ever.
    fn write_to_stream(
        &self,
        content: impl Fn(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let path = self.path.clone();
        let Ok(store) = rescue_file(&path) else { return atomic_file::replace(&path, content) };
        let mut spool =
            io::BufWriter::new(Spool::start(store, move || atomic_file::open_stream(&path))?);
        content(&mut spool)?;
        spool.into_inner()?.finish(&self.interrupt).map_err(|(cause, _)| cause)
    }
}

pub fn make_folder_of(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

/// Creates a file in the temporary folder for content that was meant for `path`.
pub fn rescue_file(path: &Path) -> io::Result<NamedTempFile> {
    let ending = format!(".{}", path.extension().unwrap_or("txt".as_ref()).display());
    tempfile::Builder::new().prefix("tokenwire-").suffix(&ending).tempfile()
}

/// Renames a file to a free name with its date in it, and returns the new path. Returns `None` if another
/// process has just moved the file.
fn move_aside(path: &Path) -> io::Result<Option<PathBuf>> {
    let modified = path.metadata().and_then(|data| data.modified()).ok();
    let since_epoch = modified.and_then(|at| at.duration_since(std::time::UNIX_EPOCH).ok());
    let modified = since_epoch.map(|since_epoch| WallTime(since_epoch.into()));
    let date = vllm_date(modified.unwrap_or_else(crate::sys::wall_time));
    let (mut aside, mut nth) = (with_suffix(path, &format!("-{date}")), 1);
    while !atomic_file::create_if_absent(&aside)? {
        nth += 1;
        aside = with_suffix(path, &format!("-{date}-{nth}"));
    }
    match fs::rename(path, &aside).inspect_err(|_| drop(fs::remove_file(&aside))) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        moved => moved.map(|()| Some(aside)),
    }
}

/// Inserts `suffix` before the extension, so that `r.json` and `-2` give `r-2.json`.
fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut stem = path.file_stem().unwrap_or_default().to_owned();
    stem.push(suffix);
    path.with_file_name(stem).with_added_extension(path.extension().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writers_of_one_name_lose_nothing() {
        for earlier in [Earlier::Kept, Earlier::MovedAside, Earlier::AppendedTo] {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("r.1.json");
            let files =
                (0..8).map(|_| OutputFile::reserve(path.clone(), "", earlier, &Arc::default()));
            let files: Vec<_> = files.map(Result::unwrap).collect();
            let (sender, outcomes) = crossbeam_channel::unbounded();
            for (nth, file) in files.into_iter().enumerate() {
                let sender = sender.clone();
                std::thread::spawn(move || {
                    drop(sender.send(file.write(|out| write!(out, "{nth}"))))
                });
            }
            for _ in 0..8 {
                let outcome = outcomes.recv_timeout(std::time::Duration::from_secs(60));
                outcome.expect("a writer did not end").unwrap();
            }
            let paths = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
            let texts: Vec<_> = paths.map(|path| fs::read_to_string(path).unwrap()).collect();
            let mut lines: Vec<_> = texts.iter().flat_map(|text| text.lines()).collect();
            lines.sort_unstable();
            assert_eq!(lines.join(" "), "0 1 2 3 4 5 6 7", "{earlier:?}");
        }
    }
}
