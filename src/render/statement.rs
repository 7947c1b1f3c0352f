//! A sentence, together with whether it is good or bad news.

use serde::Serialize;

use crate::record::{ConcernKind, Verdict, capitalised};

/// What kind of news something is. A page gives each kind its own sign as well as its own colour.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Tone {
    #[default]
    Plain,
    Good,
    /// Something that cannot be told, or that deserves a second look.
    Doubt,
    Bad,
    /// The row that the answer names, such as a sweep's knee.
    Chosen,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Statement {
    pub tone: Tone,
    pub text: String,
}

impl Statement {
    pub fn new(tone: Tone, text: impl Into<String>) -> Self {
        Self { tone, text: text.into() }
    }

    /// Makes a sentence of `clause`, which has no full stop. Its first word stays as it is, since it may
    /// be a name.
    pub fn of_clause(tone: Tone, clause: &str) -> Self {
        Self::new(tone, format!("{clause}."))
    }

    /// Makes a sentence of a clause that begins with one of our own words, and not with a name.
    pub fn of_own_words(tone: Tone, clause: &str) -> Self {
        Self::of_clause(tone, &capitalised(clause))
    }

    /// Whether the statement says just what `clause` says.
    pub fn repeats(&self, clause: &str) -> bool {
        self.text.strip_suffix('.').is_some_and(|text| text.eq_ignore_ascii_case(clause))
    }
}

impl From<&Verdict> for Statement {
    fn from(verdict: &Verdict) -> Self {
        let tone = match verdict.concerns() {
            [] if verdict.is_good() => Tone::Good,
            all if all.iter().all(|it| {
                matches!(it.kind, ConcernKind::UndecidedLimit | ConcernKind::Predicted)
            }) =>
            {
                Tone::Doubt
            }
            _ => Tone::Bad,
        };
        Self::new(tone, verdict.to_string())
    }
}
