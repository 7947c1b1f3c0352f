//! Writes the parts of a streamed response with the given [`Features`]. Nothing here is random.

use std::io::Write;

use super::feature::{Feature, Features, Scope};

pub const BYTE_ORDER_MARK: &str = "\u{feff}";
/// In this order no LF follows a CR, with which it would form one line end.
const MIXED_LINE_ENDS: [&str; 3] = ["\r", "\r\n", "\n"];
/// The lines that stand before an event, in a block of their own.
const BLOCKS: [(Feature, &str); 6] = [
    (Feature::Comment, ": ping"),
    (Feature::EmptyComment, ":"),
    (Feature::IdBlock, "id: 7"),
    (Feature::RetryBlock, "retry: 1000"),
    (Feature::NameBlock, "event: error"),
    (Feature::BlankLines, ""),
];
/// The lines that stand inside an event, after its first line of data.
const INNER_LINES: [(Feature, &str); 6] = [
    (Feature::CommentInside, ": data: [DONE]"),
    (Feature::IdField, "id: 8"),
    (Feature::RetryField, "retry: 2000"),
    (Feature::UnknownField, "database: unknown"),
    (Feature::UpperCaseField, "DATA: unknown"),
    (Feature::IndentedField, " data: unknown"),
];

/// How a reader finds the end of a body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BodyEnd {
    LastChunk,
    Length(usize),
    Close,
}

/// Returns the head of a response with status 200, after any interim ones. Each line of `headers` has
/// its line end.
pub fn head(content_type: &str, headers: &str, end: BodyEnd, features: &Features) -> String {
    let with = |feature, text: &'static str| if features.contains(&feature) { text } else { "" };
    let interim = [
        with(Feature::Continue, "HTTP/1.1 100 Continue\r\n\r\n"),
        with(Feature::EarlyHints, "HTTP/1.1 103 Early Hints\r\nlink: </a>; rel=preload\r\n\r\n"),
    ];
    let reason = if features.contains(&Feature::NoReason) { "" } else { "OK" };
    let is_text = content_type.starts_with("text/");
    let charset = if is_text { with(Feature::Charset, "; charset=utf-8") } else { "" };
    let has_capitals = features.contains(&Feature::HeaderCase);
    let type_name = if has_capitals { "CONTENT-TYPE:" } else { "content-type: " };
    let framing = match end {
        BodyEnd::LastChunk if has_capitals => "Transfer-Encoding:chunked ".to_owned(),
        BodyEnd::LastChunk => "transfer-encoding: chunked".to_owned(),
        BodyEnd::Length(len) => format!("content-length: {len}"),
        BodyEnd::Close => "connection: close".to_owned(),
    };
    let status = format!("{}HTTP/1.1 200 {reason}", interim.concat());
    format!("{status}\r\n{type_name}{content_type}{charset}\r\n{headers}{framing}\r\n\r\n")
}

/// Writes the line that opens a chunk of `len` bytes.
pub fn write_size_line(out: &mut Vec<u8>, len: usize, features: &Features) {
    let extension = if features.contains(&Feature::ChunkExtension) { ";name=\"a;b\"" } else { "" };
    // Writing to a vector cannot fail.
    let _ = match features.contains(&Feature::PaddedChunkSize) {
        true => write!(out, "{len:08X}{extension}\r\n"),
        false => write!(out, "{len:x}{extension}\r\n"),
    };
}

/// Writes `parts` as one chunk. They must not all be empty, since that chunk would end the body.
pub fn write_chunk(out: &mut Vec<u8>, parts: &[&[u8]], features: &Features) {
    write_size_line(out, parts.iter().map(|part| part.len()).sum(), features);
    parts.iter().for_each(|part| out.extend_from_slice(part));
    out.extend(b"\r\n");
}

pub fn write_last_chunk(out: &mut Vec<u8>, features: &Features) {
    write_size_line(out, 0, features);
    let trailer = if features.contains(&Feature::Trailer) { "x-trailer: 1\r\n" } else { "" };
    out.extend([trailer, "\r\n"].concat().as_bytes());
}

/// Returns compact `json` in another spelling, with an unknown field of `padding` bytes if that is not
/// zero. Anything but a JSON object is left as it is.
pub fn json(json: &str, padding: usize, features: &Features) -> String {
    let Some(fields) = json.strip_prefix('{').filter(|fields| fields.ends_with('}')) else {
        return json.to_owned();
    };
    let [is_spaced, is_multi_line, is_escaping] =
        [Feature::SpacedJson, Feature::MultiLine, Feature::EscapedText]
            .map(|feature| features.contains(&feature));
    let mut spelled = if is_spaced { " { " } else { "{" }.to_owned();
    if padding > 0 {
        spelled += &format!(r#""obfuscation":"{}","#, "x".repeat(padding));
    }
    let (mut is_quoted, mut is_escaped) = (false, false);
    for c in fields.chars() {
        if is_escaping && !c.is_ascii() {
            spelled.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        } else {
            spelled.push(c);
        }
        is_quoted ^= c == '"' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        if !is_quoted && is_multi_line && c == ',' {
            spelled.push('\n');
        }
        if !is_quoted && is_spaced && matches!(c, ',' | ':' | '}') {
            spelled.push(' ');
        }
    }
    if features.contains(&Feature::BareDataLine) {
        spelled.push('\n');
    }
    spelled
}

/// Returns one server-sent event, and anything that the features put before it.
pub fn event(name: Option<&str>, data: &str, features: &Features) -> String {
    let field = |name: &str, value: &str| match value {
        "" if features.contains(&Feature::BareDataLine) => name.to_owned(),
        _ if features.contains(&Feature::NoSpace) && !value.starts_with(' ') => {
            format!("{name}:{value}")
        }
        _ => format!("{name}: {value}"),
    };
    let chosen = |table: &'static [(Feature, &str)]| {
        table.iter().filter(|(feature, _)| features.contains(feature)).map(|it| it.1.to_owned())
    };
    let mut lines = Vec::from_iter(data.split('\n').map(|line| field("data", line)));
    lines.splice(1..1, chosen(&INNER_LINES));
    if let Some(name) = name.or(features.contains(&Feature::MessageName).then_some("message")) {
        let place = if features.contains(&Feature::NameLast) { lines.len() } else { 0 };
        lines.insert(place, field("event", name));
    }
    let blocks = chosen(&BLOCKS).flat_map(|line| [line, String::new()]);
    let ends: &[&str] = match features.iter().find(|it| it.scope() == Scope::LineEnds) {
        Some(Feature::Crlf) => &["\r\n"],
        Some(Feature::Cr) => &["\r"],
        Some(_) => &MIXED_LINE_ENDS,
        None => &["\n"],
    };
    // The data's length picks the first of the mixed line ends, so that events begin with each of them.
    let ends = ends.iter().cycle().skip(data.len() % ends.len());
    blocks.chain(lines).chain([String::new()]).zip(ends).map(|(line, end)| line + end).collect()
}
