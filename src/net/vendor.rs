//! Recognises hosted APIs by their host names, so that no vendor is sent another vendor's key from the
//! environment.

use crate::protocol::Dialect;

const OPENAI_VARIABLE: &str = "OPENAI_API_KEY";
const ANTHROPIC_VARIABLE: &str = "ANTHROPIC_API_KEY";

/// The operator of a hosted API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    OpenAi,
    Azure,
    /// Azure's host for other makers' models, Anthropic's among them.
    AzureFoundry,
    /// Anthropic's own API, or the one that it runs on AWS.
    Anthropic,
    Bedrock,
    Gemini,
    Mistral,
    /// Any other known hosted API. These need no requests of a special form.
    Other,
}

/// The vendors' domains. A host belongs to the first one that it lies under.
const DOMAINS: [(&str, Vendor); 32] = [
    ("openai.com", Vendor::OpenAi),
    ("openai.azure.com", Vendor::Azure),
    ("openai.azure.us", Vendor::Azure),
    ("openai.azure.cn", Vendor::Azure),
    ("cognitiveservices.azure.com", Vendor::Azure),
    ("api.cognitive.microsoft.com", Vendor::Azure),
    ("services.ai.azure.com", Vendor::AzureFoundry),
    ("anthropic.com", Vendor::Anthropic),
    ("generativelanguage.googleapis.com", Vendor::Gemini),
    ("mistral.ai", Vendor::Mistral),
    ("googleapis.com", Vendor::Other),
    ("bigmodel.cn", Vendor::Other),
    ("cerebras.ai", Vendor::Other),
    ("cohere.ai", Vendor::Other),
    ("cohere.com", Vendor::Other),
    ("deepinfra.com", Vendor::Other),
    ("deepseek.com", Vendor::Other),
    ("fireworks.ai", Vendor::Other),
    ("groq.com", Vendor::Other),
    ("router.huggingface.co", Vendor::Other),
    ("moonshot.ai", Vendor::Other),
    ("moonshot.cn", Vendor::Other),
    ("novita.ai", Vendor::Other),
    ("api.nvidia.com", Vendor::Other),
    ("openrouter.ai", Vendor::Other),
    ("perplexity.ai", Vendor::Other),
    ("sambanova.ai", Vendor::Other),
    ("together.ai", Vendor::Other),
    ("together.xyz", Vendor::Other),
    ("voyageai.com", Vendor::Other),
    ("x.ai", Vendor::Other),
    ("z.ai", Vendor::Other),
];

impl Vendor {
    pub fn of_host(host: &str) -> Option<Self> {
        let host = format!(".{}", host.trim_end_matches('.').to_ascii_lowercase());
        let is_under = |domain: &str| host.ends_with(&format!(".{domain}"));
        // AWS names the service first, and then the region.
        if is_under("api.aws") || is_under("amazonaws.com") {
            return host.split('.').find_map(|service| match service {
                "aws-external-anthropic" => Some(Self::Anthropic),
                "bedrock-mantle" | "bedrock-runtime" => Some(Self::Bedrock),
                _ => None,
            });
        }
        DOMAINS.iter().find(|(domain, _)| is_under(domain)).map(|(_, vendor)| *vendor)
    }

    /// Whether the vendor refuses fields that its API does not define.
    pub fn is_strict(self) -> bool {
        !matches!(self, Self::Bedrock | Self::Other)
    }

    /// Whether a request may carry its key in only one header.
    pub fn takes_one_key_header(self) -> bool {
        matches!(self, Self::Anthropic | Self::Bedrock)
    }

    /// Whether this vendor may be sent `key`, which was found in `variable`. Other vendors also tell their
    /// users to use OpenAI's and Anthropic's variables, so the form of the key must show whose it is.
    fn may_get(self, variable: &str, key: &str) -> bool {
        match (self, variable == ANTHROPIC_VARIABLE) {
            (Self::Anthropic, is_anthropics) => is_anthropics || has_anthropics_form(key),
            (Self::OpenAi | Self::Azure | Self::Gemini | Self::Mistral, true) => false,
            (Self::OpenAi | Self::Azure | Self::AzureFoundry, false) => !has_anthropics_form(key),
            _ => !has_anthropics_form(key) && !has_openais_form(key),
        }
    }
}

