//! Why a setting or a config file is refused.

use std::path::PathBuf;

/// A setting or a config file that is wrong by itself. A `PlanError` is about several settings.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("invalid value{} for --{name}: {expected}", value.as_ref().map(|value| format!(" '{value}'")).unwrap_or_default())]
    Value { name: String, value: Option<String>, expected: String },
    #[error("{what} is not supported. {instead}")]
    Refused { what: String, instead: &'static str },
    #[error("unknown key `{key}`. The nearest known one is `{nearest}`")]
    Unknown { key: String, nearest: &'static str },
    #[error("`{key}` is a key of `tokenwire {owner}`. Remove it, or use that command")]
    OtherCommand { key: String, owner: String },
    #[error("`{0}` and `{1}` are one setting. Remove either")]
    Twice(String, String),
    #[error("--{0} cannot change a config file's base-url. Give --base-url")]
    PartOfUrl(&'static str),
    #[error("{0}. Give a TOML file of `flag-name = value` lines, as --print-config writes")]
    Unreadable(String),
    #[error("`{0}` holds for the whole run. Move it above the first [[class]]")]
    NotOfClass(String),
    #[error("in {}: {cause}", path.display())]
    InFile { path: PathBuf, cause: Box<Self> },
}
