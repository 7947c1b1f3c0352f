//! Frames the mock's events as SSE or NDJSON inside an HTTP response, plainly or with [`Chaos`].

use std::borrow::Cow;

use super::SentEvent;
use super::chaos::Chaos;
use super::feature::{Feature, Features, Scope};
use super::forms::{self, BYTE_ORDER_MARK, BodyEnd};

/// The features that a line of NDJSON can have.
const OF_JSON_LINES: [Feature; 3] = [Feature::Crlf, Feature::SpacedJson, Feature::EscapedText];

/// Frames one streamed response.
pub struct Framer {
    pub chaos: Option<Chaos>,
    /// More header lines for the response, each with its line ending.
    pub headers: String,
    /// If this is false, the body ends when the connection closes.
    pub is_chunked: bool,
    /// The events so far, or `None` if events are not logged.
    pub events: Option<Vec<SentEvent>>,
    is_http_10: bool,
    /// The features of the response as a whole.
    features: Features,
}

pub fn error_json(message: &str) -> String {
    serde_json::json!({ "error": { "message": message } }).to_string()
}

pub fn write_json(out: &mut Vec<u8>, status: u16, body: &str) {
    write_whole(out, status, "application/json", "", body);
}

/// Writes a complete response with a `Content-Length`. Each line of `headers` has its line ending.
pub fn write_whole(out: &mut Vec<u8>, status: u16, content_type: &str, headers: &str, body: &str) {
    let reason = http::StatusCode::from_u16(status).ok().and_then(|code| code.canonical_reason());
    let head =
        format!("HTTP/1.1 {status} {}\r\ncontent-type: {content_type}", reason.unwrap_or(""));
    out.extend(
        format!("{head}\r\n{headers}content-length: {}\r\n\r\n{body}", body.len()).as_bytes(),
    );
}

impl Framer {
    pub fn new(chaos: Option<Chaos>, is_http_10: bool, logs_events: bool) -> Self {
        let (headers, events) = (String::new(), logs_events.then(Vec::new));
        Self {
            chaos,
            headers,
            is_chunked: !is_http_10,
            events,
            is_http_10,
            features: Features::new(),
        }
    }

    /// Writes the response's head. Chaos leaves a reply chunked if its API has no end marker, since
    /// nothing else would let a client notice that it was cut short.
    pub fn begin(&mut self, out: &mut Vec<u8>, content_type: &str, has_end_marker: bool) {
        let is_possible = |feature| match feature {
            Feature::CloseDelimited => has_end_marker,
            Feature::ByteOrderMark | Feature::Charset => content_type == "text/event-stream",
            _ => !(self.is_http_10 && feature.needs_http_11()),
        };
        if let Some(chaos) = &mut self.chaos {
            self.features = chaos.draw(Scope::Response, is_possible);
        }
        self.is_chunked &= !self.features.contains(&Feature::CloseDelimited);
        let end = if self.is_chunked { BodyEnd::LastChunk } else { BodyEnd::Close };
        out.extend(forms::head(content_type, &self.headers, end, &self.features).as_bytes());
        if self.features.contains(&Feature::ByteOrderMark) {
            self.bytes(out, &[BYTE_ORDER_MARK.as_bytes()]);
        }
    }

    /// Writes a successful response that is not streamed.
    pub fn whole(&self, out: &mut Vec<u8>, json: &str) {
        write_whole(out, 200, "application/json", &self.headers, json);
    }

    /// Writes a server-sent event. `field` is the prefix of its data line, with or without a space.
    pub fn event(&mut self, out: &mut Vec<u8>, name: Option<&str>, field: &str, data: &str) {
        let Some(chaos) = &mut self.chaos else {
            self.log_event(name, data);
            let opening = name.map(|name| format!("event: {name}\n")).unwrap_or_default();
            return self
                .bytes(out, &[opening.as_bytes(), field.as_bytes(), data.as_bytes(), b"\n\n"]);
        };
        let features = chaos.draw_for_event(|_| true);
        let data = forms::json(data, chaos.padding(), &features);
        self.log_event(name, &data);
        self.bytes(out, &[forms::event(name, &data, &features).as_bytes()]);
    }

    /// Writes a line of NDJSON.
    pub fn json_line(&mut self, out: &mut Vec<u8>, json: &str) {
        let (mut json, mut ending) = (Cow::Borrowed(json), "\n");
        if let Some(chaos) = &mut self.chaos {
            let features = chaos.draw_for_event(|feature| OF_JSON_LINES.contains(&feature));
            json = forms::json(&json, chaos.padding(), &features).into();
            ending = if features.contains(&Feature::Crlf) { "\r\n" } else { ending };
        }
        self.log_event(None, &json);
        self.bytes(out, &[json.as_bytes(), ending.as_bytes()]);
    }

    /// Writes `parts` to the body as one HTTP chunk, or under chaos as several.
    pub fn bytes(&mut self, out: &mut Vec<u8>, parts: &[&[u8]]) {
        match &mut self.chaos {
            _ if !self.is_chunked => out.extend(parts.concat()),
            None => forms::write_chunk(out, parts, &self.features),
            Some(chaos) => {
                let mut rest = &parts.concat()[..];
                while let Some(piece @ [_, ..]) =
                    rest.split_off(..chaos.piece_len(rest.len(), Feature::SplitChunks))
                {
                    forms::write_chunk(out, &[piece], &chaos.draw(Scope::Chunk, |_| true));
                }
            }
        }
    }

    pub fn end(&mut self, out: &mut Vec<u8>) {
        if self.is_chunked {
            forms::write_last_chunk(out, &self.features);
        }
    }

    fn log_event(&mut self, name: Option<&str>, data: &str) {
        let sent = || SentEvent { event: name.unwrap_or("message").into(), data: data.into() };
        self.events.iter_mut().for_each(|events| events.push(sent()));
    }
}
