//! Draws rows in random order from files of any size.
//!
//! Each row gets a random rank from its position alone. One pass over the files keeps the rows with
//! the lowest ranks that were not drawn yet, and only skips over the others.

use std::collections::BTreeMap;

use rand::RngExt;

use super::{Row, Source};
use crate::workload::{DatasetError, Rng};

/// A random key, then the row's position.
type Rank = (u64, u64);

pub struct Draw {
    /// Absent when rows come in the file's order.
    shuffle: Option<Rng>,
    drawn_up_to: Option<Rank>,
    /// The number of rows in the files, once a pass has been made.
    pub total: u64,
}

impl Draw {
    pub fn new(shuffle: Option<Rng>) -> Self {
        Self { shuffle, drawn_up_to: None, total: 0 }
    }

    /// The next `count` rows, or fewer if no more are left.
    pub fn next_rows(
        &mut self,
        source: Source<'_>,
        count: usize,
    ) -> Result<Vec<Row>, DatasetError> {
        let (mut shuffle, mut seen) = (self.shuffle.clone(), 0);
        let mut kept = BTreeMap::<Rank, Row>::new();
        source.scan(&mut |build| {
            let rank = (shuffle.as_mut().map_or(0, RngExt::random), seen);
            seen += 1;
            let has_room = kept.len() < count || Some(&rank) < kept.keys().next_back();
            if has_room && Some(rank) > self.drawn_up_to {
                kept.insert(rank, build()?);
            }
            if kept.len() > count {
                kept.pop_last();
            }
            Ok(())
        })?;
        self.total = seen;
        self.drawn_up_to = kept.keys().next_back().copied().or(self.drawn_up_to);
        Ok(kept.into_values().collect())
    }
}
