//! The settings that say where requests go, and with which credentials.

use std::path::PathBuf;

use clap::{ArgAction, Args};
use serde::Serialize;
use strum::{EnumString, VariantNames};

use super::secrets::Secrecy;
use crate::protocol::{DIALECTS, Dialect};
use crate::record::values::{self, OneOf, Parsed, Tag, write};

/// Other tools' names for backends that the help lists under another name.
const UNLISTED_BACKENDS: [&str; 5] =
    ["openai-comp", "sglang-native", "sglang-oai", "sglang-oai-chat", "vllm-chat"];

/// The servers, their API, the model and the credentials.
#[derive(Clone, Default, Args, Serialize)]
#[command(next_help_heading = "Server")]
pub struct ServerSettings {
    /// The API to speak [default: openai]
    #[arg(long, value_name = "BACKEND", value_parser = OneOf::new(listed_backends(), backend))]
    pub backend: Option<String>,
    /// Older vLLM's name for --backend. It wins if both are given
    #[arg(long, value_name = "BACKEND", value_parser = OneOf::new(listed_backends(), backend))]
    #[arg(hide = true)]
    pub endpoint_type: Option<String>,
    /// The server's URL, with or without /v1; replaces --host and --port. Several servers share the
    /// requests and the concurrency evenly
    #[arg(long, value_name = "URL", num_args = 1.., action = ArgAction::Set, group = Tag::PerRank)]
    pub base_url: Vec<String>,
    /// FastDeploy's way to give several servers
    #[arg(long, value_name = "HOST:PORT", num_args = 1.., action = ArgAction::Set)]
    #[arg(value_delimiter = ',', value_parser = values::trimmed, hide = true, group = Tag::PerRank)]
    pub ip_list: Vec<String>,
    /// Accepted for compatibility with vllm-omni. It has no effect, since the backend decides
    #[arg(long, hide = true)]
    pub omni: bool,
    /// The server's host, over plain HTTP
    #[arg(long, value_name = "HOST", default_value = "127.0.0.1", group = Tag::PerRank)]
    pub host: String,
    /// The server's port [default: 8000]
    #[arg(long, value_name = "PORT", value_parser = values::whole::<u16>, group = Tag::PerRank)]
    pub port: Option<u16>,
    /// The path to post to [default: the backend's own]
    #[arg(long, value_name = "PATH")]
    pub endpoint: Option<String>,
    /// The model [default: the first that the server lists for this backend]
    #[arg(long, value_name = "NAME", group = Tag::PerClass)]
    pub model: Option<String>,
    /// The model name to send in requests, if it differs from --model
    #[arg(long, value_name = "NAME", group = Tag::PerClass)]
    pub served_model_name: Option<String>,
    /// LoRA adapters. Each request names one of them in place of the model
    #[arg(long, value_name = "NAME", num_args = 1.., group = Tag::PerClass)]
    pub lora_modules: Vec<String>,
    /// How requests get their adapter
    #[arg(long, value_name = "WAY", default_value = "random")]
    #[arg(value_parser = values::choice::<LoraAssignment>(), group = Tag::PerClass)]
    pub lora_assignment: LoraAssignment,
    /// The key to send [default: $OPENAI_API_KEY, or $ANTHROPIC_API_KEY for that backend or host]
    #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
    #[arg(groups = [Tag::PerRank, Tag::PerClass, Tag::Secret])]
    pub api_key: Option<String>,
    /// Headers for every request
    #[arg(long, value_name = "NAME=VALUE", num_args = 1..)]
    #[arg(groups = [Tag::PerRank, Tag::PerClass, Tag::Secret, Tag::KeyEqualsValue])]
    pub header: Vec<String>,
    /// Send each session's id in this header, so that a router can keep it on one replica
    #[arg(long, value_name = "NAME", value_parser = values::header_name, group = Tag::PerClass)]
    pub session_header: Option<String>,
    /// Record this header of each reply, such as X-Upstream, and break the figures down by its value
    #[arg(long, value_name = "NAME", value_parser = reply_header)]
    pub group_by_header: Option<String>,
    /// Also trust the certificates in this PEM file
    #[arg(long, value_name = "FILE", group = Tag::PerRank)]
    #[serde(serialize_with = "write::path")]
    pub ca_cert: Option<PathBuf>,
    /// Do not check the server's certificate
    #[arg(long)]
    pub insecure: bool,
}

/// How each request gets its LoRA adapter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, EnumString, VariantNames, Serialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum LoraAssignment {
    #[default]
    Random,
    #[strum(to_string = "round-robin", serialize = "round_robin")]
    RoundRobin,
}

impl ServerSettings {
    /// Returns the dialect that the backend speaks at the endpoint. If the two do not fit, it
    /// returns the backend's own, and the plan reports the clash.
    pub fn dialect(&self) -> &'static Dialect {
        let named = self.named_backend().unwrap_or(DIALECTS[0]);
        named.at(self.path()).unwrap_or(named)
    }

    /// Returns the dialect that the user chose, by the backend's name or else by the path.
    pub fn chosen_dialect(&self) -> Option<&'static Dialect> {
        self.named_backend().or_else(|| Dialect::serving(self.path()))
    }

    /// Sets the backend to `dialect`, unless the user has chosen one.
    pub fn default_to(&mut self, dialect: &'static Dialect) {
        if self.named_backend().is_none() {
            let names = self.chosen_dialect().unwrap_or(dialect).names;
            self.backend = names.first().map(|name| (*name).to_owned());
        }
    }

    /// Whether the user has said which model the requests are to name.
    pub fn names_model(&self) -> bool {
        self.model.is_some() || self.served_model_name.is_some() || !self.lora_modules.is_empty()
    }

    fn named_backend(&self) -> Option<&'static Dialect> {
        Dialect::named(self.endpoint_type.as_ref().or(self.backend.as_ref())?)
    }

    /// Returns `--endpoint`, or else the first base URL, without its query. Only its end matters.
    fn path(&self) -> &str {
        let given = self.endpoint.as_ref().or(self.base_url.first());
        given.and_then(|text| text.split('?').next()).unwrap_or_default()
    }
}

fn listed_backends() -> Vec<&'static str> {
    let names = DIALECTS.iter().flat_map(|dialect| dialect.names).copied();
    let mut names: Vec<_> = names.filter(|name| !UNLISTED_BACKENDS.contains(name)).collect();
    names.sort_unstable();
    names
}

fn backend(text: &str) -> Parsed<String> {
    let expected = || format!("give one of {}", listed_backends().join(", "));
    Dialect::named(text).map(|_| text.to_owned()).ok_or_else(expected)
}

/// Parses the name of a header whose values will be written to files, and so must not be secrets.
fn reply_header(text: &str) -> Parsed<String> {
    let name: http::HeaderName =
        text.trim().parse().map_err(|_| "give a header's name, such as X-Upstream")?;
    let is_secret = Secrecy::of_name(name.as_str()) >= Secrecy::Likely
        || name.as_str().ends_with("authentication-info");
    match is_secret {
        true => Err("give a header that carries no credentials, such as X-Upstream".to_owned()),
        false => Ok(text.trim().to_owned()),
    }
}
