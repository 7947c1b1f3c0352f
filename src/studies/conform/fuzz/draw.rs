//! Draws a random script.
//!
//! Each script may use only a random part of all features. Some then have a few features often, which
//! finds more than giving every script a little of everything.

use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::seq::{IndexedRandom, IteratorRandom};
use strum::VariantArray;

use crate::mock::{AWKWARD_TOKENS, Chaos, Choice, Feature, Features, Scope};
use crate::studies::conform::api::{Api, ErrorForm, Finish, Part, USAGE};
use crate::studies::conform::script::{PACE, Script, Step};
use crate::studies::conform::stream::{Ending, Split};

/// Characters of each length in UTF-8.
const LETTERS: [char; 5] = ['a', ' ', '\u{e9}', '\u{65e5}', '\u{1f30a}'];
/// The bytes near which a cut most often does harm.
const DELIMITERS: &[u8] = b"\r\n:\\";

/// Only a stream `for_gateway` may have a pause or a hang-up.
pub fn script(api: Api, for_gateway: bool, rng: &mut Rng) -> Script {
    let mut script = reply(api, for_gateway, rng);
    let share = rng.random_range(0.03..0.3);
    let is_chosen = |feature: &Feature| {
        rng.random_bool(if feature.scope() == Scope::LineEnds { 0.3 } else { share })
    };
    let features = Features::from_iter(Feature::VARIANTS.iter().copied().filter(is_chosen));
    let mut chaos = Chaos::new(rng.random(), Choice::Always(features));
    // Without chunks, a lost connection would be a clean end.
    let is_cut = script.delivery.ending != Ending::Clean;
    script.delivery.features =
        chaos.draw(Scope::Response, |it| !(is_cut && it == Feature::CloseDelimited));
    script.delivery.features.extend(chaos.draw(Scope::Chunk, |_| true));
    let (kept_share, joined_share) = (pick(rng, &[0.4, 1.0]), pick(rng, &[0.0, 0.0, 0.5, 1.0]));
    for step in &mut script.steps {
        step.features = chaos.draw_for_event(|_| true);
        step.features.retain(|it| it.scope() == Scope::LineEnds || rng.random_bool(kept_share));
        step.joins_next = rng.random_bool(joined_share);
        // A subject may fairly cut a huge error short.
        if rng.random_ratio(1, 12) && !matches!(step.part, Part::Error(_)) {
            step.padding = 2_f64.powf(rng.random_range(0.0..17.0)) as usize;
        }
    }
    script.delivery.split =
        pick(rng, &[Split::Both, Split::Both, Split::Both, Split::Writes, Split::Chunks]);
    if rng.random_ratio(1, 12)
        && !is_cut
        && !script.delivery.features.contains(&Feature::CloseDelimited)
    {
        script.delivery.has_length = true;
    }
    // A pause takes as long as twenty other streams.
    if for_gateway && rng.random_ratio(1, 30) {
        add_pause(&mut script, rng);
    }
    let most_cuts = pick(rng, &[0, 1, 2, 5]);
    script.cut(|bytes| {
        (0..rng.random_range(0..=most_cuts)).filter_map(|_| cut_in(bytes, rng)).collect()
    })
}

/// Pauses after one token. A reader may wait to see whether LF follows a CR, so no pause follows one.
fn add_pause(script: &mut Script, rng: &mut Rng) {
    let may_end_in_cr = |step: &Step| {
        [Feature::Cr, Feature::MixedLineEnds].iter().any(|it| step.features.contains(it))
    };
    let tokens = script
        .steps
        .iter_mut()
        .filter(|it| it.part.is_output() && !it.shares_event && !may_end_in_cr(it));
    if let Some(step) = tokens.choose(rng) {
        (step.rest, step.joins_next, script.delivery.split) = (Some(PACE), false, Split::Both);
    }
}

/// Draws what the reply says and, apart from that, how it ends.
fn reply(api: Api, for_gateway: bool, rng: &mut Rng) -> Script {
    let mut parts = Vec::new();
    if rng.random_ratio(1, 6) {
        parts.extend((0..rng.random_range(1..3)).map(|_| Part::Reasoning(text(rng))));
    }
    parts.extend((0..rng.random_range(1..5)).map(|_| Part::Text(text(rng))));
    if rng.random_ratio(1, 5) {
        parts.extend((0..pick(rng, &[1, 1, 2])).flat_map(|index| tool_call(index, rng)));
    }
    let mut script = match rng.random_range(0..100) {
        0 if for_gateway => Script::unfinished(api, parts).ending(Ending::HangUpInSilence),
        0..5 => Script::unfinished(api, parts),
        5..10 => {
            let ending =
                pick(rng, &[Ending::Close, Ending::Close, Ending::CloseInWrite, Ending::Reset]);
            Script::unfinished(api, parts).ending(ending)
        }
        10..16 => {
            let form = pick(rng, &[ErrorForm::Usual, ErrorForm::Usual, ErrorForm::Other]);
            Script::unfinished(api, parts).then([Part::Error(form)])
        }
        16..28 => Script::unfinished(api, parts).then([Part::Finish(Finish::Length), Part::End]),
        _ => Script::of(api, parts),
    };
    if script.steps.last().is_some_and(|last| last.part == Part::End) && rng.random_ratio(1, 3) {
        script.steps.insert(script.steps.len() - 1, Part::Usage(USAGE).into());
    }
    let may_share =
        |step: &&mut Step| matches!(step.part, Part::Text(_) | Part::Finish(_) | Part::Usage(_));
    for step in script.steps.iter_mut().filter(may_share) {
        step.shares_event = api == Api::Chat && rng.random_ratio(1, 6);
    }
    script
}

fn text(rng: &mut Rng) -> String {
    match rng.random_range(0..4) {
        0 => format!(" word{}", rng.random_range(0..100)),
        1 => (0..rng.random_range(1..4)).map(|_| pick(rng, &AWKWARD_TOKENS)).collect(),
        _ => {
            let len = 2_f64.powf(rng.random_range(0.0..7.0)) as usize;
            (0..len).map(|_| pick(rng, &LETTERS)).collect()
        }
    }
}

fn tool_call(index: usize, rng: &mut Rng) -> [Part; 3] {
    let arguments = serde_json::json!({"say": text(rng)}).to_string();
    let middle = arguments.floor_char_boundary(rng.random_range(1..arguments.len()));
    let piece = |text: &str| Part::Arguments { index, text: text.to_owned() };
    [Part::Call { index, name: "echo" }, piece(&arguments[..middle]), piece(&arguments[middle..])]
}

/// Draws a place to cut: anywhere, or beside a delimiter, or inside a character or a field's name.
fn cut_in(bytes: &[u8], rng: &mut Rng) -> Option<usize> {
    let is_delicate = |at: &usize| !bytes[*at].is_ascii() || DELIMITERS.contains(&bytes[*at]);
    let starts_line = |at: &usize| *at == 0 || matches!(bytes[at - 1], b'\r' | b'\n');
    let places = match rng.random_range(0..3) {
        0 => Vec::from_iter((0..bytes.len()).filter(is_delicate)),
        1 => Vec::from_iter((0..bytes.len()).filter(starts_line).map(|at| at + 1)),
        _ => Vec::from_iter(0..bytes.len()),
    };
    Some(places.choose(rng)? + rng.random_range(0..2))
}

fn pick<T: Copy, const N: usize>(rng: &mut Rng, choices: &[T; N]) -> T {
    choices[rng.random_range(0..N)]
}
