//! The command line: it turns flags into a call, and errors into an exit status.

mod analyses;
mod brief_help;
mod commands;
mod error;
mod flags;
mod mock_flags;
mod spelling;
mod terminal;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::error::{ContextKind, ErrorKind};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use strum::VariantArray;

use self::error::Error;
use self::flags::{ConfigFlags, GivenFlags, settings_in, with_settings};
use self::mock_flags::MockFlags;
use crate::analysis::chart::ChartSettings;
use crate::analysis::compare::CompareSettings;
use crate::analysis::explain::ExplainSettings;
use crate::engine::settings::LoopSettings;
use crate::metrics::settings::ReportSettings;
use crate::net::Secrets;
use crate::net::redaction::mask_urls;
use crate::run::config::{Config, Configurable};
use crate::studies::calibrate::{self, CalibrateSettings};
use crate::studies::conform::{self, ConformSettings};
use crate::studies::{self, StudyConfig};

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
    /// Predict other loads and lengths from a short probe, or from earlier runs
    Predict {
        /// Records or detailed results of one server. Without any, --base-url is probed
        #[arg(value_name = "FILE")]
        files: Vec<PathBuf>,
        #[command(flatten)]
        flags: ConfigFlags,
    },
    /// Score a server by rounds of simultaneous requests
    Rounds(ConfigFlags),
    /// Test whether a change helped, by sending two servers the same load in turns
    Ab {
        /// The baseline's server
        url_a: String,
        /// The server to judge. It may be the same, with another model, header or body
        url_b: String,
        #[command(flatten)]
        flags: ConfigFlags,
    },
    /// Set earlier runs side by side, and say what changed
    Compare(CompareSettings),
    /// Draw several configurations on one chart, and say which serves the most within limits
    Chart(ChartSettings),
    /// Say why the server was slow, from a run's records
    Explain(ExplainSettings),
    /// Test how a gateway or a client handles awkward and broken streams
    Conform(Box<ConformSettings>),
    /// Measure the delay that a gateway adds to each token
    Overhead(ConfigFlags),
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
    Calibrate(CalibrateSettings),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
enum Bench {
    /// Another spelling of `tokenwire run`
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

/// Returns the whole command line, with a flag for each setting. With `is_brief`, its help shows
/// only the common flags.
fn command(is_brief: bool) -> clap::Command {
    let with_run_settings = |subcommand, settings: Vec<_>, study| {
        let full = with_settings(subcommand, &settings);
        if is_brief { brief_help::shortened(full, study) } else { full }
    };
    let run = |subcommand| with_run_settings(subcommand, Config::default().settings(), None);
    let mut root = Cli::command().mut_subcommand("run", run);
    for &study in studies::Command::VARIANTS {
        root = root.mut_subcommand(study.to_string(), |subcommand| {
            with_run_settings(subcommand, StudyConfig::new(study).settings(), Some(study))
        });
    }
    root.mut_subcommand("report", |report| with_settings(report, &settings_in::<ReportSettings>()))
        .mut_subcommand("calibrate", |own| with_settings(own, &settings_in::<LoopSettings>()))
        .mut_subcommand("bench", |bench| bench.mut_subcommand("serve", run))
}

/// Returns the subcommand, and its flags that stand for settings.
fn parse(arguments: Vec<OsString>) -> Result<(Command, GivenFlags), Error> {
    let root = command(arguments.iter().any(|word| word == "-h"));
    let (arguments, spelling) = spelling::read(&root, arguments)?;
    let matches = root.try_get_matches_from(arguments).map_err(without_stray_word)?;
    let innermost =
        std::iter::successors(Some(&matches), |outer| Some(outer.subcommand()?.1)).last();
    let given = GivenFlags { matches: innermost.cloned().unwrap_or_default(), spelling };
    Ok((Cli::from_arg_matches(&matches)?.command, given))
}

/// Returns the config that these flags of `tokenwire run` give.
pub(crate) fn config_of(flags: impl IntoIterator<Item = OsString>) -> Result<Config, Error> {
    let (command, given) =
        parse(["tokenwire", "run"].map(OsString::from).into_iter().chain(flags).collect())?;
    let files = if let Command::Run(flags) = command { flags.config } else { Vec::new() };
    Ok(given.over_files(Config::default(), &files)?)
}

fn dispatch(arguments: impl IntoIterator<Item = OsString>) -> Result<(), Error> {
    terminal::survive_file_limit()?;
    let (command, given) = parse(arguments.into_iter().collect())?;
    let dotted_flag = given.spelling.dotted.keys().next().cloned();
    match (command, dotted_flag) {
        (Command::Run(flags) | Command::Bench(Bench::Serve(flags)), _) => {
            let config = given.over_files(Config::default(), &flags.config)?;
            if flags.print_config { commands::print_config(config) } else { commands::run(&config) }
        }
        (Command::Sweep(flags), _) => commands::study(studies::Command::Sweep, &flags, given),
        (Command::Capacity(flags), _) => commands::study(studies::Command::Capacity, &flags, given),
        (Command::Rounds(flags), _) => commands::study(studies::Command::Rounds, &flags, given),
        (Command::Ab { url_a, url_b, flags }, _) => commands::ab([url_a, url_b], &flags, given),
        (Command::Predict { files, flags }, _) => commands::predict(files, &flags, given),
        (Command::Overhead(flags), _) => commands::overhead(&flags, given),
        (_, Some(flag)) => Err(Error::NoJson(flag)),
        (Command::Conform(settings), _) => {
            Ok(conform::run(&settings, &terminal::interrupt_flag()?, &terminal::Terminal)?)
        }
        (Command::Report { path }, _) => commands::report(&path, &given.only::<ReportSettings>()?),
        (Command::Calibrate(settings), _) => {
            Ok(calibrate::run(&settings, given.only::<LoopSettings>()?, &terminal::Terminal)?)
        }
        (Command::Compare(settings), _) => analyses::compare(&settings),
        (Command::Chart(settings), _) => analyses::chart(&settings),
        (Command::Explain(settings), _) => analyses::explain(&settings),
        (Command::Mock(flags), _) => flags.run(),
        (Command::Demo { html }, _) => commands::demo(html),
        (Command::Completions { shell }, _) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut self::command(false), "tokenwire", &mut script);
            terminal::show(String::from_utf8_lossy(&script));
            Ok(())
        }
    }
}

/// Replaces clap's message about a word that belongs to no flag. That message repeats the word, which
/// may be the second half of an API key that was not quoted.
fn without_stray_word(error: clap::Error) -> Error {
    let word = error.get(ContextKind::InvalidArg).map(ToString::to_string);
    let is_stray =
        error.kind() == ErrorKind::UnknownArgument && word.is_some_and(|it| !it.starts_with('-'));
    if is_stray { Error::StrayWord } else { error.into() }
}
