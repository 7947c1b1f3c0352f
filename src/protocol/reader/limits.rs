//! The limits on the size of a reply. A request that exceeds one fails, and the message names the
//! flag that raises it.

use crate::record::{ByteCount, Failure, FailureKind};
use crate::wire::response::MAX_HEAD_BYTES;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The HTTP head.
    pub head: ByteCount,
    /// One event, one line, or a whole JSON reply.
    pub event: ByteCount,
    /// The whole reply, as it is sent.
    pub reply: ByteCount,
    /// The body after decompression.
    pub decompressed: ByteCount,
    pub token_events: u64,
    pub json_depth: usize,
}

impl Limits {
    pub const USUAL: Self = Self {
        head: ByteCount(MAX_HEAD_BYTES as u64),
        event: ByteCount(32 << 20),
        reply: ByteCount(256 << 20),
        decompressed: ByteCount(256 << 20),
        token_events: 1_000_000,
        json_depth: 128,
    };

    /// The limits for a dialect in which each event repeats all the text so far, so that a reply
    /// grows with the square of its length.
    pub const CUMULATIVE: Self =
        Self { reply: ByteCount(8 << 30), decompressed: ByteCount(8 << 30), ..Self::USUAL };

    pub fn head_failure(&self) -> Failure {
        too_large(format!("the head is longer than {}", self.head), "--max-head-bytes")
    }

    pub fn event_failure(&self) -> Failure {
        let what = format!("an event or a whole reply is longer than {}", self.event);
        too_large(what, "--max-event-bytes")
    }

    pub fn reply_failure(&self) -> Failure {
        too_large(format!("the reply is longer than {}", self.reply), "--max-reply-bytes")
    }

    pub fn decompressed_failure(&self) -> Failure {
        let what = format!("the reply decompresses to more than {}", self.decompressed);
        too_large(what, "--max-decompressed-bytes")
    }

    pub fn token_events_failure(&self) -> Failure {
        let what = format!("the reply has more than {} token events", self.token_events);
        too_large(what, "--max-token-events")
    }

    #[inline]
    pub fn check_depth(&self, json: &[u8]) -> Result<(), Failure> {
        // Counting the opening brackets is cheap, and rules out nearly every event.
        let may_be_deep = memchr::memchr2_iter(b'[', b'{', json).nth(self.json_depth).is_some();
        if may_be_deep && depth_of(json) > self.json_depth {
            let what = format!("an event's JSON is more than {} levels deep", self.json_depth);
            return Err(too_large(what, "--max-json-depth"));
        }
        Ok(())
    }
}

fn too_large(what: String, flag: &str) -> Failure {
    Failure::new(FailureKind::TooLarge, format!("{what}; {flag} allows more"))
}

fn depth_of(json: &[u8]) -> usize {
    let (mut depth, mut deepest, mut is_quoted, mut bytes) = (0_usize, 0, false, json.iter());
    while let Some(byte) = bytes.next() {
        match (byte, is_quoted) {
            (b'"', _) => is_quoted = !is_quoted,
            (b'\\', true) => drop(bytes.next()),
            (b'[' | b'{', false) => (depth, deepest) = (depth + 1, deepest.max(depth + 1)),
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    deepest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_nesting_outside_strings_is_depth() {
        let limits = Limits { json_depth: 2, ..Limits::USUAL };
        assert!(limits.check_depth(br#"{"a":[1],"b":["\"[[[["],"c":{}}"#).is_ok());
        assert!(limits.check_depth(br#"{"\\":[[]]}"#).is_err());
    }
}
