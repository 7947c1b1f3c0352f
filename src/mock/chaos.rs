//! Writes replies in forms that are legal but hard to parse, to test a client's parsers. The choices are
//! drawn from a seed.

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

/// Token texts that may trip a parser, already escaped for a JSON string.
const TOKENS: [&str; 12] = [
    " plain",
    " caf\u{e9}",
    "\u{65e5}\u{672c}",
    "\u{1f30a}",
    r"\ud83c\udf0a",
    r"\n\n",
    r"\r\ndata: x",
    "\u{2028}\u{85}",
    r#"\"}]}"#,
    r"\\",
    " [DONE]",
    "\u{feff}",
];
/// The sets of line endings, of which each reply uses one.
const ENDINGS: [&[&str]; 4] = [&["\n"], &["\r\n"], &["\r"], &["\n", "\r\n", "\r"]];
/// Lines that an SSE parser must skip.
const IGNORED_LINES: [&str; 6] =
    [":", ": ping", ": data: [DONE]", "id: 7", "retry: 1000", "unknown: field"];
/// Interim responses that may come before the real one.
const INTERIM_HEADS: [&str; 3] =
    ["", "HTTP/1.1 100 Continue\r\n\r\n", "HTTP/1.1 103 Early Hints\r\nlink: </a>\r\n\r\n"];
/// One event in `HUGE_ONE_IN` is padded with up to `HUGE_BYTES`.
const HUGE_ONE_IN: u32 = 1000;
const HUGE_BYTES: usize = 1 << 20;

pub struct Chaos {
    rng: Xoshiro256PlusPlus,
    endings: &'static [&'static str],
    /// The last line ended in CR, so an LF right after it would form a single CRLF.
    after_cr: bool,
}

impl Chaos {
    pub fn new(seed: u64) -> Self {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let endings = ENDINGS.choose(&mut rng).copied().unwrap_or_default();
        Self { rng, endings, after_cr: false }
    }

    pub fn one_in(&mut self, count: u32) -> bool {
        self.rng.random_ratio(1, count)
    }

    pub fn token(&mut self) -> &'static str {
        self.pick(&TOKENS)
    }

    /// Picks how many of `len` bytes to send next: often all, and often very few.
    pub fn piece_len(&mut self, len: usize) -> usize {
        let most = [len, len, len, 3].choose(&mut self.rng).map_or(len, |most| len.min(*most));
        if self.one_in(2) { most } else { self.rng.random_range(1..=most.max(1)).min(len) }
    }

    /// Returns the head of a response with status 200.
    pub fn head(&mut self, content_type: &str, is_chunked: bool, headers: &str) -> String {
        let framing = if is_chunked {
            self.pick(&["transfer-encoding: chunked", "Transfer-Encoding:Chunked "])
        } else {
            "Connection: close"
        };
        let (interim, reason) = (self.pick(&INTERIM_HEADS), self.pick(&["OK", "", "Fine thanks"]));
        let charset = if content_type.starts_with("text/") {
            self.pick(&["", "; charset=utf-8"])
        } else {
            ""
        };
        format!(
            "{interim}HTTP/1.1 200 {reason}\r\nContent-Type: {content_type}{charset}\r\n{headers}{framing}\r\n\r\n"
        )
    }

    /// Returns the line that opens an HTTP chunk of `len` bytes.
    pub fn size_line(&mut self, len: usize) -> String {
        match self.rng.random_range(0..6) {
            0 => format!("{len:08X}\r\n"),
            1 => format!("{len:x};name=\"a;b\"\r\n"),
            _ => format!("{len:x}\r\n"),
        }
    }

    pub fn trailer(&mut self) -> &'static str {
        self.pick(&["", "", "x-trailer: 1\r\n"])
    }

    /// Returns `json`, now and then with a huge extra field, and with line breaks if `may_break`.
    pub fn vary_json(&mut self, json: &str, may_break: bool) -> String {
        let Some(fields) = json.strip_prefix('{').filter(|fields| fields.ends_with('}')) else {
            return json.to_owned();
        };
        let mut varied = "{".to_owned();
        if self.one_in(HUGE_ONE_IN) {
            let padding = "x".repeat(self.rng.random_range(0..HUGE_BYTES));
            varied += &format!(r#""obfuscation":"{padding}","#);
        }
        let (breaks, mut is_quoted, mut is_escaped) = (may_break && self.one_in(4), false, false);
        for c in fields.chars() {
            varied.push(c);
            is_quoted ^= c == '"' && !is_escaped;
            is_escaped = c == '\\' && !is_escaped;
            if breaks && !is_quoted && c == ',' && self.one_in(3) {
                varied += self.pick(&["\n", "\n\n", "\n "]);
            }
        }
        varied
    }

    /// Returns one server-sent event, with varied spacing and line endings.
    pub fn event(&mut self, name: Option<&str>, data: &str) -> String {
        let mut text = String::new();
        if self.one_in(4) {
            let ignored = self.pick(&IGNORED_LINES);
            [ignored, ""].into_iter().for_each(|line| self.add_line(&mut text, line));
        }
        if let Some(name) = name.or(self.one_in(8).then_some("message")) {
            self.add_line(&mut text, &format!("event: {name}"));
        }
        for line in data.split('\n') {
            let is_tight = !line.starts_with(' ') && self.one_in(3);
            let field = match (is_tight, line) {
                (true, "") => "data",
                (true, _) => "data:",
                (false, _) => "data: ",
            };
            self.add_line(&mut text, &[field, line].concat());
            if self.one_in(8) {
                let ignored = self.pick(&IGNORED_LINES);
                self.add_line(&mut text, ignored);
            }
        }
        self.add_line(&mut text, "");
        text
    }

    pub fn json_line_ending(&mut self) -> &'static str {
        self.pick(&["\n", "\r\n"])
    }

    fn add_line(&mut self, text: &mut String, line: &str) {
        let ending = match self.pick(self.endings) {
            "\n" if self.after_cr && line.is_empty() => "\r\n",
            ending => ending,
        };
        text.extend([line, ending]);
        self.after_cr = ending == "\r";
    }

    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices.choose(&mut self.rng).copied().unwrap_or_default()
    }
}
