//! Stands between a writer and a pipe. What the reader has not taken yet waits in a temporary file,
//! so the writer never blocks and its memory does not grow.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use tempfile::{NamedTempFile, TempPath};

use crate::record::Nanos;
use crate::sys;
use crate::sys::background_task::{BackgroundTask, interrupted_for};

/// A reader that takes nothing for this long has stopped.
const STALL: Nanos = Nanos::from_secs(60);
/// After an interrupt, a reader gets this long for its next piece, and this long for all.
const STALL_IN_HASTE: Nanos = Nanos::from_secs(1);
const HASTE: Nanos = Nanos::from_secs(5);
/// A pipe takes this much at once, so every piece is progress.
const PIECE_BYTES: usize = 4096;
/// A store of this size is emptied when the reader has caught up.
const ROOMY_BYTES: u64 = 16 << 20;

pub struct Spool {
    shared: Arc<Shared>,
    name: Option<TempPath>,
    pump: BackgroundTask<io::Result<()>>,
}

struct Shared {
    store: File,
    level: Mutex<Level>,
    changed: Condvar,
}

#[derive(Clone, Copy, Default)]
struct Level {
    stored: u64,
    sent: u64,
    is_closed: bool,
    is_abandoned: bool,
}

impl Spool {
    /// `open` may block too.
    pub fn start(
        store: NamedTempFile,
        open: impl FnOnce() -> io::Result<File> + Send + 'static,
    ) -> io::Result<Self> {
        let (store, name) = store.into_parts();
        let shared = Arc::new(Shared { store, level: Mutex::default(), changed: Condvar::new() });
        let pumped = Arc::clone(&shared);
        let pump = BackgroundTask::start("spool", move || pumped.pump(open()?))?;
        Ok(Self { shared, name: Some(name), pump })
    }

    /// Waits while the reader reads. A failure comes with the store, which holds all that it missed.
    pub fn finish(mut self, interrupt: &AtomicBool) -> Result<(), (io::Error, Option<TempPath>)> {
        self.shared.change(|level| level.is_closed = true);
        let (mut sent, mut moved) = (0, sys::now());
        let mut is_hurried = interrupted_for(interrupt, Nanos::ZERO);
        let mut is_overdue = interrupted_for(interrupt, HASTE);
        let pumped = self.pump.wait_until(|| {
            let now = self.shared.level().sent;
            if std::mem::replace(&mut sent, now) != now {
                moved = sys::now();
            }
            is_overdue() || sys::now() - moved > if is_hurried() { STALL_IN_HASTE } else { STALL }
        });
        let stalled = || Err(io::Error::other("nothing reads it to its end"));
        pumped.unwrap_or_else(stalled).map_err(|cause| (cause, self.name.take()))
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.shared.change(|level| {
            if level.sent == level.stored && level.stored > ROOMY_BYTES {
                self.shared.store.set_len(0)?;
                (level.sent, level.stored) = (0, 0);
            }
            self.shared.store.write_all_at(bytes, level.stored)?;
            level.stored += bytes.len() as u64;
            Ok(bytes.len())
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        self.shared.change(|level| level.is_abandoned = true);
    }
}

impl Shared {
    fn level(&self) -> MutexGuard<'_, Level> {
        self.level.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change<T>(&self, change: impl FnOnce(&mut Level) -> T) -> T {
        let changed = change(&mut self.level());
        self.changed.notify_one();
        changed
    }

    fn pump(&self, mut pipe: File) -> io::Result<()> {
        let mut buffer = [0; PIECE_BYTES];
        loop {
            let is_idle = |level: &mut Level| {
                level.sent == level.stored && !level.is_closed && !level.is_abandoned
            };
            let woken = self.changed.wait_while(self.level(), is_idle);
            let Level { stored, sent, is_abandoned, .. } =
                *woken.unwrap_or_else(PoisonError::into_inner);
            if sent == stored || is_abandoned {
                return Ok(());
            }
            let piece = &mut buffer[..(stored - sent).min(PIECE_BYTES as u64) as usize];
            self.store.read_exact_at(piece, sent)?;
            pipe.write_all(piece)?;
            self.level().sent += piece.len() as u64;
        }
    }
}
