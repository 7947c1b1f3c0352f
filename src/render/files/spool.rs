//! A buffer on disk between a writer and a pipe. What the pipe's reader has not taken yet waits in a
//! temporary file, so the writer never blocks and its memory does not grow.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use tempfile::{NamedTempFile, TempPath};

use crate::record::Nanos;
use crate::sys;
use crate::sys::background_task::{BackgroundTask, interrupted_for};

/// A reader that takes nothing for this long is given up.
const STALL_TIMEOUT: Nanos = Nanos::from_secs(60);
/// After an interrupt, the reader gets this long to take its next piece.
const INTERRUPTED_STALL_TIMEOUT: Nanos = Nanos::from_secs(1);
/// After an interrupt, the reader gets this long to take everything.
const INTERRUPTED_TIMEOUT: Nanos = Nanos::from_secs(5);
/// The size of each write to the pipe. A pipe takes this much at once, so even a slow reader shows progress.
const PIECE_BYTES: usize = 4096;
/// A temporary file that has grown beyond this size is emptied when the reader has caught up.
const TRUNCATE_BYTES: u64 = 16 << 20;

pub struct Spool {
    shared: Arc<Shared>,
    /// The path of the temporary file, which is deleted when this is dropped.
    name: Option<TempPath>,
    /// The thread that copies from the temporary file to the pipe.
    copier: BackgroundTask<io::Result<()>>,
}

/// The state that the writer and the copying thread share.
struct Shared {
    store: File,
    progress: Mutex<Progress>,
    changed: Condvar,
}

#[derive(Clone, Copy, Default)]
struct Progress {
    /// How many bytes the temporary file holds, and how many of them the pipe has taken.
    stored: u64,
    sent: u64,
    /// The writer has finished, so the thread ends once everything is sent.
    is_closed: bool,
    /// The spool was dropped, so the thread ends without sending the rest.
    is_abandoned: bool,
}

impl Spool {
    /// Starts a spool that buffers in `store`. `open` opens the pipe on the copying thread, since that may
    /// block until there is a reader.
    pub fn start(
        store: NamedTempFile,
        open: impl FnOnce() -> io::Result<File> + Send + 'static,
    ) -> io::Result<Self> {
        let (store, name) = store.into_parts();
        let shared =
            Arc::new(Shared { store, progress: Mutex::default(), changed: Condvar::new() });
        let for_thread = Arc::clone(&shared);
        let copier = BackgroundTask::start("spool", move || for_thread.copy_to(open()?))?;
        Ok(Self { shared, name: Some(name), copier })
    }

    /// Waits for the reader to take everything, as long as it makes progress. A failure comes with the path
    /// of the temporary file, which holds all that the reader missed.
    pub fn finish(mut self, interrupt: &AtomicBool) -> Result<(), (io::Error, Option<TempPath>)> {
        self.shared.change(|progress| progress.is_closed = true);
        let (mut sent, mut last_progress) = (0, sys::now());
        let mut is_interrupted = interrupted_for(interrupt, Nanos::ZERO);
        let mut is_overdue = interrupted_for(interrupt, INTERRUPTED_TIMEOUT);
        let copied = self.copier.wait_until(|| {
            let now = self.shared.progress().sent;
            if std::mem::replace(&mut sent, now) != now {
                last_progress = sys::now();
            }
            let limit = if is_interrupted() { INTERRUPTED_STALL_TIMEOUT } else { STALL_TIMEOUT };
            is_overdue() || sys::now() - last_progress > limit
        });
        let stalled = || Err(io::Error::other("nothing reads it to its end"));
        copied.unwrap_or_else(stalled).map_err(|cause| (cause, self.name.take()))
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.shared.change(|progress| {
            if progress.sent == progress.stored && progress.stored > TRUNCATE_BYTES {
                self.shared.store.set_len(0)?;
                (progress.sent, progress.stored) = (0, 0);
            }
            self.shared.store.write_all_at(bytes, progress.stored)?;
            progress.stored += bytes.len() as u64;
            Ok(bytes.len())
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        self.shared.change(|progress| progress.is_abandoned = true);
    }
}

impl Shared {
    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes the progress, and wakes the copying thread.
    fn change<T>(&self, change: impl FnOnce(&mut Progress) -> T) -> T {
        let changed = change(&mut self.progress());
        self.changed.notify_one();
        changed
    }

    fn copy_to(&self, mut pipe: File) -> io::Result<()> {
        let mut buffer = [0; PIECE_BYTES];
        loop {
            let is_idle = |progress: &mut Progress| {
                progress.sent == progress.stored && !progress.is_closed && !progress.is_abandoned
            };
            let woken = self.changed.wait_while(self.progress(), is_idle);
            let Progress { stored, sent, is_abandoned, .. } =
                *woken.unwrap_or_else(PoisonError::into_inner);
            if sent == stored || is_abandoned {
                return Ok(());
            }
            let piece = &mut buffer[..(stored - sent).min(PIECE_BYTES as u64) as usize];
            self.store.read_exact_at(piece, sent)?;
            pipe.write_all(piece)?;
            self.progress().sent += piece.len() as u64;
        }
    }
}
