//! The command line: flags to a spec, and errors to an exit status.

mod brief_help;
mod calibrate;
mod chart;
mod commands;
mod compare;
mod error;
mod explain;
mod flags;
pub mod library;
mod mock_flags;
mod shortening;
mod spelling;
mod terminal;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};

use self::calibrate::CalibrateFlags;
use self::chart::ChartFlags;
use self::compare::CompareFlags;
use self::error::{Error, UsageError};
use self::explain::ExplainFlags;
use self::flags::{ConfigFlags, with_settings};
use self::mock_flags::MockFlags;
use self::spelling::Spelled;
use crate::net::Secrets;
use crate::net::redaction::mask_urls;
use crate::run::config::{self, Config};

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
    Run(ConfigFlags),
    /// `bench serve` is another spelling of `run`
    #[command(subcommand)]
    Bench(Bench),
    /// Run lists of loads and lengths, such as --max-concurrency 1,4,16, and find the knee
    Sweep(ConfigFlags),
    /// Find the highest load at which requests meet the --goodput limits
    Capacity(ConfigFlags),
    /// Score a server by rounds of simultaneous requests
    Rounds(ConfigFlags),
    /// Set two runs side by side, and say what changed
    Compare(CompareFlags),
    /// Draw several configurations on one chart, and say which serves the most within limits
    Chart(ChartFlags),
    /// Say why the server was slow, from a run's records
    Explain(ExplainFlags),
    /// Rebuild a run's summary from its records
    Report {
        /// A file that --records wrote, or the folder of a distributed run
        #[arg(value_name = "RECORDS")]
        path: PathBuf,
    },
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
    Serve(ConfigFlags),
}

/// Runs the program on `arguments`, the first of which is its own name, and prints any error.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    terminal::start_logging();
    let Err(error) = dispatch(arguments) else { return ExitCode::SUCCESS };
    // An error may repeat a path or a value that turns out to be a URL with a login.
    let message = error.to_string();
    let masked = mask_urls(&message, &mut Secrets::default());
    // With stderr closed, the exit status is all that can be said.
    match &error {
        Error::Flags(error) if masked == message => _ = error.print(),
        Error::Flags(_) => masked.lines().for_each(terminal::tell),
        _ => terminal::tell(format_args!("error: {masked}.")),
    }
    ExitCode::from(error.exit_status())
}

fn command() -> clap::Command {
    command_with(|full, _| full)
}

/// `adjust` gets each subcommand that a spec describes.
fn command_with(adjust: fn(clap::Command, config::Command) -> clap::Command) -> clap::Command {
    let whole = |base, own| adjust(with_settings(base, own), own);
    let root = <config::Command as strum::VariantArray>::VARIANTS
        .iter()
        .fold(Cli::command(), |root, own| {
            root.mut_subcommand(own.to_string(), |base| whole(base, *own))
        });
    root.mut_subcommand("bench", |bench| {
        bench.mut_subcommand("serve", |serve| whole(serve, config::Command::Run))
    })
}

/// The command, the matches of its own flags, and what their spelling says.
fn parse(
    arguments: impl IntoIterator<Item = OsString>,
) -> Result<(Command, ArgMatches, Spelled), Error> {
    let (arguments, spelled) = spelling::read(arguments)?;
    let is_brief = arguments.iter().any(|word| word == "-h");
    let command = if is_brief { command_with(brief_help::shortened) } else { command() };
    let matches = command.try_get_matches_from(arguments).map_err(without_stray_word)?;
    let innermost =
        std::iter::successors(Some(&matches), |outer| Some(outer.subcommand()?.1)).last();
    Ok((Cli::from_arg_matches(&matches)?.command, innermost.cloned().unwrap_or_default(), spelled))
}

/// The spec that these flags of `run` give.
pub(crate) fn spec_of(flags: impl IntoIterator<Item = OsString>) -> Result<Config, Error> {
    match parse(["tokenwire", "run"].map(OsString::from).into_iter().chain(flags))? {
        (Command::Run(ConfigFlags { config, print_config: false }), matches, spelled) => {
            Ok(flags::read(config::Command::Run, &config, &matches, spelled)?)
        }
        _ => Err(UsageError::OnlyForTheProgram("print-config").into()),
    }
}

fn dispatch(arguments: impl IntoIterator<Item = OsString>) -> Result<(), Error> {
    use crate::run::config::Command::{Calibrate, Capacity, Report, Rounds, Run, Sweep};
    terminal::survive_file_limit()?;
    let (command, matches, spelled) = parse(arguments)?;
    let (command, flags) = match (command, spelled.dotted.keys().next()) {
        (Command::Run(flags) | Command::Bench(Bench::Serve(flags)), _) => (Run, flags),
        (Command::Sweep(flags), _) => (Sweep, flags),
        (Command::Capacity(flags), _) => (Capacity, flags),
        (Command::Rounds(flags), _) => (Rounds, flags),
        (_, Some(flag)) => return Err(UsageError::NoJson(flag.clone()).into()),
        (Command::Report { path }, _) => {
            return commands::report(&path, &flags::read(Report, &[], &matches, spelled)?);
        }
        (Command::Calibrate(flags), _) => {
            return flags.run(flags::read(Calibrate, &[], &matches, spelled)?);
        }
        (Command::Compare(flags), _) => return flags.run(),
        (Command::Chart(flags), _) => return flags.run(),
        (Command::Explain(flags), _) => return flags.run(),
        (Command::Mock(flags), _) => return flags.run(),
        (Command::Demo { html }, _) => return commands::demo(html),
        (Command::Completions { shell }, _) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut self::command(), "tokenwire", &mut script);
            terminal::show(String::from_utf8_lossy(&script));
            return Ok(());
        }
    };
    let spec = flags::read(command, &flags.config, &matches, spelled)?;
    match command {
        _ if flags.print_config => commands::print_config(command, &spec),
        Run => commands::run(&spec),
        _ => commands::study(command, &spec),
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
