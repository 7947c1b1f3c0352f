//! Draws a random script.
//!
//! Each script may use only a random part of all features. Some then have a few features often, which
//! finds more than giving every script a little of everything.

use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::seq::IndexedRandom;
use strum::VariantArray;

use crate::mock::{AWKWARD_TOKENS, Chaos, Choice, Feature, Features, Scope};
use crate::studies::conform::api::{Api, ErrorForm, Part, USAGE};
use crate::studies::conform::script::{Script, Step};
use crate::studies::conform::stream::{Ending, Split};

/// Characters of each length in UTF-8.
const LETTERS: [char; 5] = ['a', ' ', '\u{e9}', '\u{65e5}', '\u{1f30a}'];
/// The bytes near which a cut most often does harm.
const DELIMITERS: &[u8] = b"\r\n:\\";

pub fn script(api: Api, rng: &mut Rng) -> Script {
    let mut script = reply(api, rng);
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
        if rng.random_ratio(1, 12) {
            step.padding = 2_f64.powf(rng.random_range(0.0..17.0)) as usize;
        }
    }
    script.delivery.split =
        pick(rng, &[Split::Both, Split::Both, Split::Both, Split::Writes, Split::Chunks]);
    let most_cuts = pick(rng, &[0, 1, 2, 5]);
    script.cut(|bytes| {
        (0..rng.random_range(0..=most_cuts)).filter_map(|_| cut_in(bytes, rng)).collect()
    })
}

/// Draws what the reply says, and how it ends.
fn reply(api: Api, rng: &mut Rng) -> Script {
    let mut parts = Vec::new();
    if rng.random_ratio(1, 6) {
        parts.extend((0..rng.random_range(1..3)).map(|_| Part::Reasoning(text(rng))));
    }
    parts.extend((0..rng.random_range(1..5)).map(|_| Part::Text(text(rng))));
    let mut script = if rng.random_ratio(1, 7) {
        match rng.random_range(0..3) {
            0 => Script::unfinished(api, parts),
            1 => Script::unfinished(api, parts).ending(Ending::Close),
            _ => Script::unfinished(api, parts).then([Part::Error(ErrorForm::Usual)]),
        }
    } else {
        if rng.random_ratio(1, 6) {
            parts.extend(tool_call(rng));
        }
        let mut script = Script::of(api, parts);
        if rng.random_ratio(1, 3) {
            script.steps.insert(script.steps.len() - 1, Part::Usage(USAGE).into());
        }
        script
    };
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

fn tool_call(rng: &mut Rng) -> [Part; 3] {
    let arguments = serde_json::json!({"say": text(rng)}).to_string();
    let middle = arguments.floor_char_boundary(rng.random_range(1..arguments.len()));
    let piece = |text: &str| Part::Arguments { index: 0, text: text.to_owned() };
    [
        Part::Call { index: 0, name: "echo" },
        piece(&arguments[..middle]),
        piece(&arguments[middle..]),
    ]
}

/// Draws a place to cut: anywhere, or else beside a delimiter or inside a character.
fn cut_in(bytes: &[u8], rng: &mut Rng) -> Option<usize> {
    let is_delicate = |at: &usize| !bytes[*at].is_ascii() || DELIMITERS.contains(&bytes[*at]);
    let places = match rng.random_bool(0.5) {
        true => Vec::from_iter((0..bytes.len()).filter(is_delicate)),
        false => Vec::from_iter(0..bytes.len()),
    };
    Some(places.choose(rng)? + rng.random_range(0..2))
}

fn pick<T: Copy, const N: usize>(rng: &mut Rng, choices: &[T; N]) -> T {
    choices[rng.random_range(0..N)]
}
