//! The commands of one run: `run`, `demo` and `report`.

use std::path::PathBuf;

use clap::Args;

use super::Error;
use super::output_flags::{ReportFlags, check_distinct, files_of};
use super::terminal::{interrupt_flag, show, tell_notes, tell_saved};
use super::words::Words;
use crate::cluster::{Rendezvous, rebuild};
use crate::formats::saved::SavedResult;
use crate::formats::{Files, Live, OutputError, Report};
use crate::metrics::{RunResult, Stop};
use crate::mock::{self, Mock};
use crate::model::{Assertion, Facts, Nanos};
use crate::run::plan::Plan;
use crate::run::{Run, RunError, preview_text};
use crate::spec::Output;

const DEMO_TTFT: Nanos = Nanos::from_millis(50);
const DEMO_ITL: Nanos = Nanos::from_millis(10);
const DEMO_FLAGS: &str = "--backend openai-chat --num-prompts 500 --max-concurrency 50 \
    --input-len 128 --output-len 20 --percentile-metrics ttft,tpot,itl,e2el";

#[derive(Args)]
pub struct RecordFlags {
    /// A file that --records wrote, or the folder of a distributed run
    #[arg(value_name = "RECORDS")]
    path: PathBuf,
    #[command(flatten)]
    report: ReportFlags,
}

pub fn run(plan: &Plan, rendezvous: Option<Rendezvous>) -> Result<(), Error> {
    let prepare = || Run::prepare(plan).inspect(|run| tell_notes(&run.facts.notes));
    if plan.output.dry_run {
        show(preview_text::text(plan, &prepare()?.preview()));
        return Ok(());
    }
    let files = Files::reserve(&plan.output)?;
    let mut run = prepare()?;
    run.rendezvous = rendezvous.map(|peers| Box::new(peers) as _);
    let mut live = Live::new(&plan.output, run.facts.requests.filter(|_| !plan.is_multi_turn))?;
    let outcome = run.execute(&mut live, &interrupt_flag()?)?;
    let figures = deliver(files, &outcome, live)?;
    check_stop(&outcome)?;
    check_figures(&plan.output, &figures)
}

pub fn demo(html: Option<PathBuf>) -> Result<(), Error> {
    let mock = Mock::start(mock::Options::with_timing(DEMO_TTFT, DEMO_ITL), None, Vec::new());
    let mock = mock.map_err(|cause| Error::Mock { port: 0, cause })?;
    let flags = format!("--base-url http://{} {DEMO_FLAGS}", mock.address);
    show(format_args!(
        "The mock sends its first token after {DEMO_TTFT}, then one every {DEMO_ITL}.\n\
         $ tokenwire run {flags}\n"
    ));
    let mut plan = Words::parse(&flags)?.plan()?;
    plan.output.html = html;
    run(&plan, None)
}

pub fn report(flags: &RecordFlags) -> Result<(), Error> {
    let mut notes = Vec::new();
    let output = flags.report.output(&mut notes);
    check_distinct(&files_of(&output), [flags.path.as_path()])?;
    let (files, mut live) = (Files::reserve(&output)?, Live::new(&output, None)?);
    let adjust = |facts: &mut Facts| {
        flags.report.select(&mut facts.selection, &mut notes);
        facts.label = output.label.clone().or(facts.label.take());
        facts.metadata.extend_from_slice(&output.metadata);
    };
    let outcome = rebuild(
        &flags.path,
        output.save.as_ref().is_some_and(|save| save.detailed),
        adjust,
        &mut live,
    )?;
    tell_notes(&notes);
    tell_notes(&outcome.facts.notes);
    let figures = deliver(files, &outcome, live)?;
    if !outcome.flaws.is_empty() {
        return Err(Error::Shards(outcome.flaws));
    }
    check_figures(&output, &figures)
}

/// The files come first, so that a closed or blocked stdout cannot cost them.
fn deliver(files: Files<'_>, outcome: &RunResult, live: Live) -> Result<SavedResult, OutputError> {
    let report = Report::new(outcome);
    let (written, trouble) = files.write(&report, live);
    if !matches!(outcome.stop, Some(Stop::Unreachable { .. })) {
        show(&report);
        written.iter().for_each(|(what, path)| tell_saved(what, path));
    }
    trouble.map(|()| report.figures())
}

pub fn check_stop(outcome: &RunResult) -> Result<(), Error> {
    match outcome.stop.clone() {
        Some(Stop::Interrupted) => Err(Error::Interrupted),
        Some(Stop::Unreachable { origin, failure }) => {
            Err(RunError::Unreachable { origin, failure }.into())
        }
        Some(Stop::Hopeless(failure)) => Err(Error::Hopeless(failure)),
        Some(Stop::Broken(cause)) => Err(Error::Broken(cause)),
        Some(Stop::Decided | Stop::Incomplete) | None => Ok(()),
    }
}

fn check_figures(output: &Output, figures: &SavedResult) -> Result<(), Error> {
    conclude(
        output,
        figures.get("completed") != 0,
        figures.is_client_limited(),
        broken(&output.assertions, figures).collect(),
    )
}

pub fn conclude(
    output: &Output,
    has_success: bool,
    is_client_limited: bool,
    broken: Vec<String>,
) -> Result<(), Error> {
    if !has_success {
        Err(Error::NoSuccess)
    } else if output.fail_if_client_limited && is_client_limited {
        Err(Error::ClientLimited)
    } else if broken.is_empty() {
        Ok(())
    } else {
        Err(Error::Unmet(broken))
    }
}

pub fn broken(assertions: &[Assertion], figures: &SavedResult) -> impl Iterator<Item = String> {
    assertions.iter().filter_map(|assertion| {
        let value = figures.figure(assertion.figure);
        let found =
            value.map_or("missing".to_owned(), |value| ((value * 1e3).round() / 1e3).to_string());
        (!assertion.holds_for(value)).then(|| {
            format!("{} does not hold, since {} is {found}", assertion.text, assertion.figure.key())
        })
    })
}
