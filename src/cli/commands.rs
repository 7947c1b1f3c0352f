//! The commands that take the settings of a run.

use std::path::{Path, PathBuf};

use super::config_of;
use super::error::Error;
use super::flags::{ConfigFlags, GivenFlags};
use super::terminal::{Terminal, interrupt_flag, show, tell_notes};
use crate::analysis::explain::FirstFinding;
use crate::metrics::{Facts, Observer};
use crate::mock::{self, Mock};
use crate::record::Nanos;
use crate::run::config::{Config, config_file};
use crate::run::plan::{self, Output, Plan};
use crate::run::{self, Caller, cluster, preview_text};
use crate::studies::{Ab, Command, Overhead, Predict, Study, StudyConfig};

const DEMO_TTFT: Nanos = Nanos::from_millis(50);
const DEMO_ITL: Nanos = Nanos::from_millis(10);
const DEMO_FLAGS: &str = "--backend openai-chat --num-prompts 500 --max-concurrency 50 \
    --input-len 128 --output-len 20 --percentile-metrics ttft,tpot,itl,e2el";

pub fn run(config: &Config) -> Result<(), Error> {
    let (plan, peers) = cluster::launch(config, interrupt_flag)?;
    if plan.output.recording.dry_run {
        show(preview_text::text(&plan, &run::preview(&plan, &Terminal)?));
        return Ok(());
    }
    let interrupt = interrupt_flag()?;
    let mut first_finding = FirstFinding::default();
    let (listener, observer) = (Some(&Terminal as _), Some(&mut first_finding as _));
    let finished = run::run(&plan, Caller { interrupt, listener, observer, peers, paths: None })?;
    if let Some(headline) = first_finding.headline(&finished.result) {
        show(format_args!(
            "Finding: {headline}. `tokenwire explain` on the --records file says more.\n"
        ));
    }
    Ok(finished.check(&plan.output)?)
}

pub fn print_config(config: Config) -> Result<(), Error> {
    let plan = Plan::new(&config)?;
    show(config_file(config, &plan.secrets));
    Ok(())
}

pub fn study(command: Command, flags: &ConfigFlags, given: GivenFlags) -> Result<(), Error> {
    let config = given.over_files(StudyConfig::new(command), &flags.config)?;
    let study = Study::new(&config)?;
    if flags.print_config {
        show(config_file(config, &study.sample.secrets));
        return Ok(());
    }
    Ok(study.run(&interrupt_flag()?, &Terminal)?)
}

pub fn ab(urls: [String; 2], flags: &ConfigFlags, given: GivenFlags) -> Result<(), Error> {
    let mut config = given.over_files(StudyConfig::new(Command::Ab), &flags.config)?;
    config.own.ab.urls = urls;
    let ab = Ab::new(&config)?;
    if flags.print_config {
        show(config_file(config, &ab.secrets()));
        return Ok(());
    }
    Ok(ab.run(&config, &interrupt_flag()?, &Terminal)?)
}

pub fn predict(files: Vec<PathBuf>, flags: &ConfigFlags, given: GivenFlags) -> Result<(), Error> {
    let mut config = given.over_files(StudyConfig::new(Command::Predict), &flags.config)?;
    config.own.predict.files = files;
    let predict = Predict::new(&config)?;
    if flags.print_config {
        show(config_file(config, predict.secrets()));
        return Ok(());
    }
    Ok(predict.run(&interrupt_flag()?, &Terminal)?)
}

pub fn overhead(flags: &ConfigFlags, given: GivenFlags) -> Result<(), Error> {
    let config = given.over_files(StudyConfig::new(Command::Overhead), &flags.config)?;
    let overhead = Overhead::new(&config)?;
    if flags.print_config {
        show(config_file(config, overhead.secrets()));
        return Ok(());
    }
    Ok(overhead.run(&interrupt_flag()?, &Terminal)?)
}

pub fn demo(html: Option<PathBuf>) -> Result<(), Error> {
    let mock = Mock::start(mock::Options::with_timing(DEMO_TTFT, DEMO_ITL), None, Vec::new());
    let mock = mock.map_err(|cause| Error::Mock { port: 0, cause })?;
    let flags = format!("--base-url http://{} {DEMO_FLAGS}", mock.address);
    show(format_args!(
        "The mock sends its first token after {DEMO_TTFT}, then one every {DEMO_ITL}.\n\
         $ tokenwire run {flags}\n"
    ));
    let mut config = config_of(flags.split_whitespace().map(Into::into))?;
    config.report.html = html;
    run(&config)
}

pub fn report(records: &Path, config: &Config) -> Result<(), Error> {
    let mut notes = Vec::new();
    let output = Output::new(config, &mut notes);
    let adjust = |facts: &mut Facts| {
        plan::select(&config.report, &mut facts.selection, &mut notes);
        tell_notes(&notes);
    };
    // Only a page shows the finding, and finding it takes longer than all else that `report` does.
    let has_page = config.report.html.is_some() || config.report.markdown.is_some();
    let observer: &mut dyn Observer = if has_page { &mut FirstFinding::default() } else { &mut () };
    Ok(cluster::report(records, &output, adjust, &Terminal, observer)?)
}
