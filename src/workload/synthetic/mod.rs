//! Synthetic text of chosen lengths.

mod hash_list;
mod length_draw;
mod sequence_distribution;
mod text;

pub use self::hash_list::HashList;
pub use self::length_draw::LengthDraw;
pub use self::sequence_distribution::{
    LengthDistribution, LengthPair, SequenceDistribution, parse_deviation, parse_distribution,
};
pub use self::text::{OWN_WORDS, TextMaker, WordTable};
