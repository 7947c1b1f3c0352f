//! The terminal: what is printed, and the interrupt.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use signal_hook::consts::{SIGINT, SIGTERM};

use crate::report::printable;
use crate::run::RunError;

/// Set by the first Ctrl-C or SIGTERM. A second one ends the process at once.
pub fn interrupt_flag() -> Result<Arc<AtomicBool>, RunError> {
    let flag = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, Arc::clone(&flag))?;
        signal_hook::flag::register(signal, Arc::clone(&flag))?;
    }
    Ok(flag)
}

/// Unlike `print!`, this survives a closed pipe.
pub fn show(text: impl Display) {
    let _ = write!(io::stdout(), "{text}");
}

pub fn tell(line: impl Display) {
    let _ = writeln!(io::stderr(), "{}", printable(&line.to_string()));
}

pub fn tell_notes<'a>(notes: impl IntoIterator<Item = &'a String>) {
    notes.into_iter().for_each(|note| tell(format_args!("Note: {note}")));
}

pub fn tell_saved(what: &str, path: &Path) {
    tell(format_args!("Saved {what} to {}", path.display()));
}
