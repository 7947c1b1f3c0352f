//! Buffers a body that starts with a JSON document, and remembers when each part of it arrived.

use serde::de::IgnoredAny;

use super::Arrival;

#[derive(Default)]
pub struct Document {
    bytes: Vec<u8>,
    /// The end offset and the arrival of each read that held more than white space.
    reads: Vec<(usize, Arrival)>,
}

impl Document {
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn push(&mut self, piece: &[u8], arrival: Arrival) {
        self.bytes.extend_from_slice(piece);
        if !piece.trim_ascii().is_empty() {
            self.reads.pop_if(|(_, last)| last.stamp == arrival.stamp);
            self.reads.push((self.bytes.len(), arrival));
        }
    }

    /// Returns the JSON document, the arrival of its last byte, and any bytes after the document,
    /// read by read.
    pub fn split(&self) -> (&[u8], Arrival, impl Iterator<Item = (&[u8], Arrival)>) {
        let all = self.bytes.trim_ascii_end();
        // Finding the document's end takes an extra parse. That is needed only if events may follow
        // it, which takes a line break or a final `[DONE]`. Most documents are one line.
        let may_go_on = memchr::memchr(b'\n', all).is_some() || all.ends_with(b"[DONE]");
        let mut values = serde_json::Deserializer::from_slice(all).into_iter::<IgnoredAny>();
        let is_parsed = may_go_on && matches!(values.next(), Some(Ok(_)));
        let end = if is_parsed { values.byte_offset() } else { all.len() };

        let reads = &self.reads[self.reads.partition_point(|(until, _)| *until < end)..];
        let (until, mut completed) = reads.first().copied().unwrap_or((end, Arrival::default()));
        completed.is_exact &= self.bytes[end..until].trim_ascii().is_empty();
        let rest =
            reads.iter().filter(move |_| end < all.len()).scan(end, |from, &(until, arrival)| {
                let until = if until < all.len() { until } else { self.bytes.len() };
                Some((&self.bytes[std::mem::replace(from, until)..until], arrival))
            });
        (&all[..end], completed, rest)
    }
}
