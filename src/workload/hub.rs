//! Files from the Hugging Face hub, through its usual cache and environment variables.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, io};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const MAX_REDIRECTS: usize = 8;
const INFO_FILE: &str = "tokenwire-info.json";
const MAX_INFO_BYTES: u64 = 256 << 20;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

#[derive(Debug, thiserror::Error)]
pub enum HubError {
    #[error("it is not cached, and HF_HUB_OFFLINE is set")]
    Offline,
    #[error("the hub answered {0}; a gated or private repository needs HF_TOKEN")]
    Denied(u16),
    #[error("the hub answered {0}")]
    Status(u16),
    #[error("the hub's redirects lead nowhere")]
    Redirects,
    #[error("the hub cannot be reached ({0})")]
    Network(Box<ureq::Error>),
    #[error("the hub's answer lists no files; check HF_ENDPOINT")]
    NoListing,
    #[error("the hub lists the file {0:?}, which would lie outside the cache")]
    FileName(String),
    #[error("cannot download it into {} ({cause}); try again, or choose another place with HF_HOME", folder.display())]
    Cache { folder: PathBuf, cause: io::Error },
}

pub fn is_repository_name(name: &str) -> bool {
    name.split('/').count() <= 2 && name.split('/').all(is_plain_name)
}

/// Safe as one part of a path or URL.
fn is_plain_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

pub struct Repository {
    /// Its path on the hub.
    address: String,
    folder: PathBuf,
}

impl Repository {
    pub fn model(name: &str) -> Self {
        Self::new("models", name, name.to_owned())
    }

    pub fn dataset(name: &str) -> Self {
        Self::new("datasets", name, format!("datasets/{name}"))
    }

    fn new(kind: &str, name: &str, address: String) -> Self {
        Self {
            address,
            folder: cache_folder().join(format!("{kind}--{}", name.replace('/', "--"))),
        }
    }

    /// The local path of `file` from the main branch. A cached copy is used without asking the hub.
    pub fn fetch(&self, file: &str) -> Result<PathBuf, HubError> {
        if !Path::new(file).components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(HubError::FileName(file.to_owned()));
        }
        if let Some(path) = self.snapshots().map(|s| s.join(file)).find(|path| path.is_file()) {
            return Ok(path);
        }
        let escaped = utf8_percent_encode(file, ESCAPED);
        let (commit, body) = download(&format!("/{}/resolve/main/{escaped}", self.address))?;
        let snapshot = self.folder.join("snapshots").join(commit.as_deref().unwrap_or("main"));
        let path = snapshot.join(file);
        self.store(&path, body.into_reader())?;
        // Moving an existing reference would hide the weights cached under it from other programs.
        let reference = self.folder.join("refs/main");
        if let Some(commit) = commit.filter(|_| !reference.exists()) {
            self.store(&reference, commit.as_bytes())?;
        }
        Ok(path)
    }

    /// The hub's description of the repository, which lists its files. It is cached like them.
    pub fn info(&self) -> Result<Value, HubError> {
        let path = self.folder.join(INFO_FILE);
        if let Some(info) = fs::read(&path).ok().and_then(|json| serde_json::from_slice(&json).ok())
        {
            return Ok(info);
        }
        let (_, body) = download(&format!("/api/{}", self.address))?;
        let json = body.into_with_config().limit(MAX_INFO_BYTES).read_to_vec().map_err(network)?;
        let info = serde_json::from_slice::<Value>(&json).ok();
        let info = info.filter(|info| info["siblings"].is_array()).ok_or(HubError::NoListing)?;
        self.store(&path, json.as_slice())?;
        Ok(info)
    }

    /// The cached revisions, the main branch first.
    pub fn snapshots(&self) -> impl Iterator<Item = PathBuf> {
        let snapshots = self.folder.join("snapshots");
        let main = fs::read_to_string(self.folder.join("refs/main"));
        let main = main.map(|commit| snapshots.join(commit.trim()));
        let others = fs::read_dir(&snapshots).into_iter().flatten().flatten();
        main.into_iter().chain(others.map(|entry| entry.path()))
    }

    fn store(&self, path: &Path, mut content: impl io::Read) -> Result<(), HubError> {
        let copy = |out: &mut dyn io::Write| io::copy(&mut content, out).map(drop);
        fs::create_dir_all(path.parent().unwrap_or(&self.folder))
            .and_then(|()| crate::atomic_file::replace(path, copy))
            .map_err(|cause| HubError::Cache { folder: self.folder.clone(), cause })
    }
}

