//! Shrinks a failing script. A simpler one takes its place if it fails in the same way, until none does.

use crate::mock::Features;
use crate::record::Nanos;
use crate::studies::conform::api::{Finish, Part};
use crate::studies::conform::judge::Reason;
use crate::studies::conform::player::{Player, Trial};
use crate::studies::conform::script::{Script, Step};
use crate::studies::conform::stream::{Ending, Split};
use crate::sys;

/// Shrinking one failure takes this long at most. Only a subject that hangs or starts slowly needs it all.
const TIME: Nanos = Nanos::from_secs(20);

pub fn shrink(mut script: Script, mut trial: Trial, player: &mut Player<'_>) -> (Script, Trial) {
    let (deadline, kind) = (sys::now() + TIME, trial.reason.as_ref().map(Reason::kind));
    // A failure that needs luck would not come again from its saved file, so it must come twice. A hang
    // takes too long for that.
    let tries = if matches!(trial.reason, Some(Reason::Hang(_))) { 1 } else { 2 };
    // Going on from the same place in the list spares trying again what has just been tried.
    let (mut place, mut untried) = (0, usize::MAX);
    loop {
        let mut candidates = simpler(&script);
        untried = untried.min(candidates.len());
        let mut better = None;
        while better.is_none() && untried > 0 && sys::now() < deadline && !player.is_interrupted() {
            place %= candidates.len();
            let mut fails = |_| {
                let trial = player.play(candidates[place].to_stream());
                (trial.reason.as_ref().map(Reason::kind) == kind).then_some(trial)
            };
            better = (0..tries)
                .map(&mut fails)
                .collect::<Option<Vec<_>>>()
                .and_then(|mut all| all.pop());
            (place, untried) = (place + usize::from(better.is_none()), untried - 1);
        }
        let Some(failed) = better else { return (script, trial) };
        (script, trial, untried) = (candidates.swap_remove(place), failed, usize::MAX);
    }
}

/// Returns the scripts that are one change simpler, with the largest changes first.
fn simpler(script: &Script) -> Vec<Script> {
    let (mut all, lengths) =
        (Vec::new(), Vec::from_iter(script.bytes_of_steps().iter().map(Vec::len)));
    let mut add = |change: &dyn Fn(&mut Script)| {
        let mut changed = script.clone();
        change(&mut changed);
        if changed != *script {
            let shifted = with_cuts_from_the_end(&changed, &lengths);
            all.extend([changed].into_iter().chain(shifted));
        }
    };
    add(&|it| it.delivery.features.clear());
    let for_all_steps: [fn(&mut Step); 6] = [
        |step| step.features.clear(),
        |step| step.cuts.clear(),
        |step| step.padding = 0,
        |step| step.rest = None,
        |step| step.joins_next = false,
        |step| step.shares_event = false,
    ];
    for change in for_all_steps {
        add(&|it| it.steps.iter_mut().for_each(change));
    }
    add(&|it| remove_calls(it, 0));
    add(&|it| remove_calls(it, 1));
    add(&empty_the_arguments);
    add(&|it| it.delivery.has_length = false);
    add(&|it| replace_finish(it, Finish::Length));
    add(&|it| it.delivery.split = Split::Both);
    add(&|it| it.delivery.ending = Ending::Clean);
    add(&finish);
    let outputs = script
        .steps
        .iter()
        .filter(|it| matches!(it.part, Part::Text(_) | Part::Call { .. }))
        .count();
    for (nth, step) in script.steps.iter().enumerate() {
        if matches!(
            (&step.part, outputs),
            (Part::Reasoning(_) | Part::Usage(_), _) | (Part::Text(_), 2..)
        ) {
            add(&|it| drop(it.steps.remove(nth)));
        }
    }
    let of_steps = script.steps.iter().flat_map(|step| &step.features);
    for feature in Features::from_iter(of_steps.chain(&script.delivery.features).copied()) {
        add(&|it| {
            it.delivery.features.remove(&feature);
            it.steps.iter_mut().for_each(|step| _ = step.features.remove(&feature));
        });
    }
    for (nth, step) in script.steps.iter().enumerate() {
        for change in for_all_steps {
            add(&|it| change(&mut it.steps[nth]));
        }
        (0..step.cuts.len()).for_each(|cut| add(&|it| _ = it.steps[nth].cuts.remove(cut)));
        for divisor in [2, 8] {
            add(&|it| it.steps[nth].padding -= step.padding / divisor);
        }
        if let Part::Text(text) | Part::Reasoning(text) = &step.part {
            for text in simpler_texts(text) {
                add(&|it| set_text(&mut it.steps[nth], &text));
            }
        }
    }
    all
}

/// A cut is an offset from its step's start, so shortening the step moves it off its place. This returns
/// the script with its cuts as far from the ends as they were when the steps had these `lengths`.
fn with_cuts_from_the_end(script: &Script, lengths: &[usize]) -> Option<Script> {
    let mut shifted = Some(script).filter(|it| it.steps.len() == lengths.len())?.clone();
    for ((step, bytes), earlier) in
        shifted.steps.iter_mut().zip(script.bytes_of_steps()).zip(lengths)
    {
        step.cuts
            .iter_mut()
            .for_each(|cut| *cut = cut.saturating_sub(earlier.saturating_sub(bytes.len())));
    }
    (shifted != *script).then_some(shifted)
}

/// Removes all calls but the first `kept`, unless the reply would then be empty.
fn remove_calls(script: &mut Script, kept: usize) {
    if kept == 0 && !script.steps.iter().any(|step| matches!(step.part, Part::Text(_))) {
        return;
    }
    script.steps.retain(|step| {
        !matches!(step.part, Part::Call { index, .. } | Part::Arguments { index, .. } if index >= kept)
    });
    replace_finish(script, Finish::ToolCalls);
}

/// Replaces this finish reason by the one that suits the reply.
fn replace_finish(script: &mut Script, old: Finish) {
    let usual = script.usual_finish();
    for step in script.steps.iter_mut().filter(|step| step.part == Part::Finish(old)) {
        step.part = Part::Finish(usual);
    }
}

fn empty_the_arguments(script: &mut Script) {
    let is_piece = |step: &Step| matches!(step.part, Part::Arguments { .. });
    script.steps.dedup_by(|later, earlier| is_piece(later) && is_piece(earlier));
    for step in &mut script.steps {
        if let Part::Arguments { text, .. } = &mut step.part {
            "{}".clone_into(text);
        }
    }
}

/// Gives a reply that ends early its proper end.
fn finish(script: &mut Script) {
    if script.steps.last().is_some_and(|step| step.part != Part::End) {
        script.steps.retain(|step| !matches!(step.part, Part::Error(_)));
        script.steps.extend([Part::Finish(script.usual_finish()), Part::End].map(Step::from));
        script.delivery.ending = Ending::Clean;
    }
}

fn set_text(step: &mut Step, new: &str) {
    if let Part::Text(text) | Part::Reasoning(text) = &mut step.part {
        new.clone_into(text);
    }
}

/// Returns a plain letter, and then the text without each half, each quarter and each eighth.
fn simpler_texts(text: &str) -> Vec<String> {
    let chars = Vec::from_iter(text.chars());
    let mut texts = vec!["a".to_owned()];
    for len in [2, 4, 8].map(|parts| chars.len().div_ceil(parts).max(1)) {
        for start in (0..chars.len()).step_by(len).filter(|_| len < chars.len()) {
            let rest =
                String::from_iter(chars[..start].iter().chain(chars.iter().skip(start + len)));
            texts.extend((!texts.contains(&rest)).then_some(rest));
        }
    }
    texts
}
