//! The figures of a single request, and the gaps between its tokens.

mod audio;
mod cross_check;
mod figures;
mod gaps;
mod output_tokens;

pub use self::audio::{AudioFigures, PcmFormat, Sound};
pub use self::cross_check::{CrossCheck, Discrepancy};
pub use self::figures::{FASTEST_TOKEN, RequestFigures};
pub use self::gaps::{GapBounds, Gaps, gaps, longest_gap, longest_gap_bounds};
pub use self::output_tokens::{CountSource, CountTokens, count_output};
