//! A body that opens with a JSON document, and when each part of it came.

use serde::de::IgnoredAny;

use super::Arrival;

#[derive(Default)]
pub struct Document {
    bytes: Vec<u8>,
    /// Where each read that held more than white space ended.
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

    /// The document with the arrival of its last byte, and then the reads of whatever follows it.
    pub fn split(&self) -> (&[u8], Arrival, impl Iterator<Item = (&[u8], Arrival)>) {
        let all = self.bytes.trim_ascii_end();
        // An event begins a line, and most documents are one line, so few are parsed twice.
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
