//! The secrets of a run, and their removal from text that may repeat them, such as a server's error.

mod names;
mod urls;

use std::collections::BTreeSet;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

pub use self::names::Secrecy;
pub use self::urls::{mask_urls, pattern};

/// A secret of this length is *distinctive*: it is masked wherever it appears. A shorter one may occur by
/// chance, so it is masked only as a whole word, and only in error messages.
const DISTINCTIVE_BYTES: usize = 8;
/// A shorter value of an ordinary header, as in `x-debug: 1`, is not masked, since that would garble messages.
const SHORTEST_PRIVATE_BYTES: usize = 3;
/// Escapes that separate words, although they end in a letter or a digit.
const ESCAPES: [&str; 5] = ["\\n", "\\t", "%20", "%3A", "%3D"];
/// An error message is cut after this many characters.
const MAX_MESSAGE_CHARS: usize = 600;
/// The characters that a URL's query must escape.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// The text that replaces a secret.
pub const MASK: &str = "[redacted]";

/// The texts that must not appear in any output.
#[derive(Clone, Default)]
pub struct Secrets {
    /// Keys and passwords, in each form in which they may be repeated.
    keys: BTreeSet<String>,
    /// The values of other headers and query parameters. Such a value may be a key, or just a model's name.
    private: BTreeSet<String>,
}

impl Secrets {
    /// Adds a key or a password.
    pub fn add(&mut self, secret: &str) {
        self.keys.extend(forms_of(secret));
    }

    /// Adds a secret from a URL, which a server may repeat decoded.
    pub(super) fn add_encoded(&mut self, secret: &str) {
        self.add(secret);
        self.add(&percent_decode_str(secret).decode_utf8_lossy());
    }

    /// Adds the password of `user:password`. Without a password, the user's name is the key.
    pub(super) fn add_login(&mut self, login: &str) {
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        self.add_encoded(if password.is_empty() { user } else { password });
    }

    /// Adds the value of a header or a query parameter.
    pub(super) fn add_named(&mut self, name: &str, value: &str) {
        if name.eq_ignore_ascii_case("cookie") {
            let cookies = value.split(';').filter_map(|cookie| cookie.split_once('='));
            cookies.for_each(|(_, value)| self.add_named("", value));
        }
        if Secrecy::of_name(name).covers(value) {
            return self.add_encoded(value);
        }
        let decoded = percent_decode_str(value).decode_utf8_lossy();
        let forms = forms_of(value).chain(forms_of(&decoded));
        self.private.extend(forms.filter(|form| form.len() >= SHORTEST_PRIVATE_BYTES));
    }

    /// Adds only the distinctive keys of `other`. This suits secrets that are sent to no server, since a
    /// reply can contain a short one only by chance.
    pub(super) fn add_distinctive(&mut self, other: Self) {
        self.keys.extend(other.keys.into_iter().filter(|key| key.len() >= DISTINCTIVE_BYTES));
    }

    pub fn merged(mut self, other: &Self) -> Self {
        self.keys.extend(other.keys.iter().cloned());
        self.private.extend(other.private.iter().cloned());
        self
    }

    /// Masks the distinctive secrets in generated text, and leaves the rest whole.
    pub fn clean_text(&self, text: String) -> String {
        without_distinctive(text, self.keys.union(&self.private))
    }

    /// Masks the distinctive keys in a label or in metadata. The values of ordinary headers stay, since a
    /// label may well equal one.
    pub fn clean_description(&self, text: String) -> String {
        without_distinctive(text, self.keys.iter())
    }

    /// Masks every secret in an error message, and cuts it to a readable length. Logins in URLs are masked
    /// even if they are unknown, because a gateway's error may name the server behind it.
    pub fn clean_message(&self, message: &str) -> String {
        let short = self.keys.union(&self.private).filter(|it| it.len() < DISTINCTIVE_BYTES);
        let message = mask_urls(&self.clean_text(message.to_owned()), &mut Self::default());
        let mut message =
            longest_first(short).into_iter().fold(message, |text, word| without_word(&text, word));
        if let Some((end, _)) = message.char_indices().nth(MAX_MESSAGE_CHARS) {
            message.replace_range(end.., "…");
        }
        message
    }
}

/// Returns the forms in which a server may repeat a secret. Of `Bearer KEY`, for example, it may repeat the
/// key alone, and escape it for JSON, HTML or a URL.
fn forms_of(secret: &str) -> impl Iterator<Item = String> {
    let parts = secret.split([' ', ';', '=']).filter(|part| part.len() >= DISTINCTIVE_BYTES);
    let credential = secret.split_once(' ').map(|(_, credential)| credential.trim());
    let forms = parts.chain(credential).chain([secret]);
    forms.filter(|form| !form.trim().is_empty() && *form != MASK).flat_map(|form| {
        let escaped = form.replace('\\', "\\\\").replace('"', "\\\"");
        let encoded = utf8_percent_encode(form, RESERVED).to_string();
        let html = form.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        // Go's JSON escapes these three characters, and Python's escapes everything beyond ASCII.
        let by_go = with_unicode_escapes(&escaped, |c| matches!(c, '&' | '<' | '>'));
        let by_python = with_unicode_escapes(&escaped, |c| !c.is_ascii());
        [form.to_owned(), escaped.replace('/', "\\/"), escaped, encoded, html, by_go, by_python]
    })
}

