//! Chooses the requests that are cancelled early, as when a user presses stop.

use crate::record::{Nanos, digest};

#[derive(Clone, Copy, Debug)]
pub struct Cancellation {
    /// The share of requests to cancel. It is above 0 and at most 1.
    pub share: f64,
    /// How long after a request is sent its connection is closed.
    pub after: Nanos,
    pub seed: u64,
}

impl Cancellation {
    /// Says when the request with this index is cancelled, if it is.
    ///
    /// The requests are cut into windows of `1 / share`, and one is picked at random from each. So
    /// the share holds even in a short run, and the picks do not line up with the rotation of
    /// servers or with the turns of conversations.
    pub(super) fn for_request(self, index: u64) -> Option<Nanos> {
        // The share is counted in billionths, because a float cannot hold 0.3 exactly.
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
            let cancelling = Cancellation { share, after: Nanos::ZERO, seed: 1 };
            let chosen = |count| (0..count).filter(move |n| cancelling.for_request(*n).is_some());
            assert_eq!([10, 1000].map(|count| chosen(count).count()), [of_ten, of_ten * 100]);
            let even = chosen(1000).filter(|index| index % 2 == 0).count();
            assert!(even.abs_diff(of_ten * 50) <= 60, "{share}: {even}");
        }
    }
}
