//! `tokenwire conform`: tests a gateway's or a client's handling of streams, from both of its sides.
//!
//! Each of the `cases` is a `script`, which becomes a `stream` of bytes in one `api`. The `player` has the
//! `upstream` send that stream while it asks the `gateway` or the `adapter` for it, and the `judge` holds
//! the `answer` against the script. `fuzz` does the same with random scripts.

mod adapter;
mod answer;
mod api;
mod cases;
mod fuzz;
mod gateway;
mod judge;
mod patience;
mod player;
mod report;
mod results;
mod saved_stream;
mod script;
mod settings;
mod stream;
mod subject;
#[cfg(test)]
mod tests;
mod upstream;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use self::api::Api;
use self::cases::{CONTROL, Case, Procedure};
use self::fuzz::{Fuzzer, traits_of};
use self::judge::{Outcome, Reason};
use self::player::{Player, Trial};
use self::results::{CaseRow, EarlyEnd, FoundRow, Results};
pub use self::settings::ConformSettings;
use self::settings::Pattern;
use self::stream::Stream;
use super::StudyError;
use crate::record::Nanos;
use crate::render::files::{OutputError, Paths};
use crate::run::{Listener, RunError};
use crate::sys;

const PROGRESS_EVERY: Nanos = Nanos::from_secs(5);

/// Plays the cases and any fuzzing, and then saves and shows the results. It fails if the subject has.
pub fn run(
    settings: &ConformSettings,
    interrupt: &Arc<AtomicBool>,
    listener: &dyn Listener,
) -> Result<(), StudyError> {
    let replayed = settings.replay.as_deref().map(saved_stream::read).transpose()?;
    let api = replayed.as_ref().map_or(settings.backend, |stream| stream.api);
    let mut cases = chosen_cases(api, settings)?;
    let adapter_files = settings.command.iter().map(Path::new).filter(|word| word.is_file());
    let inputs = settings.replay.iter().chain(&settings.ca_cert).map(|path| path.as_path());
    let mut paths = Paths::new(interrupt).reading(inputs.chain(adapter_files));
    let json = paths.claim_given(settings.json.as_ref(), "--json")?;
    let junit = paths.claim_given(settings.junit.as_ref(), "--junit")?;
    let html = paths.claim_given(settings.html.as_ref(), "--html")?;
    if settings.fuzz.is_some() {
        saved_stream::check_folder(&settings.result_dir, &paths)?;
    }

    let (mut player, mut results) = subject::connect(settings, api, interrupt)?;
    if replayed.is_some() {
        cases.truncate(1);
    }
    play_cases(&cases, settings, &mut player, &mut results, listener);
    let mut unsaved = Vec::new();
    match (replayed.zip(settings.replay.as_deref()), settings.fuzz) {
        _ if results.early_end.is_some() => {}
        (Some((stream, file)), _) => replay(stream, file, &mut player, &mut results),
        (None, Some(time)) => {
            let fuzzer =
                Fuzzer { api, seed: settings.seed, time, avoided: known_traits(api, settings) };
            let fuzzed = fuzzer.run(&mut player, listener);
            results.fuzzed_streams = Some(fuzzed.streams);
            for found in fuzzed.found {
                let saved =
                    saved_stream::save(&found.trial.exchange.stream, &settings.result_dir, &paths);
                let file = saved.map_err(|error| unsaved.push(error)).ok().map(|it| it.path);
                results.found.push(FoundRow::new(
                    &found.trial,
                    file.as_deref(),
                    found.traits,
                    &results.secrets,
                ));
            }
        }
        (None, None) => {}
    }
    if player.is_interrupted() {
        results.early_end = Some(EarlyEnd::Interrupted);
    }
    drop(player);

    let written = [
        json.map(|file| ("the results", file.write(|out| report::write_json(&results, out)))),
        junit
            .map(|file| ("the JUnit report", file.write(|out| report::write_junit(&results, out)))),
        html.map(|file| ("the page", file.write(|out| report::page(&results).write_html(out)))),
    ];
    listener.handle_answer(&report::console(&results));
    for (what, file) in written.into_iter().flatten() {
        unsaved.extend(file.map(|file| listener.handle_saved(what, &file)).err());
    }
    OutputError::check_all(unsaved)?;
    match report::failure(&results) {
        _ if results.early_end == Some(EarlyEnd::Interrupted) => Err(RunError::Interrupted.into()),
        Some(failure) => Err(RunError::Unmet(vec![failure]).into()),
        None => Ok(()),
    }
}

