//! A list for the items of one event.

/// The limit on the length of a list in an event. A decoded item can take a hundred times the
/// memory of its JSON text.
const MAX_ITEMS: usize = 4096;

/// A list that stores its first item inline, so that the usual list of one item needs no
/// allocation.
#[derive(Debug)]
pub struct SmallList<T> {
    first: Option<T>,
    rest: Vec<T>,
}

impl<T> Default for SmallList<T> {
    fn default() -> Self {
        Self { first: None, rest: Vec::new() }
    }
}

impl<T> SmallList<T> {
    pub fn push(&mut self, item: T) {
        match self.first {
            None => self.first = Some(item),
            Some(_) => self.rest.push(item),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.first.iter().chain(&self.rest)
    }

    pub fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    /// Returns the item if the list has exactly one.
    pub fn only(&self) -> Option<&T> {
        self.first.as_ref().filter(|_| self.rest.is_empty())
    }
}

impl<'de, T: serde::Deserialize<'de>> serde::Deserialize<'de> for SmallList<T> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de, T: serde::Deserialize<'de>> serde::de::Visitor<'de> for SmallList<T> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: serde::de::SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            if self.rest.len() >= MAX_ITEMS {
                return Err(serde::de::Error::custom("a list is longer than any reply needs"));
            }
            self.push(item);
        }
        Ok(self)
    }
}
