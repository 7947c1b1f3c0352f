//! Reference models of the wire formats. Each follows its specification in the plainest way, and
//! takes the whole input at once, so that the streaming decoders can be checked against it.

#[derive(Debug, PartialEq)]
pub enum Chunked {
    /// The body ended, and this many bytes follow it.
    Ended(usize),
    Unfinished,
    Invalid,
}

/// Decodes a chunked body into `data`, by RFC 9112, section 7.1.
///
/// It skips extensions, trailers and white space after a size without checking them, as a recipient
/// may. A last line without a line ending counts as unfinished, whatever it contains.
pub fn chunked(mut rest: &[u8], data: &mut Vec<u8>) -> Chunked {
    let mut read = || {
        loop {
            let size_line = line(&mut rest)?;
            let before_extensions =
                size_line.split(|byte| *byte == b';').next().unwrap_or_default();
            let digits =
                str::from_utf8(before_extensions).unwrap_or("").trim_end_matches([' ', '\t']);
            let size = u64::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'));
            let size = size.ok_or(Chunked::Invalid)?;
            if size == 0 {
                while !line(&mut rest)?.is_empty() {}
                return Ok(Chunked::Ended(rest.len()));
            }
            let (piece, after) = rest.split_at(size.min(rest.len() as u64) as usize);
            data.extend(piece);
            rest = after;
            if !line(&mut rest)?.is_empty() {
                return Err(Chunked::Invalid);
            }
        }
    };
    read().unwrap_or_else(|early| early)
}

/// Takes one line that ends in CRLF from the front of `rest`.
fn line<'a>(rest: &mut &'a [u8]) -> Result<&'a [u8], Chunked> {
    let end = rest.iter().position(|byte| *byte == b'\n').ok_or(Chunked::Unfinished)?;
    let line = rest[..end].strip_suffix(b"\r").filter(|line| !line.contains(&b'\r'));
    *rest = &rest[end + 1..];
    line.ok_or(Chunked::Invalid)
}

/// Returns each event's type and data, by "Interpreting an event stream" in the WHATWG HTML
/// standard.
pub fn event_stream(bytes: &[u8]) -> Vec<(String, String)> {
    let text = String::from_utf8_lossy(bytes);
    let text =
        text.strip_prefix('\u{feff}').unwrap_or(&text).replace("\r\n", "\n").replace('\r', "\n");
    let (mut events, mut kind, mut data) = (Vec::new(), String::new(), String::new());
    for line in text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
        let (field, value) = line.split_once(':').unwrap_or((line, ""));
        let value = value.strip_prefix(' ').unwrap_or(value);
        if line.is_empty() {
            if data.pop().is_some() {
                events.push((kind, data));
            }
            (kind, data) = Default::default();
        } else if field == "event" {
            value.clone_into(&mut kind);
        } else if field == "data" {
            data = data + value + "\n";
        }
    }
    events
}

/// Returns the lines that are not blank, trimmed and without a leading byte-order mark.
pub fn json_lines(bytes: &[u8]) -> Vec<Vec<u8>> {
    let lines =
        bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).split(|byte| *byte == b'\n');
    lines.map(|line| line.trim_ascii().to_vec()).filter(|line| !line.is_empty()).collect()
}