/// The control case is always among them, and comes first.
fn chosen_cases(api: Api, settings: &ConformSettings) -> Result<Vec<Case>, StudyError> {
    let mut cases = cases::all(api);
    let is_unused = |pattern: &&Pattern| !cases.iter().any(|case| pattern.matches(&case.id));
    if let Some(unused) = settings.cases.iter().chain(&settings.known_failures).find(is_unused) {
        let mut families =
            Vec::from_iter(cases.iter().filter_map(|it| Some(it.id.split_once('/')?.0)));
        families.dedup();
        return Err(StudyError::NoSuchCase {
            pattern: unused.text().to_owned(),
            families: families.join(", "),
        });
    }
    let chosen = &settings.cases;
    cases.retain(|case| {
        case.id == CONTROL || chosen.is_empty() || chosen.iter().any(|it| it.matches(&case.id))
    });
    Ok(cases)
}

fn is_known(case: &Case, settings: &ConformSettings) -> bool {
    case.id != CONTROL && settings.known_failures.iter().any(|pattern| pattern.matches(&case.id))
}

/// What fuzzing must avoid, so that it does not find the known failures again.
fn known_traits(api: Api, settings: &ConformSettings) -> Vec<fuzz::Traits> {
    let known = cases::all(api).into_iter().filter(|case| is_known(case, settings));
    let single = known.filter(|case| matches!(case.procedure, Procedure::Once(_)));
    let traits =
        single.flat_map(|case| Vec::from_iter(case.procedure.scripts().iter().map(traits_of)));
    traits.filter(|traits| !traits.is_empty()).collect()
}

fn play_cases(
    cases: &[Case],
    settings: &ConformSettings,
    player: &mut Player<'_>,
    results: &mut Results,
    listener: &dyn Listener,
) {
    let (api, mut told_at) = (results.backend, sys::now());
    for (case, done) in cases.iter().zip(0..) {
        let began = sys::now();
        if began > told_at + PROGRESS_EVERY && results.early_end.is_none() {
            listener.handle_progress(&format_args!("Played {done} of {} cases.", cases.len()));
            told_at = began;
        }
        let trial = match case.id.as_str() {
            _ if results.early_end.is_some() || player.is_interrupted() => Err(Reason::NotRun),
            _ if case.procedure.needs_gateway() && !player.is_gateway() => {
                Err(Reason::NeedsGateway)
            }
            CONTROL => Ok(player.play_control(api)),
            _ => player.play_case(&case.procedure).ok_or(Reason::NotRun),
        };
        let mut row =
            CaseRow::new(&case.id, case.rule, trial.as_ref(), sys::now() - began, &results.secrets);
        if let Ok(trial) = trial {
            results.early_end = early_end_after(case, &trial, player, api);
        }
        if is_known(case, settings) {
            row.excuse();
        }
        results.cases.push(row);
    }
}

/// Says why no further case can be played, if that is so.
fn early_end_after(
    case: &Case,
    trial: &Trial,
    player: &mut Player<'_>,
    api: Api,
) -> Option<EarlyEnd> {
    let has_failed = trial.outcome() == Outcome::Fail;
    if case.id == CONTROL {
        return has_failed.then(|| subject::what_to_check(trial, player));
    }
    let was_healthy = trial.answer.as_ref().is_some_and(|answer| answer.error.is_none());
    let is_down = (has_failed || !was_healthy) && !player.recovers(api) && !player.is_interrupted();
    is_down.then(|| EarlyEnd::GatewayDown { after: case.id.clone() })
}

fn replay(stream: Stream, file: &Path, player: &mut Player<'_>, results: &mut Results) {
    let began = sys::now();
    let needs_gateway = stream.delivery.ending.is_hang_up() && !player.is_gateway();
    let trial = if needs_gateway { Err(Reason::NeedsGateway) } else { Ok(player.play(stream)) };
    let rule = "A saved stream gives what its file expects";
    results.cases.push(CaseRow::new(
        "replay",
        rule,
        trial.as_ref(),
        sys::now() - began,
        &results.secrets,
    ));
    if let Some(trial) = trial.ok().filter(|trial| trial.outcome() == Outcome::Fail) {
        results.found.push(FoundRow::new(
            &trial,
            Some(file),
            fuzz::Traits::new(),
            &results.secrets,
        ));
    }
}
