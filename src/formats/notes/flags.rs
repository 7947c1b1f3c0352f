//! Words for how the settings were read.

use std::fmt;

use crate::model::FlagNote;

impl fmt::Display for FlagNote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NothingSaved => f.write_str("No result will be saved without --save-result."),
        }
    }
}
