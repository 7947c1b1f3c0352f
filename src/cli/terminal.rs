//! The terminal: what is printed, and the interrupt.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};

use crate::record::{Nanos, Note};
use crate::render::files::{OutputError, Written};
use crate::render::printable;
use crate::run::{Listener, RunError};
use crate::sys;
use crate::sys::background_task::BackgroundTask;

/// How long a blocked stdout or stderr is still waited for after an interrupt.
const GRACE: Nanos = Nanos::from_secs(1);

static INTERRUPT: OnceLock<Arc<AtomicBool>> = OnceLock::new();

/// Prints the notes, summaries and saved files of runs and studies.
pub struct Terminal;

impl Listener for Terminal {
    fn handle_progress(&self, line: &dyn Display) {
        tell(line);
    }

    fn handle_note(&self, note: &Note) {
        tell_notes([note]);
    }

    fn handle_answer(&self, text: &dyn Display) {
        show(text);
    }

    fn handle_saved(&self, what: &str, file: &Written) {
        let path = file.path.display();
        if let Some(aside) = &file.moved_aside {
            tell(format_args!("Moved the earlier {path} to {}", aside.display()));
        }
        tell(format_args!("Saved {what} to {path}"));
    }
}

/// Returns the flag that the first Ctrl-C, SIGTERM or SIGHUP sets. A second Ctrl-C or SIGTERM ends
/// the process at once.
pub fn interrupt_flag() -> Result<Arc<AtomicBool>, RunError> {
    if let Some(flag) = INTERRUPT.get() {
        return Ok(Arc::clone(flag));
    }
    let flag = Arc::clone(INTERRUPT.get_or_init(Arc::default));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, Arc::clone(&flag))?;
        signal_hook::flag::register(signal, Arc::clone(&flag))?;
    }
    if sys::is_hangup_fatal() {
        signal_hook::flag::register(SIGHUP, Arc::clone(&flag))?;
    }
    Ok(flag)
}

/// Catches SIGXFSZ, so that a file that outgrows `ulimit -f` fails as on a full disk, and does not
/// end the process.
pub fn survive_file_limit() -> Result<(), RunError> {
    signal_hook::flag::register(SIGXFSZ, Arc::default())?;
    Ok(())
}

/// Prints to stdout. If stdout is closed or full, the text goes to stderr.
pub fn show(text: impl Display) {
    static IS_BLOCKED: AtomicBool = AtomicBool::new(false);
    let text: Arc<str> = text.to_string().into();
    print_interruptibly(&IS_BLOCKED, move || {
        let mut stdout = io::stdout();
        if stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()).is_err() {
            let _ = io::stderr().write_all(text.as_bytes());
        }
    });
}

/// Prints a line to stderr, with its control characters made harmless.
pub fn tell(line: impl Display) {
    static IS_BLOCKED: AtomicBool = AtomicBool::new(false);
    let line: Arc<str> = printable(&line.to_string()).into();
    print_interruptibly(&IS_BLOCKED, move || _ = writeln!(io::stderr(), "{line}"));
}

/// Prints on another thread, so that an interrupt can end the wait for a blocked stream. Such a
/// stream is then never written to again.
fn print_interruptibly(is_blocked: &AtomicBool, print: impl Fn() + Clone + Send + 'static) {
    if is_blocked.load(Relaxed) {
        return;
    }
    match INTERRUPT.get().map(|flag| (flag, BackgroundTask::start("print", print.clone()))) {
        Some((flag, Ok(printing))) => {
            is_blocked.store(printing.wait(flag, GRACE).is_none(), Relaxed)
        }
        _ => print(),
    }
}

pub fn tell_notes(notes: impl IntoIterator<Item = impl Display>) {
    notes.into_iter().for_each(|note| tell(format_args!("Note: {note}")));
}

/// Reports each saved file under its description, such as "the page". Fails with the errors of all
/// files that were not saved.
pub fn tell_all_saved<'a>(
    files: impl IntoIterator<Item = (&'a str, Result<Written, OutputError>)>,
) -> Result<(), OutputError> {
    let tell = |(what, file): (_, Result<_, _>)| file.map(|it| Terminal.handle_saved(what, &it));
    OutputError::check_all(files.into_iter().map(tell).filter_map(Result::err))
}

/// Starts the log, which is silent unless `RUST_LOG` is set. Other crates' lines are dropped, since
/// they may hold an API key.
pub fn start_logging() {
    let mut logger = env_logger::Builder::from_env(env_logger::Env::new().default_filter_or("off"));
    logger.format(|out, line| match line.target().starts_with(env!("CARGO_CRATE_NAME")) {
        true => {
            let (now, text) = (jiff::Timestamp::now(), printable(&line.args().to_string()));
            writeln!(out, "[{now:.6} {} {}] {text}", line.level(), line.target())
        }
        false => Ok(()),
    });
    // A program that embeds this one may have a logger already.
    let _ = logger.try_init();
}