fn with_unicode_escapes(text: &str, is_escaped: fn(char) -> bool) -> String {
    let written = |c: char| match is_escaped(c) {
        true => c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
        false => c.to_string(),
    };
    text.chars().map(written).collect()
}

/// Sorts secrets for masking. If a shorter one went first, part of a longer one that contains it would remain.
fn longest_first<'a>(secrets: impl Iterator<Item = &'a String>) -> Vec<&'a String> {
    let mut secrets = Vec::from_iter(secrets);
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    secrets
}

fn without_distinctive<'a>(text: String, secrets: impl Iterator<Item = &'a String>) -> String {
    let present = secrets.filter(|it| it.len() >= DISTINCTIVE_BYTES && text.contains(*it));
    longest_first(present).into_iter().fold(text, |text, it| text.replace(it, MASK))
}

/// Masks a short secret wherever it stands as a whole word.
fn without_word(text: &str, word: &str) -> String {
    // One character or two digits are ordinary text, unless they follow a word such as "key".
    let is_common = word.len() == 1 || (word.len() == 2 && word.parse::<u8>().is_ok());
    let (mut cleaned, mut copied) = (String::new(), 0);
    for (at, _) in text.match_indices(word) {
        let (before, after) = (&text[..at], &text[at + word.len()..]);
        let follows_escape = ESCAPES.iter().any(|escape| before.ends_with(escape));
        let stands_alone =
            (follows_escape || !continues(before.chars().rev())) && !continues(after.chars());
        if stands_alone && (!is_common || ends_with_secret_name(before)) {
            cleaned.extend([&text[copied..at], MASK]);
            copied = at + word.len();
        }
    }
    cleaned + &text[copied..]
}

/// Whether the characters on one side of a match, nearest first, make it part of a longer word or number.
fn continues(mut neighbours: impl Iterator<Item = char>) -> bool {
    match neighbours.next() {
        Some('.') => neighbours.next().is_some_and(|next| next.is_ascii_digit()),
        next => next.is_some_and(char::is_alphanumeric),
    }
}

/// Whether one of the last two words of `text` names a secret, as in "Incorrect API key provided: ".
fn ends_with_secret_name(text: &str) -> bool {
    let words = text.rsplit(|c: char| !c.is_alphanumeric() && c != '_' && c != '-');
    words
        .filter(|word| !word.is_empty())
        .take(2)
        .any(|word| Secrecy::of_name(word) >= Secrecy::Likely)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removes_every_form_before_cutting() {
        let mut secrets = Secrets::default();
        secrets.add("Bearer sk-a/b-123456");
        secrets.add_named("x-debug", "1");
        secrets.add("ten");
        assert_eq!(
            secrets.clean_message(r"401: sk-a/b-123456, sk-a\/b-123456, tenant ten of 1"),
            "401: [redacted], [redacted], tenant [redacted] of 1"
        );
        let straddling = format!("{}sk-a/b-123456", " ".repeat(MAX_MESSAGE_CHARS - 6));
        assert!(secrets.clean_message(&straddling).ends_with("[redac…"));
        assert_eq!(secrets.clean_text("ten sk-a/b-123456".into()), "ten [redacted]");
    }

    #[test]
    fn a_key_is_masked_as_html_go_and_python_escape_it() {
        let mut secrets = Secrets::default();
        secrets.add("pä&ss<word");
        assert_eq!(
            secrets.clean_message(r"pä&amp;ss&lt;word pä\u0026ss\u003cword p\u00e4&ss<word"),
            [MASK; 3].join(" ")
        );
    }

    #[test]
    fn escaped_keys_cookies_and_unknown_logins_are_masked() {
        let mut secrets = Secrets::default();
        ["k9x", "sk-a/b+123456"].into_iter().for_each(|key| secrets.add(key));
        secrets.add_named("Cookie", "id=c00k; v=1");
        assert_eq!(
            secrets.clean_message(r"Bearer%20k9x a\nk9x sk-a%2Fb%2B123456 c00k 1 http://b:pw@h"),
            r"Bearer%20* a\n* * * 1 http://*@h".replace('*', MASK)
        );
    }

    #[test]
    fn a_short_key_is_masked_without_garbling_figures() {
        let mut secrets = Secrets::default();
        ["k9", "7", "127"].into_iter().for_each(|key| secrets.add(key));
        assert_eq!(
            secrets
                .clean_message("k9 or key: 7 or 127. Wait 7 s, or 0.127 s, for 127.0.0.1 or k90"),
            "* or key: * or *. Wait 7 s, or 0.127 s, for 127.0.0.1 or k90".replace('*', MASK)
        );
    }
}