/// Follows redirects itself: the commit is named only in the first answer, and the token must
/// stay with the hub.
fn download(path: &str) -> Result<(Option<String>, ureq::Body), HubError> {
    if variable("HF_HUB_OFFLINE")
        .is_some_and(|v| ["1", "on", "yes", "true"].contains(&&*v.to_lowercase()))
    {
        return Err(HubError::Offline);
    }
    let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| DEFAULT_ENDPOINT.to_owned());
    let endpoint = endpoint.trim_end_matches('/');
    let (agent, token, hub) = (agent(), token(), origin(endpoint));
    let (mut url, mut commit) = (format!("{endpoint}{path}"), None);
    for _ in 0..MAX_REDIRECTS {
        let mut request = agent.get(&url);
        if let Some(token) = token.as_ref().filter(|_| origin(&url) == hub) {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let response = request.call().map_err(network)?;
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
        commit = commit.or(header("x-repo-commit").filter(|c| is_plain_name(c)).map(str::to_owned));
        url = match (response.status().as_u16(), header("location")) {
            (200, _) => return Ok((commit, response.into_body())),
            (300..=399, Some(next)) if next.starts_with('/') => format!("{}{next}", origin(&url)),
            (300..=399, Some(next)) => next.to_owned(),
            (status @ (401 | 403), _) => return Err(HubError::Denied(status)),
            (status, _) => return Err(HubError::Status(status)),
        };
    }
    Err(HubError::Redirects)
}

fn origin(url: &str) -> &str {
    url.match_indices('/').nth(2).map_or(url, |(path_at, _)| &url[..path_at])
}

fn network(error: ureq::Error) -> HubError {
    HubError::Network(Box::new(error))
}

fn agent() -> ureq::Agent {
    let system = rustls_native_certs::load_native_certs().certs;
    let roots: Vec<_> = system.iter().map(|der| Certificate::from_der(der).to_owned()).collect();
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .root_certs(if roots.is_empty() {
            RootCerts::WebPki
        } else {
            RootCerts::new_with_certs(&roots)
        });
    ureq::Agent::config_builder()
        .tls_config(tls.build())
        .http_status_as_error(false)
        .max_redirects(0)
        .timeout_resolve(Some(Duration::from_secs(5)))
        .timeout_connect(Some(Duration::from_secs(5)))
        .timeout_recv_response(Some(Duration::from_secs(60)))
        .timeout_global(Some(Duration::from_secs(3600)))
        .build()
        .into()
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn home_folder() -> PathBuf {
    let user_cache = || {
        let in_home = || env::home_dir().unwrap_or_else(env::temp_dir).join(".cache");
        variable("XDG_CACHE_HOME").map_or_else(in_home, PathBuf::from)
    };
    variable("HF_HOME").map_or_else(|| user_cache().join("huggingface"), PathBuf::from)
}

fn cache_folder() -> PathBuf {
    variable("HF_HUB_CACHE").map_or_else(|| home_folder().join("hub"), PathBuf::from)
}

fn token() -> Option<String> {
    let token =
        variable("HF_TOKEN").or_else(|| fs::read_to_string(home_folder().join("token")).ok());
    token.map(|token| token.trim().to_owned()).filter(|token| !token.is_empty())
}
