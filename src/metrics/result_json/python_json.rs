//! Turns the JSON that Python writes into standard JSON.

use std::io::{self, BufRead, Cursor, Read};

/// A reader that replaces the bare words `Infinity` with `1e308` and `NaN` with `null`.
///
/// Python's `json` module writes those words, so vLLM's and SGLang's results have them, but JSON
/// does not allow them. Text inside strings is left as it is.
pub struct PythonJson<R> {
    text: R,
    /// The part of a replacement that has not been read yet.
    pending: Cursor<Vec<u8>>,
    is_in_string: bool,
    /// Whether the previous byte was a backslash that escapes the next one.
    is_escaped: bool,
}

impl<R: BufRead> PythonJson<R> {
    pub fn new(text: R) -> Self {
        Self { text, pending: Cursor::default(), is_in_string: false, is_escaped: false }
    }

    /// Replaces `word` if the text goes on with it. Other text is passed on for the parser to refuse.
    fn replace(&mut self, word: &[u8], with: &[u8], out: &mut [u8]) -> io::Result<usize> {
        let mut found = Vec::new();
        self.text.by_ref().take(word.len() as u64).read_to_end(&mut found)?;
        self.pending = Cursor::new(if found == word { with.to_vec() } else { found });
        self.pending.read(out)
    }
}

impl<R: BufRead> Read for PythonJson<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if !self.pending.fill_buf()?.is_empty() {
            return self.pending.read(out);
        }
        let text = self.text.fill_buf()?;
        let text = &text[..text.len().min(out.len())];
        let unchanged = match text.first() {
            None => 0,
            Some(_) if self.is_escaped => {
                self.is_escaped = false;
                1
            }
            Some(&mark @ (b'"' | b'\\')) => {
                self.is_in_string ^= mark == b'"';
                self.is_escaped = mark == b'\\';
                1
            }
            Some(_) if self.is_in_string => {
                memchr::memchr2(b'"', b'\\', text).unwrap_or(text.len())
            }
            Some(b'I') => return self.replace(b"Infinity", b"1e308", out),
            Some(b'N') => return self.replace(b"NaN", b"null", out),
            Some(_) => memchr::memchr3(b'"', b'I', b'N', text).unwrap_or(text.len()),
        };
        self.text.read(&mut out[..unchanged])
    }
}
