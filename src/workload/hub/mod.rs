//! Fetches files from the Hugging Face hub. The hub is first asked which commit is current, and all
//! of a repository's files then come from that commit. If the hub does not answer, the cache is
//! used.

mod cache;
mod client;
mod dataset_files;
mod settings;

use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::cache::{BRANCH, Cache};
use self::client::Attempts;
pub use self::dataset_files::{SubsetAndSplit, find};
use crate::net::ProxyError;

const MAX_INFO_BYTES: u64 = 256 << 20;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

#[derive(Debug, thiserror::Error)]
pub enum HubError {
    #[error("{0} is set")]
    Offline(&'static str),
    #[error("it is not cached, and {0}")]
    Uncached(Arc<HubError>),
    #[error(
        "the hub answered {0}; a gated or private repository needs HF_TOKEN, without HF_HUB_DISABLE_IMPLICIT_TOKEN"
    )]
    Denied(u16),
    #[error("the hub answered {0}")]
    Status(u16),
    #[error("the hub is busy, and answered {status}; try again later")]
    Busy { status: u16, wait: Option<Duration> },
    #[error("HF_ENDPOINT is not a valid URL; write it like https://huggingface.co")]
    Endpoint,
    #[error("the hub's redirects lead nowhere")]
    Redirects,
    #[error("the hub cannot be reached ({0})")]
    Network(Box<ureq::Error>),
    #[error("the hub cannot be reached through the proxy in {variable} ({cause})")]
    Proxied { variable: String, cause: Box<ureq::Error> },
    #[error("the hub's connection broke ({0})")]
    Broken(io::Error),
    #[error(transparent)]
    Proxy(#[from] ProxyError),
    #[error("the hub's answer lists no files; check HF_ENDPOINT")]
    NoListing,
    #[error("the hub lists the file {0:?}, which would lie outside the cache")]
    FileName(String),
    #[error("it cannot be downloaded into {} ({cause}); try again, or choose another place with HF_HOME", folder.display())]
    Cache { folder: PathBuf, cause: io::Error },
}

impl HubError {
    /// Whether the error means that the file does not exist. Either the hub says so, or the cache
    /// lacks it and the user has chosen to work offline.
    pub fn is_absence(&self) -> bool {
        match self {
            Self::Uncached(cause) => matches!(**cause, Self::Offline(_)),
            other => matches!(other, Self::Status(404)),
        }
    }
}

/// Whether `name` has the form `name` or `owner/name`.
pub fn is_repository_name(name: &str) -> bool {
    name.split('/').count() <= 2 && name.split('/').all(is_plain_name)
}

/// Whether `name` is safe to use as one component of a path or a URL.
fn is_plain_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

/// The fields that tokenwire needs from the hub's `/api/datasets/NAME`.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RepoInfo {
    /// The current commit. Some mirrors leave it out.
    sha: Option<String>,
    siblings: Vec<RepoFile>,
    /// The data set's card. People write it by hand, so its fields have no fixed types.
    #[serde(default)]
    card_data: Value,
}

#[derive(Deserialize, Serialize)]
struct RepoFile {
    /// The file's path within the repository.
    rfilename: String,
}

/// A model or a data set on the hub.
#[derive(Clone)]
pub struct Repository {
    /// The repository's path in the hub's URLs.
    address: String,
    cache: Cache,
}

/// The version of a repository that one run uses.
#[derive(Clone)]
pub enum Revision {
    /// The hub answered, and named this commit.
    Current { repository: Repository, commit: String },
    /// The hub did not answer, for the reason in `cause`, so only the cache is read.
    Cached { snapshots: Vec<PathBuf>, cause: Arc<HubError> },
}

/// Where the list of a data set's files comes from.
pub enum Listing {
    /// The hub's description names the files. It is fresh, or cached from an earlier run.
    Described(Revision, RepoInfo),
    /// The hub did not answer and no description is cached, but another program has cached this
    /// folder.
    Folder(PathBuf, HubError),
}

impl Repository {
    pub fn model(name: &str) -> Self {
        Self::new("models", name, name.to_owned())
    }

    pub fn dataset(name: &str) -> Self {
        Self::new("datasets", name, format!("datasets/{name}"))
    }

    fn new(kind: &str, name: &str, address: String) -> Self {
        let folder = settings::cache_folder().join(format!("{kind}--{}", name.replace('/', "--")));
        Self { address, cache: Cache { folder } }
    }

    /// Fetches a file that needs no other file of the same commit, and returns its local path.
    pub fn fetch(self, file: &str) -> Result<PathBuf, HubError> {
        Ok(self.first_of(&[file], &[])?.1)
    }

