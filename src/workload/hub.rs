//! Files from the Hugging Face hub, through its usual cache and environment variables.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, io};

use ureq::tls::{Certificate, RootCerts, TlsConfig};

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const MAX_REDIRECTS: usize = 8;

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
    #[error("cannot store it in {} ({cause}); HF_HOME chooses another place", folder.display())]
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

/// The local path of `file` from the main branch. A cached copy is used without asking the hub.
pub fn fetch(repository: &str, file: &str) -> Result<PathBuf, HubError> {
    let folder = cache_folder().join(format!("models--{}", repository.replace('/', "--")));
    if let Some(path) = cached(&folder, file) {
        return Ok(path);
    }
    if variable("HF_HUB_OFFLINE")
        .is_some_and(|v| ["1", "on", "yes", "true"].contains(&&*v.to_lowercase()))
    {
        return Err(HubError::Offline);
    }
    let (commit, body) = download(&format!("/{repository}/resolve/main/{file}"))?;
    let bytes = body.into_with_config().limit(1 << 30).read_to_vec().map_err(network)?;
    store(&folder, commit.as_deref(), file, &bytes)
        .map_err(|cause| HubError::Cache { folder, cause })
}

fn cached(folder: &Path, file: &str) -> Option<PathBuf> {
    let snapshots = folder.join("snapshots");
    let main =
        fs::read_to_string(folder.join("refs/main")).map(|commit| snapshots.join(commit.trim()));
    let others = fs::read_dir(&snapshots).ok()?.flatten().map(|entry| entry.path());
    main.into_iter().chain(others).map(|snapshot| snapshot.join(file)).find(|path| path.is_file())
}

/// Follows redirects itself: the commit is named only in the first answer, and the token must
/// stay with the hub.
fn download(path: &str) -> Result<(Option<String>, ureq::Body), HubError> {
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
        .timeout_global(Some(Duration::from_secs(600)))
        .build()
        .into()
}

fn store(folder: &Path, commit: Option<&str>, file: &str, bytes: &[u8]) -> io::Result<PathBuf> {
    let snapshot = folder.join("snapshots").join(commit.unwrap_or("main"));
    fs::create_dir_all(&snapshot)?;
    let path = snapshot.join(file);
    crate::atomic_file::replace(&path, |out| out.write_all(bytes))?;
    // Moving an existing reference would hide the weights cached under it from other programs.
    let reference = folder.join("refs/main");
    if let Some(commit) = commit.filter(|_| !reference.exists()) {
        fs::create_dir_all(folder.join("refs"))?;
        fs::write(reference, commit)?;
    }
    Ok(path)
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
