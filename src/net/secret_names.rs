//! Tells from a field's name whether its value is a secret.

/// A name is a secret's if one of its words, or two in a row, end in one of these.
const CERTAIN: [&str; 18] = [
    "password",
    "passwd",
    "passphrase",
    "passcode",
    "dbpass",
    "secret",
    "apikey",
    "accesskey",
    "secretkey",
    "privatekey",
    "accesstoken",
    "authtoken",
    "apitoken",
    "hftoken",
    "authorization",
    "credential",
    "cookie",
    "bearer",
];
/// These words name a secret too, but inference uses some of them in other senses.
const LIKELY: [&str; 6] = ["key", "keys", "token", "auth", "jwt", "pwd"];
/// Beside one of these words, a likely one has such another sense, as in `eos_token`,
/// `thinking_token_budget` or `num_key_value_heads`.
const OTHER_SENSES: [&str; 27] = [
    "bos", "eos", "pad", "unk", "sep", "stop", "cache", "ids", "budget", "count", "num", "max",
    "min", "len", "length", "limit", "size", "per", "rate", "time", "latency", "ms", "first",
    "dtype", "heads", "dim", "index",
];

/// Whether a field, a metadata key or a query parameter of this name holds a secret.
pub(super) fn is_secret_name(name: &str) -> bool {
    let words = words_of(name);
    let pairs = words.windows(2).map(<[String]>::concat);
    let is_certain = |word: String| {
        CERTAIN.iter().any(|end| word.strip_suffix('s').unwrap_or(&word).ends_with(end))
            || CERTAIN.iter().any(|end| word.ends_with(end))
    };
    let has_any = |list: &[&str]| words.iter().any(|word| list.contains(&word.as_str()));
    let names_token_id = words.windows(2).any(|pair| pair == ["token", "id"]);
    words.iter().cloned().chain(pairs).any(is_certain)
        || (has_any(&LIKELY) && !has_any(&OTHER_SENSES) && !names_token_id)
}

/// The words of a name in lower case. `hfToken2`, `HF_TOKEN` and `HFToken` all give `hf` and `token`.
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

    #[test]
    fn secrets_are_told_from_settings_that_share_a_word() {
        let secrets = "api_key X-API-Key apiKeys HF_TOKEN hfToken key2 auth dbpassword db_pass \
            cache_password redis_cache_api_key aws_access_key_id client_secrets JWTToken";
        for name in secrets.split_whitespace() {
            assert!(is_secret_name(name), "{name}");
        }
        let settings = "max_tokens thinking_token_budget stop_token_ids image_token_id eos_token \
            num_key_value_heads prompt_cache_key time_per_token author keyboard secretary tokenizer";
        for name in settings.split_whitespace() {
            assert!(!is_secret_name(name), "{name}");
        }
    }
}
