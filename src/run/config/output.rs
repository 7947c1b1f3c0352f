//! What a command is to write.

use std::path::{Path, PathBuf};

use crate::metrics::limits::Assertion;

/// The files that a run writes, what it shows, and what decides its exit status.
#[derive(Clone, Debug, Default)]
pub struct Output {
    pub save: Option<Save>,
    pub collection: Option<Collection>,
    pub records: Option<PathBuf>,
    pub html: Option<PathBuf>,
    pub markdown: Option<PathBuf>,
    pub hdr_log: Option<PathBuf>,
    pub assertions: Vec<Assertion>,
    pub label: Option<String>,
    pub metadata: Vec<(String, String)>,
    pub progress: bool,
    /// The run's name in a study.
    pub point: Option<String>,
    pub verbose: bool,
    pub dry_run: bool,
    pub fail_if_client_limited: bool,
}

impl Output {
    /// Whether any result file is to hold each request's own figures and text.
    pub fn keeps_details(&self) -> bool {
        self.save.as_ref().is_some_and(|save| save.detailed)
            || self.collection.as_ref().is_some_and(|collection| collection.detailed)
    }
}

/// A file of JSON lines to which the result is added, for SGLang's `--output-file`.
#[derive(Clone, Debug)]
pub struct Collection {
    pub path: PathBuf,
    pub detailed: bool,
}

/// Where and how the result's JSON is saved.
#[derive(Clone, Debug, Default)]
pub struct Save {
    pub folder: PathBuf,
    pub file_name: Option<PathBuf>,
    pub detailed: bool,
    pub append: bool,
}

/// Puts `label` before the extension, as in `records.rank-0.jsonl`. A device such as `/dev/stdout`
/// keeps its name.
pub fn with_label(path: &Path, label: &str) -> PathBuf {
    if path.starts_with("/dev") && !path.starts_with("/dev/shm") {
        return path.to_owned();
    }
    path.with_extension(label).with_added_extension(path.extension().unwrap_or_default())
}
