//! Tells from a field's name whether its value is a secret.

/// A name certainly marks a secret if one of its words, or two joined together, end in one of these.
const CERTAIN: &[&str] = &[
    "password",
    "passwd",
    "passphrase",
    "passcode",
    "dbpass",
    "dbpwd",
    "secret",
    "apikey",
    "accesskey",
    "secretkey",
    "privatekey",
    "licensekey",
    "accesstoken",
    "authtoken",
    "apitoken",
    "hftoken",
    "sessiontoken",
    "refreshtoken",
    "authorization",
    "basicauth",
    "credential",
    "cookie",
    "bearer",
];
/// Words that usually name a secret, although LLM serving also uses some of them in other senses.
const LIKELY: &[&str] =
    &["key", "keys", "token", "auth", "oauth", "jwt", "pwd", "pw", "creds", "otp", "pat"];
/// A [`LIKELY`] word says what the value is only at the end of a name, or before one of these suffixes. In
/// `token_interval` or `key_bits`, the value is something else.
const SUFFIXES: &[&str] = &[
    "value", "string", "str", "header", "code", "pass", "pin", "data", "info", "config", "prod",
    "dev", "test", "staging", "old", "new",
];
/// Beside one of these words, a [`LIKELY`] word usually has another sense, as in `time_per_token`.
const OTHER_SENSES: &[&str] = &[
    "max",
    "min",
    "num",
    "per",
    "first",
    "next",
    "start",
    "end",
    "input",
    "output",
    "draft",
    "image",
    "mask",
    "sort",
    "routing",
    "partition",
    "no",
];
/// Beside one of these words, a [`LIKELY`] word never means a secret, as in `eos_token` or `prompt_cache_key`.
const HARMLESS: &[&str] = &["bos", "eos", "pad", "unk", "sep", "cls", "stop", "cache"];
/// Values that only turn something on or off, and so are no secret, as in `auth=none`.
const SWITCHES: &[&str] = &["true", "false", "on", "off", "none", "enabled", "disabled"];

/// How likely it is, by its name, that a field, a metadata key or a query parameter holds a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Secrecy {
    None,
    /// The value is secret if it looks like a key, as it may under `token_acme` but not under `token_type`.
    Possible,
    /// The name means a secret as a field, but is an ordinary word in prose, as `key` is.
    Likely,
    /// The name has no other sense, even in prose.
    Certain,
}

impl Secrecy {
    pub fn of_name(name: &str) -> Self {
        let words = words_of(name);
        let pairs = words.windows(2).map(<[String]>::concat);
        let is_certain = |word: String| {
            let singular = word.strip_suffix('s').unwrap_or(&word);
            CERTAIN.iter().any(|end| word.ends_with(end) || singular.ends_with(end))
        };
        let has_any = |list: &[&str]| words.iter().any(|word| list.contains(&word.as_str()));
        let subject = words.iter().rfind(|word| !SUFFIXES.contains(&word.as_str()));
        // Words may be run together, as in `githubtoken`.
        let is_compound = words.iter().any(|word| word.ends_with("key") || word.ends_with("token"));
        let may_be_password = words == ["pin"] || words.last().is_some_and(|word| word == "pass");
        if words.iter().cloned().chain(pairs).any(is_certain) {
            Self::Certain
        } else if has_any(HARMLESS) {
            Self::None
        } else if subject.is_some_and(|word| LIKELY.contains(&word.as_str()))
            && !has_any(OTHER_SENSES)
        {
            Self::Likely
        } else if has_any(LIKELY) || is_compound || may_be_password {
            Self::Possible
        } else {
            Self::None
        }
    }

    /// Whether `value` is a secret under a name of this secrecy.
    pub fn covers(self, value: &str) -> bool {
        match self {
            Self::None => false,
            Self::Possible => looks_like_key(value),
            Self::Likely | Self::Certain => {
                !SWITCHES.iter().any(|word| value.eq_ignore_ascii_case(word))
            }
        }
    }
}

/// Whether `value` has at least 12 characters, or at least 8 that mix letters and digits. A decimal number,
/// a path, a sentence and a special token such as `<|image_pad|>` never count.
fn looks_like_key(value: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    if value.starts_with(['<', '[', '/']) || value.split(' ').count() > 2 {
        false
    } else if value.parse::<f64>().is_ok() {
        value.len() >= 12 && value.chars().all(is_digit)
    } else {
        let is_mixed = value.contains(is_digit) && value.contains(char::is_alphabetic);
        value.len() >= if is_mixed { 8 } else { 12 }
    }
}

/// Splits a name into lower-case words. `hfToken2`, `HF_TOKEN` and `HFToken` all give `hf` and `token`.
fn words_of(name: &str) -> Vec<String> {
    let letters: Vec<char> = name.chars().collect();
    let mut spaced = String::new();
    for (at, letter) in letters.iter().enumerate() {
        let follows_lower = at > 0 && letters[at - 1].is_lowercase();
        let leads_lower = letters.get(at + 1).is_some_and(|next| next.is_lowercase());
        if letter.is_uppercase() && (follows_lower || leads_lower) {
            spaced.push(' ');
        }
        spaced.push(if letter.is_alphabetic() { letter.to_ascii_lowercase() } else { ' ' });
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_secret(pair: &str) -> bool {
        let (name, value) = pair.split_once('=').unwrap_or((pair, "ab7"));
        Secrecy::of_name(name).covers(value)
    }

    #[test]
    fn secrets_are_told_from_settings_that_share_a_word() {
        let secrets = "api_key X-API-Key apiKeys HF_TOKEN hfToken key2 auth dbpassword db_pass \
            cache_password redis_cache_api_key aws_access_key_id client_secrets JWTToken db-pw \
            GITHUB_PAT creds auth_header token_value token_prod sessiontoken";
        for name in secrets.split_whitespace() {
            assert!(is_secret(name), "{name}");
        }
        let settings = "max_tokens thinking_token_budget stop_token_ids image_token_id eos_token \
            num_key_value_heads prompt_cache_key time_per_token author keyboard secretary tokenizer";
        for name in settings.split_whitespace() {
            assert!(!is_secret(name), "{name}");
        }
    }

    #[test]
    fn under_a_doubtful_name_the_value_decides() {
        let secrets = "rate_limit_key=sk-12345678 token_acme=987654321012345 openaikey=sk-abcdefghijk \
            pass=hunter22 key_id=AKIA1234";
        for pair in secrets.split_whitespace() {
            assert!(is_secret(pair), "{pair}");
        }
        let settings = "kv_key_bits=8 token_throughput=1234.56789012 token_dist=lognormal pass=2 \
            auth=disabled auth_mode=mtls sort_key=ttft image_token=<|image_pad|> input_token=128 \
            prompt_cache_key=session-12345 cpu_pin=numa-node0 compat=vllm-0.10.2";
        for pair in settings.split_whitespace() {
            assert!(!is_secret(pair), "{pair}");
        }
    }
}
