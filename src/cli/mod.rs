//! The command line: flags to a checked plan, and errors to an exit status.

mod calibrate;
mod commands;
mod dataset_flags;
mod distributed;
mod flags;
mod flavor;
pub(crate) mod library;
mod limit_flags;
mod load_planning;
mod mock_flags;
mod output_flags;
mod planning;
mod refused;
mod relatives;
mod shortening;
mod spelling;
mod studies;
mod target_planning;
mod terminal;
mod values;
mod words;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};

use self::calibrate::CalibrateFlags;
use self::commands::RecordFlags;
use self::flags::RunFlags;
use self::mock_flags::MockFlags;
use self::planning::UsageError;
use self::spelling::Line;
use self::studies::{CapacityFlags, CompareFlags, Given, RoundsFlags, SweepFlags};
use self::words::Words;
use crate::cluster::ReportError;
use crate::formats::ReadError;
use crate::formats::{OutputError, printable};
use crate::run::RunError;
use crate::study::compare::CompareError;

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
    /// Run lists of loads and lengths, such as --max-concurrency 1,4,16, and find the knee
    Sweep(SweepFlags),
    /// Find the highest load at which requests meet the --goodput limits
    Capacity(CapacityFlags),
    /// Score a server by rounds of simultaneous requests
    Rounds(RoundsFlags),
    /// Set two runs side by side, and say what changed
    Compare(CompareFlags),
    /// Rebuild a run's summary from its records
    Report(RecordFlags),
    /// Serve every dialect on loopback, with chosen timing and faults
    Mock(MockFlags),
    /// Benchmark the built-in mock; needs no server and no network
    Demo {
        /// Write a page with charts, which needs no network
        #[arg(long, value_name = "FILE")]
        html: Option<PathBuf>,
    },
    /// Measure this machine's timing error at rising loads, against the mock
    Calibrate(CalibrateFlags),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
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
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("{}", .0.join("; "))]
    Unmet(Vec<String>),
    #[error(transparent)]
    Report(#[from] ReportError),
    #[error(transparent)]
    Compare(#[from] CompareError),
    #[error("the mock cannot serve on port {port}: {cause}. Choose another with --port")]
    Mock { port: u16, cause: io::Error },
}

impl Error {
    fn exit_status(&self) -> u8 {
        match self {
            Self::Flags(error) if !error.use_stderr() => 0,
            Self::Flags(_) | Self::Usage(_) => 2,
            Self::Unmet(_) => 4,
            Self::Run(error) | Self::Report(ReportError::Run(error)) => match error {
                _ if error.is_interrupt() => 130,
                RunError::Output(error) if error.is_clash() => 2,
                RunError::ClientLimited => 3,
                RunError::Unmet(_) => 4,
                _ => 1,
            },
            Self::Output(error) if error.is_clash() => 2,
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

/// The studies take the flags of `run` beside their own.
fn command() -> clap::Command {
    let with_run = |study: clap::Command| RunFlags::augment_args(study).args_override_self(true);
    Cli::command()
        .mut_subcommand("sweep", |sweep| with_run(sweep).mut_args(SweepFlags::allow_list))
        .mut_subcommand("capacity", with_run)
        .mut_subcommand("rounds", with_run)
}

fn dispatch(arguments: impl IntoIterator<Item = OsString>) -> Result<(), Error> {
    let Line { arguments, borrowed } = spelling::read(arguments)?;
    let matches = command().try_get_matches_from(arguments).map_err(without_stray_word)?;
    let innermost = std::iter::successors(Some(&matches), |outer| Some(outer.subcommand()?.1))
        .last()
        .unwrap_or(&matches);
    let of_run = || Words::of_run(innermost, borrowed.clone());
    let given = |name| {
        let all = command().find_subcommand(name).map(|study| Words::given(study, innermost));
        Given { name, run: of_run(), all: all.unwrap_or_default() }
    };
    match Cli::from_arg_matches(&matches)?.command {
        Command::Run(flags) | Command::Bench(Bench::Serve(flags)) => {
            let (plan, rendezvous) = flags.machines.plan(of_run())?;
            commands::run(&plan, rendezvous)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command(), "tokenwire", &mut script);
            terminal::show(String::from_utf8_lossy(&script));
            Ok(())
        }
        Command::Sweep(flags) => flags.run(&given("sweep")),
        Command::Capacity(flags) => flags.run(&given("capacity")),
        Command::Rounds(flags) => flags.run(&given("rounds")),
        Command::Compare(flags) => flags.run(),
        Command::Report(flags) => commands::report(&flags),
        Command::Mock(flags) => flags.run(),
        Command::Calibrate(flags) => flags.run(),
        Command::Demo { html } => commands::demo(html),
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
