//! Keys and header values, and their removal from text that a server sends back.

/// A shorter secret is removed only where it stands as a word, and only from error messages.
const DISTINCTIVE_BYTES: usize = 8;
/// A value such as `1` is a setting, and masking it would only garble the numbers in a message.
const SHORTEST_BYTES: usize = 3;
const MAX_MESSAGE_CHARS: usize = 600;
pub const MASK: &str = "[redacted]";

#[derive(Clone, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn add(&mut self, secret: &str) {
        // A server that echoes `Bearer KEY` may echo the key alone, or as a JSON string.
        let parts = secret.split([' ', ';', '=']).filter(|part| part.len() >= DISTINCTIVE_BYTES);
        let credential = secret.split_once(' ').map(|(_, credential)| credential.trim());
        for form in
            parts.chain(credential).chain([secret]).filter(|form| form.len() >= SHORTEST_BYTES)
        {
            let escaped = form.replace('\\', "\\\\").replace('"', "\\\"");
            self.0.extend([form.to_owned(), escaped.replace('/', "\\/"), escaped]);
        }
        self.sort();
    }

    pub fn merged(mut self, other: &Self) -> Self {
        self.0.extend_from_slice(&other.0);
        self.sort();
        self
    }

    /// Longest first, so that no secret is left in part.
    fn sort(&mut self) {
        self.0.sort_by(|a, b| b.len().cmp(&a.len()).then_with(|| a.cmp(b)));
        self.0.dedup();
    }

    /// Generated text, whole but for any distinctive secret.
    pub fn clean_text(&self, text: String) -> String {
        let distinctive = self.0.iter().filter(|secret| secret.len() >= DISTINCTIVE_BYTES);
        distinctive.fold(text, |text, secret| text.replace(secret, MASK))
    }

    /// An error message without any secret, cut to a readable length.
    pub fn clean_message(&self, message: &str) -> String {
        let short = self.0.iter().filter(|secret| secret.len() < DISTINCTIVE_BYTES);
        let mut message =
            short.fold(self.clean_text(message.to_owned()), |text, word| without_word(&text, word));
        if let Some((end, _)) = message.char_indices().nth(MAX_MESSAGE_CHARS) {
            message.replace_range(end.., "…");
        }
        message
    }
}

fn without_word(text: &str, word: &str) -> String {
    let (mut cleaned, mut copied) = (String::new(), 0);
    for (at, _) in text.match_indices(word) {
        let end = at + word.len();
        if !text[..at].ends_with(char::is_alphanumeric)
            && !text[end..].starts_with(char::is_alphanumeric)
        {
            cleaned.extend([&text[copied..at], MASK]);
            copied = end;
        }
    }
    cleaned + &text[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removes_every_form_before_cutting() {
        let mut secrets = Secrets::default();
        secrets.add("Bearer sk-a/b-123456");
        secrets.add("1");
        secrets.add("ten");
        assert_eq!(
            secrets.clean_message(r"401: sk-a/b-123456, sk-a\/b-123456, tenant ten of 1"),
            "401: [redacted], [redacted], tenant [redacted] of 1"
        );
        let straddling = format!("{}sk-a/b-123456", " ".repeat(MAX_MESSAGE_CHARS - 6));
        assert!(secrets.clean_message(&straddling).ends_with("[redac…"));
        assert_eq!(secrets.clean_text("ten sk-a/b-123456".into()), "ten [redacted]");
    }
}
