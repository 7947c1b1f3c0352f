//! Draws the [`Features`] of a reply from a seed, to test a client's parsers.

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{RngExt, SeedableRng};
use strum::VariantArray;

use super::feature::{Feature, Features, Scope};

/// Token texts that may trip a parser.
pub const AWKWARD_TOKENS: [&str; 11] = [
    " plain",
    " caf\u{e9}",
    "\u{65e5}\u{672c}",
    "\u{1f30a}",
    "\n\n",
    "\r\ndata: x",
    "\u{2028}\u{85}",
    "\"}]}",
    "\\",
    " [DONE]",
    "\u{feff}",
];
const MAX_PADDING: usize = 1 << 20;

/// Which features a stream may have.
#[derive(Clone, Debug)]
pub enum Choice {
    /// Each of these comes now and then.
    Sometimes(Features),
    /// Each of these comes wherever it can.
    Always(Features),
}

impl Choice {
    pub fn any() -> Self {
        Self::Sometimes(Feature::VARIANTS.iter().copied().collect())
    }
}

/// The source of one reply's features.
pub struct Chaos {
    rng: Xoshiro256PlusPlus,
    choice: Choice,
    /// The feature, if any, that sets the ends of all lines of this reply.
    line_ends: Option<Feature>,
    /// All features that have been drawn.
    pub used: Features,
}

/// A feature that comes now and then is drawn once in this many times.
fn rarity(feature: Feature) -> u32 {
    match (feature, feature.scope()) {
        (Feature::HugeEvent, _) => 1000,
        (Feature::CloseDelimited, _) => 50,
        (Feature::NoSpace | Feature::MultiLine | Feature::EscapedText, _) => 4,
        (_, Scope::Event) => 12,
        (_, Scope::Free) => 1,
        _ => 5,
    }
}

impl Chaos {
    pub fn new(seed: u64, choice: Choice) -> Self {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let (Choice::Sometimes(features) | Choice::Always(features)) = &choice;
        let line_ends = features.iter().filter(|it| it.scope() == Scope::LineEnds);
        let plain = matches!(choice, Choice::Sometimes(_)).then_some(None);
        let line_ends = line_ends.copied().map(Some).chain(plain).choose(&mut rng).flatten();
        Self { rng, choice, line_ends, used: Features::new() }
    }

    pub fn one_in(&mut self, count: u32) -> bool {
        self.rng.random_ratio(1, count)
    }

    /// Draws those features of `scope` that are possible where they are needed.
    pub fn draw(&mut self, scope: Scope, is_possible: impl Fn(Feature) -> bool) -> Features {
        let all = Feature::VARIANTS.iter().copied().filter(|it| it.scope() == scope);
        all.filter(|feature| is_possible(*feature) && self.has(*feature)).collect()
    }

    /// Draws the features of one event, its line ends included.
    pub fn draw_for_event(&mut self, is_possible: impl Fn(Feature) -> bool) -> Features {
        let line_ends = self.line_ends.filter(|feature| is_possible(*feature));
        self.used.extend(line_ends);
        self.draw(Scope::Event, is_possible).into_iter().chain(line_ends).collect()
    }

    /// Draws the size of an event's padding, which is usually zero.
    pub fn padding(&mut self) -> usize {
        if self.has(Feature::HugeEvent) { self.rng.random_range(1..MAX_PADDING) } else { 0 }
    }

    pub fn token(&mut self) -> Option<&'static str> {
        self.has(Feature::AwkwardText).then(|| AWKWARD_TOKENS.choose(&mut self.rng).copied())?
    }

    /// Picks how many of `len` bytes to send next: often all, and often very few. `split` is the feature
    /// that allows fewer than all.
    pub fn piece_len(&mut self, len: usize, split: Feature) -> usize {
        if !self.has(split) {
            return len;
        }
        let most = [len, len, len, 3].choose(&mut self.rng).map_or(len, |most| len.min(*most));
        if self.one_in(2) { most } else { self.rng.random_range(1..=most.max(1)).min(len) }
    }

    fn has(&mut self, feature: Feature) -> bool {
        let is_drawn = match &self.choice {
            Choice::Always(features) => features.contains(&feature),
            Choice::Sometimes(features) => {
                features.contains(&feature) && self.rng.random_ratio(1, rarity(feature))
            }
        };
        self.used.extend(is_drawn.then_some(feature));
        is_drawn
    }
}
