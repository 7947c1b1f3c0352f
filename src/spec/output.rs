//! What a command is to write.

use std::path::PathBuf;

use crate::model::Assertion;

#[derive(Clone, Debug, Default)]
pub struct Output {
    pub save: Option<Save>,
    /// A file of JSON lines that gets the result too.
    pub collection: Option<Collection>,
    pub records: Option<PathBuf>,
    pub html: Option<PathBuf>,
    pub hdr_log: Option<PathBuf>,
    pub assertions: Vec<Assertion>,
    pub label: Option<String>,
    pub metadata: Vec<(String, String)>,
    pub progress: bool,
    pub dry_run: bool,
    pub fail_if_client_limited: bool,
}

impl Output {
    pub fn keeps_details(&self) -> bool {
        self.save.as_ref().is_some_and(|save| save.detailed)
            || self.collection.as_ref().is_some_and(|collection| collection.detailed)
    }
}

#[derive(Clone, Debug)]
pub struct Collection {
    pub path: PathBuf,
    pub detailed: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Save {
    pub folder: PathBuf,
    pub file_name: Option<PathBuf>,
    pub detailed: bool,
    pub append: bool,
}
