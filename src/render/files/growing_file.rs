//! A file that is written while a run goes on. It is locked from its claim to its end, and keeps
//! its earlier content until the run begins.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use super::error::OutputError;
use super::output_file::{make_folder_of, rescue_file};
use super::overflowing_file::OverflowingFile;
use super::spool::Spool;
use crate::record::Nanos;
use crate::sys::atomic_file;
use crate::sys::background_task::BackgroundTask;

pub struct GrowingFile {
    path: PathBuf,
    flags: &'static str,
    out: BufWriter<Sink>,
    /// After the first error nothing more is written, so that the file has no hole.
    error: Option<io::Error>,
    unused: Unused,
}

enum Sink {
    File(OverflowingFile),
    Device(File),
    Pipe(Spool),
}

/// Removes a file that was made for a run that never began.
struct Unused(Option<PathBuf>);

impl GrowingFile {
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
        let (out, unused) =
            (BufWriter::with_capacity(64 << 10, sink), Unused(is_new.then(|| path.clone())));
        Ok(Self { path, flags, out, error: None, unused })
    }

    pub fn holds_earlier_run(&self) -> bool {
        matches!(self.out.get_ref(), Sink::File(file) if file.has_content())
    }

    pub fn begin(&mut self) {
        self.unused.0 = None;
        if let Sink::File(file) = self.out.get_ref() {
            self.error = file.clear().err();
        }
    }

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

    pub fn attempt(&mut self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) {
        if self.error.is_none() {
            self.error = write(&mut self.out).err();
        }
    }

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

/// Gives nothing if it is interrupted while it waits for a reader.
fn open_stream(path: &Path, interrupt: &AtomicBool) -> io::Result<Option<Sink>> {
    let name = path.to_owned();
    let opening = BackgroundTask::start("open", move || atomic_file::open_stream(&name))?;
    let Some(stream) = opening.wait(interrupt, Nanos::ZERO).transpose()? else { return Ok(None) };
    let kind = stream.metadata()?.file_type();
    let may_block = kind.is_fifo() || kind.is_socket() || stream.is_terminal();
    Ok(Some(match may_block.then(|| rescue_file(path)) {
        Some(Ok(store)) => Sink::Pipe(Spool::start(store, || Ok(stream))?),
        // Without a temporary folder, the reader sets the pace.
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

impl Drop for Unused {
    fn drop(&mut self) {
        // An empty file that stays does no harm.
        self.0.iter().for_each(|path| drop(fs::remove_file(path)));
    }
}
