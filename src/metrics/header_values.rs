//! The values of the reply header that `--group-by-header` names. A server chooses them, so their
//! length and their number are both bounded.

use std::sync::Arc;

use crate::net::Secrets;
use crate::record::digest;

/// Only this many values get a group of their own.
pub const MOST_VALUES: usize = 64;
/// A longer value is cut to this many characters.
const LONGEST_VALUE: usize = 80;

/// The group that a request is in by its reply's header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum HeaderGroup {
    /// The replies with one value. Values are numbered in the order in which they first came.
    Value(u8),
    /// The replies with any value that came after [`MOST_VALUES`] others.
    FurtherValues,
    /// The requests whose reply lacked the header, or that got no reply.
    #[default]
    Absent,
}

/// The values that have a group of their own.
#[derive(Clone, Debug, Default)]
pub struct HeaderValues(Vec<Arc<str>>);

impl HeaderValues {
    /// Returns the group of a reply with `value`, and opens one if the value is new.
    pub fn group_of(&mut self, value: Option<&Arc<str>>) -> HeaderGroup {
        let Some(value) = value else { return HeaderGroup::Absent };
        let nth = self.0.iter().position(|known| known == value).unwrap_or(self.0.len());
        if nth == MOST_VALUES {
            return HeaderGroup::FurtherValues;
        }
        if nth == self.0.len() {
            self.0.push(Arc::clone(value));
        }
        HeaderGroup::Value(nth as u8)
    }

    /// The value that all replies of `group` share, if they share one.
    pub fn value_of(&self, group: HeaderGroup) -> Option<&str> {
        let HeaderGroup::Value(nth) = group else { return None };
        self.0.get(usize::from(nth)).map(|value| &**value)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Makes a value fit to be shown: without secrets, on one line, and short. A value that is cut ends
/// in a digest, so that two values which differ only near their ends stay two groups.
pub fn clean_value(value: &str, secrets: &Secrets) -> Arc<str> {
    let value = secrets.clean_message(value).replace(char::is_control, " ");
    if value.chars().count() <= LONGEST_VALUE {
        return value.into();
    }
    let ending = format!("…{:08x}", digest(&value) as u32);
    let kept = value.chars().take(LONGEST_VALUE - ending.chars().count());
    String::from_iter(kept.chain(ending.chars())).into()
}
