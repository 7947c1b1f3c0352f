//! Chooses the requests that are closed early, as by users who press stop.

use crate::record::{Nanos, digest};

#[derive(Clone, Copy, Debug)]
pub struct Cancelling {
    /// Above zero, and up to one.
    pub share: f64,
    pub after: Nanos,
    pub seed: u64,
}

impl Cancelling {
    /// One request is drawn from each stretch of `1 / share`, so that the share holds in a short run
    /// too, and no pattern falls in step with the servers' or the turns'.
    pub(super) fn for_request(self, index: u64) -> Option<Nanos> {
        // In billionths, since 0.3 is no float.
        const WHOLE: u128 = 1_000_000_000;
        let share = ((self.share * WHOLE as f64).round() as u128).max(1);
        let window = u128::from(index) * share / WHOLE;
        let [first, end] = [window, window + 1].map(|nth| (nth * WHOLE).div_ceil(share));
        let chosen = first + u128::from(digest((self.seed, window))) % (end - first).max(1);
        (chosen == index.into()).then_some(self.after)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_share_holds_at_any_count_and_favours_no_server() {
        for (share, of_ten) in [(0.3, 3), (0.5, 5), (0.9, 9), (1.0, 10)] {
            let cancelling = Cancelling { share, after: Nanos::ZERO, seed: 1 };
            let chosen = |count| (0..count).filter(move |n| cancelling.for_request(*n).is_some());
            assert_eq!([10, 1000].map(|count| chosen(count).count()), [of_ten, of_ten * 100]);
            let even = chosen(1000).filter(|index| index % 2 == 0).count();
            assert!(even.abs_diff(of_ten * 50) <= 60, "{share}: {even}");
        }
    }
}
