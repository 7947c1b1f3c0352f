//! Writes tables, charts and notes to the console, Markdown, HTML and CSV. It knows no feature.

mod console;
mod csv;
pub mod files;
mod findings;
mod findings_json;
pub mod html;
mod markdown;
mod text;

pub use self::console::{Grid, Table};
pub use self::findings::{Findings, Remark, Row};
pub use self::text::{
    MISSING, amount, counted, local_time, percent, percent_as_given, printable, signed,
    two_decimals, vllm_date,
};

/// The version of the result and record formats.
pub const SCHEMA: u32 = 1;
