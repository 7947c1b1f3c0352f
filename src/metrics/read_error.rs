//! Why a record or result file cannot be read.

use std::io;
use std::path::{Path, PathBuf};

use crate::render::SCHEMA;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("cannot read {path}: {cause}. Check the path")]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{path} holds no record. Give a file that --records wrote")]
    NoRecords { path: PathBuf },
    #[error(
        "{path}, line {line}, is no record: {cause}. Give a file that --records wrote, or remove that line"
    )]
    BadRecord { path: PathBuf, line: u64, cause: String },
    #[error("{path}, line {line}, belongs to another run or rank. Give each a file of its own")]
    MixedRuns { path: PathBuf, line: u64 },
    #[error(
        "{path} is no result: {cause}. Give a file that --save-result or --records wrote, or another tool's whole JSON result"
    )]
    BadResult { path: PathBuf, cause: String },
    #[error("{path} is one of {tool}'s other files, and not its result. Give the run's {result}")]
    SideFile { path: PathBuf, tool: &'static str, result: &'static str },
    #[error(
        "{path} looks like a result of {tool}, but {cause}. Give one run's JSON file as GuideLLM 0.8 or AIPerf 0.13 writes it"
    )]
    UnknownLayout { path: PathBuf, tool: &'static str, cause: String },
    #[error(
        "{path} is a result of GuideLLM or AIPerf, which has no token times. Give it to `compare` or `chart`, or give a file that --records wrote"
    )]
    WithoutTokenTimes { path: PathBuf },
    #[error("{path} has schema {schema}, and this release reads up to {SCHEMA}. Upgrade tokenwire")]
    TooNew { path: PathBuf, schema: u64 },
    #[error(
        "{path} has over {most} token events, which is too many to explain. Give its first lines, cut with `head`"
    )]
    TooManyEvents { path: PathBuf, most: usize },
    #[error(transparent)]
    NoThread(io::Error),
}

impl ReadError {
    pub fn bad_result(path: &Path, cause: &str) -> Self {
        Self::BadResult { path: path.to_owned(), cause: cause.to_owned() }
    }
}

/// Makes a function for `map_err` that adds the file's path to an I/O error.
pub fn unreadable(path: &Path) -> impl Fn(io::Error) -> ReadError {
    |cause| ReadError::Unreadable { path: path.to_owned(), cause }
}

/// Refuses a file whose format is newer than this release. Other tools' files have no schema.
pub fn check_schema(path: &Path, schema: Option<u64>) -> Result<(), ReadError> {
    match schema {
        Some(schema) if schema > SCHEMA.into() => {
            Err(ReadError::TooNew { path: path.to_owned(), schema })
        }
        _ => Ok(()),
    }
}
