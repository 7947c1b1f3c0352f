//! One repository's folder in the Hugging Face cache, which other programs share.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::client::{self, Download};
use super::{HubError, RepoInfo, is_plain_name};

/// Moving this would hide the weights cached under it from other programs, so it is only created.
const SHARED_REFERENCE: &str = "refs/main";
/// The commit that was last used here.
const OWN_REFERENCE: &str = "tokenwire-commit";
const INFO_FILE: &str = "tokenwire-info.json";
/// Stands for the commit when a mirror names none.
pub const BRANCH: &str = "main";

#[derive(Clone)]
pub struct Cache {
    pub folder: PathBuf,
}

impl Cache {
    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    /// The snapshots to read without the hub, best first. A cache that records no commit of its
    /// own may have its files spread over several.
    pub fn snapshots(&self) -> Vec<PathBuf> {
        let named_by = |reference| {
            let commit = fs::read_to_string(self.folder.join(reference)).ok()?;
            is_plain_name(commit.trim()).then(|| self.snapshot(commit.trim()))
        };
        if let Some(own) = named_by(OWN_REFERENCE).filter(|folder| folder.is_dir()) {
            return vec![own];
        }
        let entries = fs::read_dir(self.folder.join("snapshots")).into_iter().flatten().flatten();
        let mut all: Vec<_> = entries.map(|entry| entry.path()).filter(|p| p.is_dir()).collect();
        let main = named_by(SHARED_REFERENCE);
        all.sort_by_cached_key(|folder| (Some(folder) != main.as_ref(), folder.clone()));
        all
    }

    pub fn info(&self) -> Option<RepoInfo> {
        serde_json::from_slice(&fs::read(self.folder.join(INFO_FILE)).ok()?).ok()
    }

    /// Makes `commit` the one to read without the hub. A read-only cache is still of use, so
    /// failures are dropped.
    pub fn remember(&self, commit: &str, info: Option<&RepoInfo>) {
        let write = |name, text: &str| self.write(&self.folder.join(name), text.as_bytes()).ok();
        write(OWN_REFERENCE, commit);
        if let Some(json) = info.and_then(|info| serde_json::to_string(info).ok()) {
            write(INFO_FILE, &json);
        }
        if commit != BRANCH && !self.folder.join(SHARED_REFERENCE).exists() {
            write(SHARED_REFERENCE, commit);
        }
    }

    /// The path of `file` at `commit`, if it is there and cannot have changed.
    pub fn cached_file(&self, commit: &str, file: &str) -> Option<PathBuf> {
        Some(self.snapshot(commit).join(file)).filter(|path| commit != BRANCH && path.is_file())
    }

    /// The answer's body is read only if the cache has that content under no commit.
    pub fn store(&self, commit: &str, file: &str, answer: Download) -> Result<PathBuf, HubError> {
        if let Some(path) = self.cached_file(commit, file) {
            return Ok(path);
        }
        let (path, body) = (self.snapshot(commit).join(file), answer.body.into_reader());
        let Some(hash) = answer.blob.filter(|_| commit != BRANCH) else {
            return self.write(&path, body).map(|()| path);
        };
        let blob = self.folder.join("blobs").join(&hash);
        if !blob.is_file() {
            self.write(&blob, body)?;
        }
        let target = format!("{}blobs/{hash}", "../".repeat(Path::new(file).iter().count() + 1));
        let linked =
            self.create_parent(&path).and_then(|()| std::os::unix::fs::symlink(target, &path));
        // Another rank may have been first, or the file system may have no links.
        if linked.is_err() && !path.is_file() {
            self.write(&path, fs::File::open(blob).map_err(|cause| self.failed(cause))?)?;
        }
        Ok(path)
    }

    fn write(&self, path: &Path, mut content: impl io::Read) -> Result<(), HubError> {
        let copy = |out: &mut dyn io::Write| io::copy(&mut content, out).map(drop);
        let written =
            self.create_parent(path).and_then(|()| crate::sys::atomic_file::replace(path, copy));
        written.map_err(|cause| self.failed(cause))
    }

    fn create_parent(&self, path: &Path) -> io::Result<()> {
        fs::create_dir_all(path.parent().unwrap_or(&self.folder))
    }

    fn failed(&self, cause: io::Error) -> HubError {
        if client::is_broken_connection(&cause) {
            HubError::Broken(cause)
        } else {
            HubError::Cache { folder: self.folder.clone(), cause }
        }
    }
}
