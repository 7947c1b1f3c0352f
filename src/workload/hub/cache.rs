//! One repository's folder in the Hugging Face cache, which tokenwire shares with other programs.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::client::{self, Download};
use super::{HubError, RepoInfo, is_plain_name};

/// The file that tells other programs which commit to use. tokenwire creates it but never changes
/// it, since that would hide the weights that they have cached under the old commit.
const SHARED_REFERENCE: &str = "refs/main";
/// The file that names the commit that tokenwire last used.
const OWN_REFERENCE: &str = "tokenwire-commit";
/// The file that keeps the [`RepoInfo`] of a data set.
const INFO_FILE: &str = "tokenwire-info.json";
/// The name that stands in for the commit if a mirror names none.
pub const BRANCH: &str = "main";

#[derive(Clone)]
pub struct Cache {
    pub folder: PathBuf,
}

impl Cache {
    /// The folder that holds the files of `commit`.
    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    /// The snapshots to read when the hub cannot be asked, best first. If tokenwire has recorded no
    /// commit here, all snapshots are listed, since other programs may have spread the files over
    /// several.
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

    /// Records `commit` as the one to read when the hub cannot be asked. Errors are ignored, since
    /// a read-only cache is still useful.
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

    /// The path of `file`, if it is cached at `commit`. A file under [`BRANCH`] does not count,
    /// since it may have changed on the hub.
    pub fn cached_file(&self, commit: &str, file: &str) -> Option<PathBuf> {
        Some(self.snapshot(commit).join(file)).filter(|path| commit != BRANCH && path.is_file())
    }

    /// Saves a download and returns its path. The body is read only if no commit in the cache
    /// already has this content. As in the hub's own client, the content goes into `blobs`, and the
    /// snapshot links to it.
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
        // Another process may have made the link first, or the file system may not support links.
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
