//! Detects a server that closes every connection after one reply, without `Connection: close`.
//!
//! Against such a server, every reuse of a connection would cost a replay.

/// Reuse is given up after this many connections in a row were stale at their second request.
const MAX_STALE_REUSES: u32 = 3;
/// Reuse is tried again after this many replies, then after twice as many, and so on.
const FIRST_RECHECK: u64 = 64;

#[derive(Debug, Default)]
pub struct ReuseDetector {
    stale_in_a_row: u32,
    /// The number of replies since reuse was given up.
    replies: u64,
}

impl ReuseDetector {
    /// Notes that a request met a stale connection. `nth` is the request's number on that
    /// connection, from one.
    pub fn handle_stale(&mut self, nth: u32) {
        self.stale_in_a_row = self.stale_in_a_row.saturating_add(u32::from(nth == 2));
    }

    /// Notes a reply to the `nth` request on a connection, and returns whether to keep the
    /// connection for another request.
    #[inline]
    pub fn handle_answer(&mut self, nth: u32) -> bool {
        if nth > 1 {
            *self = Self::default();
        }
        if self.stale_in_a_row < MAX_STALE_REUSES {
            return true;
        }
        self.replies += 1;
        self.replies >= FIRST_RECHECK && self.replies.is_power_of_two()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gives_up_reuse_but_tries_again_ever_more_rarely() {
        let mut reuse = ReuseDetector::default();
        [2, 2, 7, 1].into_iter().for_each(|nth| reuse.handle_stale(nth));
        assert!(reuse.handle_answer(1));
        reuse.handle_stale(2);
        assert_eq!(
            (1..=1000).filter(|_| reuse.handle_answer(1)).collect::<Vec<_>>(),
            [64, 128, 256, 512]
        );
        assert!(reuse.handle_answer(2) && reuse.handle_answer(1));
    }
}