    /// Fetches the first of `files` that the repository has. Any `companions` that are already
    /// cached are updated to the same commit, so that a later run without the hub still finds them.
    pub fn first_of(
        self,
        files: &[&str],
        companions: &[&str],
    ) -> Result<(Revision, PathBuf), HubError> {
        let mut snapshots = self.cache.snapshots();
        let cached = snapshots.iter().enumerate().find_map(|(at, snapshot)| {
            Some((at, files.iter().map(|file| snapshot.join(file)).find(|path| path.is_file())?))
        });
        let attempts = if cached.is_some() { Attempts::Once } else { Attempts::Retry };
        let mut answers = files.iter().map(|file| self.download(None, file, attempts));
        let answer = answers.find(|answer| !matches!(answer, Err(HubError::Status(404))));
        match (answer.unwrap_or(Err(HubError::Status(404))), cached) {
            (Ok((commit, path)), _) => {
                let mut held = companions.iter().filter(|file| {
                    self.cache.cached_file(&commit, file).is_none()
                        && snapshots.iter().any(|snapshot| snapshot.join(file).is_file())
                });
                let update = |file| self.download(Some(&commit), file, Attempts::Once);
                if held.all(|file| update(file).err().is_none_or(|error| error.is_absence())) {
                    self.cache.remember(&commit, None);
                }
                Ok((Revision::Current { repository: self, commit }, path))
            }
            (Err(cause), Some((at, path))) => {
                snapshots[..=at].rotate_right(1);
                Ok((Revision::Cached { snapshots, cause: Arc::new(cause) }, path))
            }
            (Err(cause), None) => Err(uncached(cause)),
        }
    }

    pub fn list(self) -> Result<Listing, HubError> {
        let snapshots = self.cache.snapshots();
        let attempts = if snapshots.is_empty() { Attempts::Retry } else { Attempts::Once };
        let cause = match self.describe(attempts) {
            Ok(info) => {
                let commit = info.sha.clone().filter(|sha| is_plain_name(sha));
                let commit = commit.unwrap_or_else(|| BRANCH.to_owned());
                let revision = Revision::Current { repository: self, commit };
                return Ok(Listing::Described(revision, info));
            }
            Err(cause) => cause,
        };
        match (self.cache.info(), snapshots.first()) {
            (_, None) => Err(uncached(cause)),
            (None, Some(folder)) => Ok(Listing::Folder(folder.clone(), cause)),
            (Some(info), Some(_)) => {
                Ok(Listing::Described(Revision::Cached { snapshots, cause: Arc::new(cause) }, info))
            }
        }
    }

    fn describe(&self, attempts: Attempts) -> Result<RepoInfo, HubError> {
        client::get(&format!("/api/{}", self.address), attempts, |answer| {
            let json = answer.body.into_with_config().limit(MAX_INFO_BYTES).read_to_vec();
            serde_json::from_slice(&json.map_err(client::network)?).map_err(|_| HubError::NoListing)
        })
    }

    /// Downloads `file` at the `pinned` commit, or else at the head of the main branch. Returns
    /// that commit and the local path.
    fn download(
        &self,
        pinned: Option<&str>,
        file: &str,
        attempts: Attempts,
    ) -> Result<(String, PathBuf), HubError> {
        let (revision, escaped) = (pinned.unwrap_or(BRANCH), utf8_percent_encode(file, ESCAPED));
        let path = format!("/{}/resolve/{revision}/{escaped}", self.address);
        client::get(&path, attempts, |answer| {
            let answer = if pinned.is_some() { answer } else { client::with_commit(&path, answer) };
            let commit = pinned.or(answer.commit.as_deref()).unwrap_or(BRANCH).to_owned();
            let path = self.cache.store(&commit, file, answer)?;
            log::debug!("{file} of {} is at {}", self.address, path.display());
            Ok((commit, path))
        })
    }
}

impl Revision {
    /// Returns the local path of `file`, after downloading it if need be.
    pub fn fetch(&self, file: &str) -> Result<PathBuf, HubError> {
        if !Path::new(file).components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(HubError::FileName(file.to_owned()));
        }
        match self {
            Self::Current { repository, commit } => {
                match repository.cache.cached_file(commit, file) {
                    Some(path) => Ok(path),
                    None => Ok(repository.download(Some(commit), file, Attempts::Retry)?.1),
                }
            }
            Self::Cached { snapshots, cause } => {
                let found = snapshots.iter().map(|s| s.join(file)).find(|path| path.is_file());
                found.ok_or_else(|| HubError::Uncached(Arc::clone(cause)))
            }
        }
    }

    /// Caches `info` for runs without the hub. Call it only after the files are fetched, so that a
    /// failed update leaves the older commit usable.
    pub fn remember(&self, info: &RepoInfo) {
        if let Self::Current { repository, commit } = self {
            repository.cache.remember(commit, Some(info));
        }
    }
}

fn uncached(cause: HubError) -> HubError {
    if matches!(cause, HubError::Offline(_)) { HubError::Uncached(Arc::new(cause)) } else { cause }
}
