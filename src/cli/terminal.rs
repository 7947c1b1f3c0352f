//! The terminal: what is printed, and the interrupt.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};

use crate::formats::printable;
use crate::run::RunError;
use crate::sys;

/// Set by the first Ctrl-C or SIGTERM, or by a lost terminal. A second one ends the process at once.
pub fn interrupt_flag() -> Result<Arc<AtomicBool>, RunError> {
    let flag = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, Arc::clone(&flag))?;
        signal_hook::flag::register(signal, Arc::clone(&flag))?;
    }
    if sys::is_hangup_fatal() {
        signal_hook::flag::register(SIGHUP, Arc::clone(&flag))?;
    }
    // A file that outgrows `ulimit -f` then fails as on a full disk, and does not end the process.
    signal_hook::flag::register(SIGXFSZ, Arc::default())?;
    Ok(flag)
}

/// What a closed or full stdout will not take goes to stderr.
pub fn show(text: impl Display) {
    let (text, mut stdout) = (text.to_string(), io::stdout());
    if stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()).is_err() {
        let _ = io::stderr().write_all(text.as_bytes());
    }
}

pub fn tell(line: impl Display) {
    let _ = writeln!(io::stderr(), "{}", printable(&line.to_string()));
}

pub fn tell_notes(notes: impl IntoIterator<Item = impl Display>) {
    notes.into_iter().for_each(|note| tell(format_args!("Note: {note}")));
}

pub fn tell_saved(what: &str, path: &Path) {
    tell(format_args!("Saved {what} to {}", path.display()));
}
