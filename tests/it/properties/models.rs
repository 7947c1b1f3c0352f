//! Slow and plain readings of the specifications, each given all the bytes at once.

#[derive(Debug, PartialEq)]
pub enum Chunked {
    /// With how many bytes follow the body.
    Ended(usize),
    Unfinished,
    Invalid,
}

/// RFC 9112, section 7.1. As a recipient may, it skips extensions and trailers unread, and white
/// space after a size. A last line without its end is unfinished, whatever it holds.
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

fn line<'a>(rest: &mut &'a [u8]) -> Result<&'a [u8], Chunked> {
    let end = rest.iter().position(|byte| *byte == b'\n').ok_or(Chunked::Unfinished)?;
    let line = rest[..end].strip_suffix(b"\r").filter(|line| !line.contains(&b'\r'));
    *rest = &rest[end + 1..];
    line.ok_or(Chunked::Invalid)
}

/// "Interpreting an event stream" in the WHATWG HTML standard: each event's type and data.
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

pub fn json_lines(bytes: &[u8]) -> Vec<Vec<u8>> {
    let lines =
        bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).split(|byte| *byte == b'\n');
    lines.map(|line| line.trim_ascii().to_vec()).filter(|line| !line.is_empty()).collect()
}
