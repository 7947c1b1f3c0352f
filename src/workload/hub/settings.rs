//! Reads the same environment variables as the hub's own client.

use std::path::PathBuf;
use std::{env, fs};

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";

pub fn endpoint() -> String {
    let endpoint = first_of(&["HF_ENDPOINT"]).unwrap_or_else(|| DEFAULT_ENDPOINT.to_owned());
    endpoint.trim_end_matches('/').to_owned()
}

/// The name of the variable that forbids requests to the hub, if one does.
pub fn offline_switch() -> Option<&'static str> {
    let names = ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"];
    names.into_iter().find(|name| variable(name).is_some()).filter(|name| is_on(name))
}

pub fn cache_folder() -> PathBuf {
    path(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"]).unwrap_or_else(|| home_folder().join("hub"))
}

pub fn token() -> Option<String> {
    if is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
        return None;
    }
    let file = || path(&["HF_TOKEN_PATH"]).unwrap_or_else(|| home_folder().join("token"));
    let token = first_of(&["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"])
        .or_else(|| fs::read_to_string(file()).ok());
    token.map(|token| token.trim().to_owned()).filter(|token| !token.is_empty())
}

fn home_folder() -> PathBuf {
    let in_home = || env::home_dir().unwrap_or_else(env::temp_dir).join(".cache");
    let user_cache = || path(&["XDG_CACHE_HOME"]).unwrap_or_else(in_home);
    path(&["HF_HOME"]).unwrap_or_else(|| user_cache().join("huggingface"))
}

/// Reads a path, and expands `~` and `$NAME` in it. No shell has done that for a value from a
/// Dockerfile, a pod's manifest or a systemd unit.
fn path(names: &[&str]) -> Option<PathBuf> {
    let home = || env::home_dir()?.into_os_string().into_string().ok();
    let given = first_of(names)?;
    Some(shellexpand::full_with_context_no_errors(&given, home, variable).into_owned().into())
}

fn is_on(name: &str) -> bool {
    variable(name).is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()))
}

fn first_of(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| variable(name))
}

pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}
