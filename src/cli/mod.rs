//! The command line: flags to a checked plan, and errors to an exit status.

mod calibrate;
mod commands;
mod dataset_flags;
mod flags;
mod load_planning;
mod mock_flags;
mod planning;
mod refused;
mod spelling;
mod target_planning;
mod values;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Parser, Subcommand};

use self::calibrate::CalibrateFlags;
use self::flags::RunFlags;
use self::mock_flags::MockFlags;
use self::planning::UsageError;
use crate::engine::OPENING_REQUESTS;
use crate::failure::Failure;
use crate::report::{OutputError, hint_for, printable};
use crate::run::RunError;

/// A benchmark client for LLM inference servers, with kernel-stamped token timing.
#[derive(Parser)]
#[command(name = "tokenwire", version, infer_long_args = true, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Benchmark a server. Takes the flags of `vllm bench serve`
    Run(Box<RunFlags>),
    /// `bench serve` is another spelling of `run`
    #[command(subcommand)]
    Bench(Bench),
    /// Serve completions and chat on loopback, with chosen timing and faults
    Mock(MockFlags),
    /// Benchmark the built-in mock; needs no server and no network
    Demo,
    /// Measure this machine's timing error at rising loads, against the mock
    Calibrate(CalibrateFlags),
}

#[derive(Subcommand)]
enum Bench {
    /// The same as `tokenwire run`
    Serve(Box<RunFlags>),
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Flags(#[from] clap::Error),
    #[error(transparent)]
    Usage(#[from] UsageError),
    #[error(transparent)]
    Run(#[from] RunError),
    #[error(transparent)]
    Output(#[from] OutputError),
    #[error(
        "stopped, because the first {OPENING_REQUESTS} requests all failed with {0}. {hint}",
        hint = hint_for(.0.class, &.0.message).unwrap_or("Check the server's log")
    )]
    Hopeless(Failure),
    #[error("stopped, because the event loop failed: {0}")]
    Broken(String),
    #[error("no request succeeded; the failures are listed above")]
    NoSuccess,
    #[error("interrupted")]
    Interrupted,
    #[error("the run was client-limited, and --fail-if-client-limited is set")]
    ClientLimited,
    #[error("the mock cannot serve on port {port}: {cause}. Choose another with --port")]
    Mock { port: u16, cause: io::Error },
}

impl Error {
    fn exit_status(&self) -> u8 {
        match self {
            Self::Flags(error) if !error.use_stderr() => 0,
            Self::Flags(_) | Self::Usage(_) => 2,
            Self::ClientLimited => 3,
            Self::Interrupted => 130,
            _ => 1,
        }
    }
}

/// Runs the program on `arguments`, the first of which is its own name, and prints any error.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let Err(error) = dispatch(arguments) else { return ExitCode::SUCCESS };
    // With stderr closed, the exit status is all that can be said.
    let _ = match &error {
        Error::Flags(error) => error.print(),
        _ => writeln!(io::stderr(), "error: {}.", printable(&error.to_string())),
    };
    ExitCode::from(error.exit_status())
}

fn dispatch(arguments: impl IntoIterator<Item = OsString>) -> Result<(), Error> {
    match Cli::try_parse_from(refused::sift(spelling::normalise(arguments)?)?)
        .map_err(without_stray_word)?
        .command
    {
        Command::Run(flags) | Command::Bench(Bench::Serve(flags)) => commands::run(&flags.plan()?),
        Command::Mock(flags) => commands::mock(&flags),
        Command::Calibrate(flags) => flags.run(),
        Command::Demo => commands::demo(),
    }
}

/// clap repeats a word that belongs to no flag, and that word may be the second half of a key.
fn without_stray_word(error: clap::Error) -> Error {
    match (error.kind(), error.get(ContextKind::InvalidArg)) {
        (ErrorKind::UnknownArgument, Some(ContextValue::String(word)))
            if !word.starts_with('-') =>
        {
            UsageError::StrayWord.into()
        }
        _ => error.into(),
    }
}

/// The plan for `tokenwire run` with `flags`, none of which holds a space.
fn plan_of(flags: &str) -> Result<crate::plan::Plan, Error> {
    #[derive(Parser)]
    struct OnlyRun {
        #[command(flatten)]
        flags: RunFlags,
    }
    Ok(OnlyRun::try_parse_from(["run"].into_iter().chain(flags.split_whitespace()))?
        .flags
        .plan()?)
}
