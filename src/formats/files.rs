//! A file that is written once the measuring is over. It is checked before, so that no run is wasted.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::OutputError;
use crate::sys::atomic_file;

pub struct OutputFile {
    pub path: PathBuf,
    flags: &'static str,
    appends: bool,
}

impl OutputFile {
    /// `flags` are those that chose the path.
    pub fn reserve(path: PathBuf, flags: &'static str) -> Result<Self, OutputError> {
        Self { path, flags, appends: false }.checked()
    }

    pub fn for_result(path: PathBuf, appends: bool) -> Result<Self, OutputError> {
        Self { path, flags: "--result-dir and --result-filename", appends }.checked()
    }

    pub fn for_collection(path: PathBuf) -> Result<Self, OutputError> {
        Self { path, flags: "--output-file", appends: true }.checked()
    }

    pub fn for_html(path: Option<&PathBuf>) -> Result<Option<Self>, OutputError> {
        path.map(|path| Self::reserve(path.clone(), "--html")).transpose()
    }

    fn checked(self) -> Result<Self, OutputError> {
        let Self { path, flags, appends } = self;
        let checked =
            path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| match appends {
                true if path.is_file() => File::options().append(true).open(&path).map(drop),
                _ => atomic_file::check(&path),
            });
        match checked {
            Ok(()) => Ok(Self { path, flags, appends }),
            Err(cause) => Err(OutputError::Unwritable { path, cause, flags }),
        }
    }

    /// Writes the file, or failing that a copy in the temporary folder.
    pub fn write(
        self,
        content: impl Fn(&mut dyn Write) -> io::Result<()>,
    ) -> Result<PathBuf, OutputError> {
        let Self { path, flags, appends } = self;
        let written =
            if appends { append(&path, &content) } else { atomic_file::replace(&path, &content) };
        let Err(cause) = written else { return Ok(path) };
        let ending = format!(".{}", path.extension().unwrap_or("txt".as_ref()).display());
        let rescued =
            tempfile::Builder::new().prefix("tokenwire-").suffix(&ending).tempfile().and_then(
                |file| {
                    atomic_file::write_buffered(file.as_file(), content)?;
                    Ok(file.keep()?.1)
                },
            );
        Err(match rescued {
            Ok(rescue) => OutputError::Rescued { path, cause, rescue },
            Err(_) => OutputError::Unwritable { path, cause, flags },
        })
    }
}

/// A line that cannot be added whole is taken out again, so that the earlier ones stay readable.
fn append(path: &Path, line: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let file = File::options().create(true).append(true).open(path)?;
    let length = file.metadata()?.len();
    let separator = if length == 0 || ends_a_line(path, length - 1) { "" } else { "\n" };
    let written = atomic_file::write_buffered(&file, |out| {
        out.write_all(separator.as_bytes()).and_then(|()| line(out))
    });
    written.inspect_err(|_| drop(file.set_len(length)))
}

fn ends_a_line(path: &Path, offset: u64) -> bool {
    let mut byte = [0];
    File::open(path).and_then(|file| file.read_exact_at(&mut byte, offset)).is_ok()
        && byte == *b"\n"
}
