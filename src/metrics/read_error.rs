//! Why a record or result file cannot be read.

use std::io;
use std::path::{Path, PathBuf};

use crate::render::SCHEMA;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("cannot read {}: {cause}. Check the path", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{} holds no record. Give a file that --records wrote", path.display())]
    NoRecords { path: PathBuf },
    #[error("{}, line {line}, is no record: {cause}. Give a file that --records wrote, or remove that line", path.display())]
    BadRecord { path: PathBuf, line: u64, cause: String },
    #[error("{}, line {line}, belongs to another run or rank. Give each a file of its own", path.display())]
    MixedRuns { path: PathBuf, line: u64 },
    #[error("{} is no result: {cause}. Give a file that --save-result or --records wrote", path.display())]
    BadResult { path: PathBuf, cause: String },
    #[error("{} has schema {schema}, and this release reads up to {SCHEMA}. Upgrade tokenwire", path.display())]
    TooNew { path: PathBuf, schema: u64 },
    #[error("{} has over {most} token events, which is too many to explain. Give its first lines, cut with `head`", path.display())]
    TooManyEvents { path: PathBuf, most: usize },
}

pub fn unreadable(path: &Path) -> impl Fn(io::Error) -> ReadError {
    |cause| ReadError::Unreadable { path: path.to_owned(), cause }
}

pub fn check_schema(path: &Path, schema: Option<u64>) -> Result<(), ReadError> {
    match schema {
        Some(schema) if schema > SCHEMA.into() => {
            Err(ReadError::TooNew { path: path.to_owned(), schema })
        }
        _ => Ok(()),
    }
}
