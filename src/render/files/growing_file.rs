//! A file that is written while a run goes on. It is locked for as long as it is open, and keeps its
//! earlier content until the run begins.

use std::fs::{File, TryLockError};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use tempfile::TempPath;

use super::error::OutputError;
use super::output_file::{make_folder_of, rescue_file};
use super::overflowing_file::OverflowingFile;
use super::spool::Spool;
use crate::record::Nanos;
use crate::sys::atomic_file;
use crate::sys::background_task::BackgroundTask;

pub struct GrowingFile {
    path: PathBuf,
    /// The flags that chose the path, for error messages.
    flags: &'static str,
    out: BufWriter<Sink>,
    /// After the first error nothing more is written, so that the file has no hole.
    error: Option<io::Error>,
    /// Removes a newly created file if its run never begins.
    unused: Option<TempPath>,
}

enum Sink {
    File(OverflowingFile),
    Device(File),
    Pipe(Spool),
}

impl GrowingFile {
    /// Opens and locks the file, without changing its content. For a named pipe, this waits for a reader
    /// or for `interrupt`.
    pub fn open(
        path: &Path,
        flags: &'static str,
        interrupt: &AtomicBool,
    ) -> Result<Self, OutputError> {
        let (path, is_new) = (path.to_owned(), path.symlink_metadata().is_err());
        let unwritable = |cause| OutputError::Unwritable { path: path.clone(), cause, flags };
        let sink = if atomic_file::is_stream(&path) {
            open_stream(&path, interrupt).map_err(unwritable)?.ok_or(OutputError::Interrupted)?
        } else {
            let open = |()| File::options().write(true).create(true).truncate(false).open(&path);
            let file = make_folder_of(&path).and_then(open).map_err(unwritable)?;
            if matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
                return Err(OutputError::InUse { path, flags });
            }
            Sink::File(OverflowingFile::new(file, &path))
        };
        let unused = is_new.then(|| TempPath::try_from_path(&path).ok()).flatten();
        let out = BufWriter::with_capacity(64 << 10, sink);
        Ok(Self { path, flags, out, error: None, unused })
    }

    pub fn holds_earlier_run(&self) -> bool {
        matches!(self.out.get_ref(), Sink::File(file) if file.has_content())
    }

    /// Marks the start of the run, and empties the file.
    pub fn begin(&mut self) {
        self.unused.iter_mut().for_each(|file| file.disable_cleanup(true));
        if let Sink::File(file) = self.out.get_ref() {
            self.error = file.clear().err();
        }
    }

    /// Returns the path if the file lacks some of what was written to it.
    pub fn path_if_cut(&self) -> Option<PathBuf> {
        let has_overflowed =
            matches!(self.out.get_ref(), Sink::File(file) if file.has_overflowed());
        (has_overflowed || self.error.is_some()).then(|| self.path.clone())
    }

    pub fn can_rewind(&self) -> bool {
        matches!(self.out.get_ref(), Sink::File(_))
    }

    /// Makes the next write replace the last `bytes` of a regular file.
    pub fn rewind(&mut self, bytes: usize) {
        self.attempt(|out| out.flush());
        if let (Sink::File(file), None) = (self.out.get_mut(), &self.error) {
            self.error = file.rewind(bytes).err();
        }
    }

    /// Runs `write`, unless an earlier write has failed. [`Self::finish`] reports the first error.
    pub fn attempt(&mut self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) {
        if self.error.is_none() {
            self.error = write(&mut self.out).err();
        }
    }

    /// Flushes the file, waits for a pipe's reader, and reports anything that was lost.
    pub fn finish(mut self, interrupt: &AtomicBool) -> Result<(), OutputError> {
        self.attempt(|out| out.flush());
        let Self { path, flags, out, error, .. } = self;
        let drained = match out.into_parts().0 {
            Sink::Pipe(spool) => spool.finish(interrupt),
            Sink::File(file) => file.finish().map(Ok)?,
            Sink::Device(_) => Ok(()),
        };
        let (cause, store) = match (error, drained) {
            (None, Ok(())) => return Ok(()),
            (Some(cause), _) => (cause, None),
            (None, Err(failed)) => failed,
        };
        Err(match store.and_then(|store| store.keep().ok()) {
            Some(rescue) => OutputError::Undelivered { path, cause, rescue },
            None => OutputError::Unwritable { path, cause, flags },
        })
    }
}

/// Opens a pipe or a device. Returns `None` if it is interrupted while it waits for a reader.
fn open_stream(path: &Path, interrupt: &AtomicBool) -> io::Result<Option<Sink>> {
    let name = path.to_owned();
    let opening = BackgroundTask::start("open", move || atomic_file::open_stream(&name))?;
    let Some(stream) = opening.wait(interrupt, Nanos::ZERO).transpose()? else { return Ok(None) };
    let kind = stream.metadata()?.file_type();
    let may_block = kind.is_fifo() || kind.is_socket() || stream.is_terminal();
    Ok(Some(match may_block.then(|| rescue_file(path)) {
        Some(Ok(store)) => Sink::Pipe(Spool::start(store, || Ok(stream))?),
        // Without a temporary file to buffer in, a slow reader blocks the writer.
        Some(Err(_)) | None => Sink::Device(stream),
    }))
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::File(file) => file.write(bytes),
            Self::Device(file) => file.write(bytes),
            Self::Pipe(spool) => spool.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
