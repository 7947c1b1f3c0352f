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
    let mut all = Vec::new();
    let mut add = |change: &dyn Fn(&mut Script)| {
        let mut changed = script.clone();
        change(&mut changed);
        all.extend((changed != *script).then_some(changed));
    };
    add(&|it| it.delivery.features.clear());
    let for_all_steps: [fn(&mut Step); 5] = [
        |step| step.features.clear(),
        |step| step.cuts.clear(),
        |step| step.padding = 0,
        |step| step.joins_next = false,
        |step| step.shares_event = false,
    ];
    for change in for_all_steps {
        add(&|it| it.steps.iter_mut().for_each(change));
    }
    add(&remove_calls);
    add(&|it| it.delivery.split = Split::Both);
    add(&|it| it.delivery.ending = Ending::Clean);
    add(&finish);
    let texts = script.steps.iter().filter(|step| matches!(step.part, Part::Text(_))).count();
    for (nth, step) in script.steps.iter().enumerate() {
        if matches!(
            (&step.part, texts),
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

fn remove_calls(script: &mut Script) {
    script.steps.retain(|step| !matches!(step.part, Part::Call { .. } | Part::Arguments { .. }));
    for step in script.steps.iter_mut().filter(|step| step.part == Part::Finish(Finish::ToolCalls))
    {
        step.part = Part::Finish(Finish::Stop);
    }
}

/// Gives a reply that ends early its proper end.
fn finish(script: &mut Script) {
    if script.steps.last().is_some_and(|step| step.part != Part::End) {
        script.steps.retain(|step| !matches!(step.part, Part::Error(_)));
        script.steps.extend([Part::Finish(Finish::Stop), Part::End].map(Step::from));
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