fn has_anthropics_form(key: &str) -> bool {
    key.starts_with("sk-ant-")
}

/// Whether `key` looks like one of OpenAI's, which begin with `sk-`.
///
/// OpenRouter's keys begin with `sk-or-`. DeepSeek's and Moonshot's have only letters and digits after
/// `sk-`. So do OpenAI's oldest keys, but those contain `T3BlbkFJ`, which is "OpenAI" in base64.
fn has_openais_form(key: &str) -> bool {
    key.strip_prefix("sk-").is_some_and(|rest| {
        let is_plain = rest.len() >= 32 && rest.chars().all(|c| c.is_ascii_alphanumeric());
        !rest.starts_with("or-") && (!is_plain || rest.contains("T3BlbkFJ"))
    })
}

/// The API key that the environment holds for a server.
#[derive(Debug, PartialEq, Eq)]
pub enum EnvironmentKey {
    Found(String),
    /// Only this variable has a key, and that key is another vendor's.
    Withheld(&'static str),
    None,
}

impl EnvironmentKey {
    /// Finds a key that all `vendors` may be sent. They are the vendors that the URL and the `Host` header
    /// name. `variable` reads an environment variable.
    pub fn find(
        vendors: &[Vendor],
        dialect: &Dialect,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Self {
        let wants_anthropics =
            dialect.names.contains(&"anthropic") || vendors.contains(&Vendor::Anthropic);
        let names = wants_anthropics.then_some(ANTHROPIC_VARIABLE).into_iter();
        let mut answer = Self::None;
        for name in names.chain([OPENAI_VARIABLE]) {
            let Some(key) = variable(name).filter(|key| !key.trim().is_empty()) else { continue };
            if vendors.iter().all(|vendor| vendor.may_get(name, key.trim())) {
                return Self::Found(key);
            }
            answer = Self::Withheld(name);
        }
        answer
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_vendor_gets_the_key_of_another() {
        let (openai, anthropic) = ("sk-proj-1", "sk-ant-1");
        let deepseek = "sk-0123456789abcdef0123456789abcdef";
        for (host, backend, variables, sent) in [
            ("api.openai.com", "anthropic", ["", "any"], None),
            ("api.openai.com", "anthropic", [openai, anthropic], Some(openai)),
            ("api.openai.com", "openai-chat", [anthropic, ""], None),
            ("me.openai.azure.com", "anthropic", ["", "any"], None),
            ("api.anthropic.com", "openai-chat", [openai, anthropic], Some(anthropic)),
            ("api.anthropic.com", "anthropic", ["any", ""], None),
            ("api.anthropic.com", "openai-chat", [anthropic, ""], Some(anthropic)),
            ("api.z.ai", "anthropic", [openai, anthropic], None),
            ("aws-external-anthropic.us-east-1.api.aws", "anthropic", ["any", ""], None),
            ("api.mistral.ai", "openai-chat", [openai, anthropic], None),
            ("generativelanguage.googleapis.com", "openai-chat", ["AIza1", ""], Some("AIza1")),
            ("openrouter.ai", "anthropic", [openai, anthropic], None),
            ("openrouter.ai", "openai-chat", ["sk-or-1", ""], Some("sk-or-1")),
            ("api.deepseek.com", "anthropic", [openai, deepseek], Some(deepseek)),
            ("bedrock-mantle.us-east-1.api.aws", "anthropic", [openai, anthropic], None),
            ("gateway.test", "anthropic", [openai, anthropic], Some(anthropic)),
            ("gateway.test", "anthropic", [openai, ""], Some(openai)),
            ("gateway.test", "openai-chat", ["", anthropic], None),
        ] {
            let variable =
                |name: &str| Some(variables[usize::from(name == ANTHROPIC_VARIABLE)].into());
            let vendors = Vec::from_iter(Vendor::of_host(host));
            let found =
                match EnvironmentKey::find(&vendors, Dialect::named(backend).unwrap(), variable) {
                    EnvironmentKey::Found(key) => Some(key),
                    _ => None,
                };
            assert_eq!(found.as_deref(), sent, "{host} {backend} {variables:?}");
        }
    }
}
