//! What each command does with its checked flags.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use signal_hook::consts::{SIGINT, SIGTERM};

use super::Error;
use super::mock_flags::MockFlags;
use crate::mock::{self, Mock};
use crate::plan::Plan;
use crate::report::{Live, OutputError, Report, ResultFile, preview, printable};
use crate::run::{Run, RunError, Stop};
use crate::units::Nanos;

const DEMO_TTFT: Nanos = Nanos::from_millis(50);
const DEMO_ITL: Nanos = Nanos::from_millis(10);
const DEMO_FLAGS: &str = "--backend openai-chat --num-prompts 500 --max-concurrency 50 \
    --input-len 128 --output-len 20 --percentile-metrics ttft,tpot,itl,e2el";

pub fn run(plan: &Plan) -> Result<(), Error> {
    let prepare = || -> Result<_, Error> {
        let run = Run::prepare(plan)?;
        run.facts.notes.iter().for_each(|note| tell(format_args!("Note: {note}")));
        Ok(run)
    };
    if plan.output.dry_run {
        show(preview::text(plan, &prepare()?.preview()));
        return Ok(());
    }
    let result_file = plan.output.save.as_ref().map(ResultFile::reserve).transpose()?;
    let run = prepare()?;
    let mut live = Live::new(&plan.output, run.facts.requests.filter(|_| !plan.is_multi_turn))?;
    let outcome = run.execute(&mut live, &interrupt_flag().map_err(RunError::System)?)?;
    let recorded = live.finish();

    // The file comes first: a closed or blocked stdout must not cost the result.
    let report = Report::new(plan, &outcome);
    let saved = result_file.map(|file| file.write(&report)).transpose();
    if !matches!(outcome.stop, Some(Stop::Unreachable { .. })) {
        show(&report);
        if let Ok(Some(path)) = &saved {
            tell(format_args!("Saved the result to {}", path.display()));
        }
    }
    saved.and(recorded)?;
    match outcome.stop {
        Some(Stop::Interrupted) => Err(Error::Interrupted),
        Some(Stop::Unreachable { origin, failure }) => {
            Err(RunError::Unreachable { origin, failure }.into())
        }
        Some(Stop::Hopeless(failure)) => Err(Error::Hopeless(failure)),
        Some(Stop::Broken(cause)) => Err(Error::Broken(cause)),
        None if outcome.summary.counts.completed == 0 => Err(Error::NoSuccess),
        None if plan.output.fail_if_client_limited && outcome.summary.audit.is_client_limited() => {
            Err(Error::ClientLimited)
        }
        None => Ok(()),
    }
}

pub fn mock(flags: &MockFlags) -> Result<(), Error> {
    let options = flags.options()?;
    let port = options.port;
    let log_error = |cause| OutputError::Unwritable {
        path: flags.log.clone().unwrap_or_default(),
        cause,
        flags: "--log",
    };
    let log = flags.log.as_ref().map(File::create).transpose().map_err(log_error)?;
    let (sender, truths) = crossbeam_channel::unbounded();
    let mock = Mock::start(options, log.as_ref().map(|_| sender), Vec::new());
    let mock = mock.map_err(|cause| Error::Mock { port, cause })?;
    show(format_args!("Serving the model \"{}\" at http://{}\n", mock::MODEL, mock.address));
    if let Some(mut log) = log {
        for truth in truths {
            let line = serde_json::to_string(&truth).map_err(io::Error::from);
            line.and_then(|line| log.write_all((line + "\n").as_bytes())).map_err(log_error)?;
        }
    }
    mock.wait().map_err(|cause| Error::Mock { port, cause })
}

pub fn demo() -> Result<(), Error> {
    let mock = Mock::start(mock::Options::with_timing(DEMO_TTFT, DEMO_ITL), None, Vec::new());
    let mock = mock.map_err(|cause| Error::Mock { port: 0, cause })?;
    let flags = format!("--base-url http://{} {DEMO_FLAGS}", mock.address);
    show(format_args!(
        "The mock sends its first token after {DEMO_TTFT}, then one every {DEMO_ITL}.\n\
         $ tokenwire run {flags}\n"
    ));
    run(&super::plan_of(&flags)?)
}

/// Set by the first Ctrl-C or SIGTERM. A second one ends the process at once.
fn interrupt_flag() -> io::Result<Arc<AtomicBool>> {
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

fn tell(line: impl Display) {
    let _ = writeln!(io::stderr(), "{}", printable(&line.to_string()));
}
