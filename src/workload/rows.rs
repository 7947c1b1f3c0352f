//! Draws rows in random order from a JSON array or JSON Lines file of any size.
//!
//! Each row gets a random rank from its position alone. One pass over the file keeps the rows with
//! the lowest ranks that were not drawn yet, and only skips over the others.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use rand::RngExt;
use serde::Deserializer as _;
use serde::de::{DeserializeOwned, DeserializeSeed, IgnoredAny, SeqAccess, Visitor};

use super::Rng;
use super::input::open_text;

/// A random key, then the row's position.
type Rank = (u64, u64);

pub struct Draw {
    /// Absent when rows come in the file's order.
    shuffle: Option<Rng>,
    drawn_up_to: Option<Rank>,
    /// The number of rows in the file, once a pass has been made.
    pub total: u64,
}

impl Draw {
    pub fn new(shuffle: Option<Rng>) -> Self {
        Self { shuffle, drawn_up_to: None, total: 0 }
    }

    /// The next `count` rows, or fewer if no more are left.
    pub fn next_rows<T: DeserializeOwned>(
        &mut self,
        path: &Path,
        count: usize,
    ) -> serde_json::Result<Vec<T>> {
        let mut pass = Pass {
            shuffle: self.shuffle.clone(),
            after: self.drawn_up_to,
            count,
            seen: 0,
            kept: BTreeMap::new(),
        };
        let mut text =
            BufReader::with_capacity(1 << 16, open_text(path).map_err(serde_json::Error::io)?);
        let is_array = starts_an_array(&mut text).map_err(serde_json::Error::io)?;
        let mut json = serde_json::Deserializer::from_reader(text);
        if is_array {
            json.deserialize_seq(&mut pass)?;
            json.end()?;
        } else {
            while json.end().is_err() {
                (&mut pass).deserialize(&mut json)?;
            }
        }
        self.total = pass.seen;
        self.drawn_up_to = pass.kept.last_key_value().map(|(rank, _)| *rank).or(self.drawn_up_to);
        Ok(pass.kept.into_values().collect())
    }
}

fn starts_an_array(text: &mut impl BufRead) -> io::Result<bool> {
    Ok(text.fill_buf()?.trim_ascii_start().starts_with(b"["))
}

struct Pass<T> {
    shuffle: Option<Rng>,
    after: Option<Rank>,
    count: usize,
    seen: u64,
    kept: BTreeMap<Rank, T>,
}

impl<'de, T: DeserializeOwned> DeserializeSeed<'de> for &mut Pass<T> {
    type Value = ();

    fn deserialize<D: serde::Deserializer<'de>>(self, row: D) -> Result<(), D::Error> {
        let rank = (self.shuffle.as_mut().map_or(0, RngExt::random), self.seen);
        self.seen += 1;
        let is_full = self.kept.len() >= self.count;
        if Some(rank) <= self.after || (is_full && Some(&rank) > self.kept.keys().next_back()) {
            return row.deserialize_ignored_any(IgnoredAny).map(drop);
        }
        self.kept.insert(rank, T::deserialize(row)?);
        if is_full {
            self.kept.pop_last();
        }
        Ok(())
    }
}

impl<'de, T: DeserializeOwned> Visitor<'de> for &mut Pass<T> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of rows")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut rows: A) -> Result<(), A::Error> {
        while rows.next_element_seed(&mut *self)?.is_some() {}
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    fn draw_all(content: &str, shuffle: Option<Rng>, at_once: usize) -> Vec<u32> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, content).unwrap();
        let mut draw = Draw::new(shuffle);
        let batches = std::iter::repeat_with(|| draw.next_rows(file.path(), at_once).unwrap());
        batches.take_while(|rows: &Vec<u32>| !rows.is_empty()).flatten().collect()
    }

    #[test]
    fn every_row_is_drawn_once_in_an_order_that_only_the_seed_decides() {
        let in_order: Vec<u32> = (0..50).collect();
        let array = format!("{in_order:?}");
        let lines = array.trim_matches(['[', ']']).replace(", ", "\r\n\r\n");
        let shuffle = Some(Rng::seed_from_u64(1));
        let mut shuffled = draw_all(&array, shuffle.clone(), 100);
        assert_ne!(shuffled, in_order);
        assert_eq!(draw_all(&array, shuffle.clone(), 7), shuffled);
        assert_eq!(draw_all(&lines, shuffle, 7), shuffled);
        assert_eq!(draw_all(&array, None, 7), in_order);
        shuffled.sort_unstable();
        assert_eq!(shuffled, in_order);
    }
}
