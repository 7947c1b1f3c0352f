//! Frames the mock's events as SSE or NDJSON inside an HTTP response, plainly or with [`Chaos`].

use std::io::Write;

use super::SentEvent;
use super::chaos::Chaos;

/// Frames one streamed response.
pub struct Framer {
    pub chaos: Option<Chaos>,
    /// More header lines for the response, each with its line ending.
    pub headers: String,
    /// If this is false, the body ends when the connection closes.
    pub is_chunked: bool,
    /// The events so far, or `None` if events are not logged.
    pub events: Option<Vec<SentEvent>>,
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
    /// Writes the response's head. A reply whose API has no end marker is always chunked, since nothing
    /// else would let a client notice that it was cut short.
    pub fn begin(&mut self, out: &mut Vec<u8>, content_type: &str, has_end_marker: bool) {
        let Some(chaos) = &mut self.chaos else {
            let head =
                format!("HTTP/1.1 200 OK\r\ncontent-type: {content_type}\r\n{}", self.headers);
            return out.extend((head + "transfer-encoding: chunked\r\n\r\n").as_bytes());
        };
        self.is_chunked = !(has_end_marker && chaos.one_in(50));
        out.extend(chaos.head(content_type, self.is_chunked, &self.headers).as_bytes());
        if content_type == "text/event-stream" && chaos.one_in(8) {
            self.bytes(out, &["\u{feff}".as_bytes()]);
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
        let data = chaos.vary_json(data, true);
        let text = chaos.event(name, &data);
        self.log_event(name, &data);
        self.bytes(out, &[text.as_bytes()]);
    }

    /// Writes a line of NDJSON.
    pub fn json_line(&mut self, out: &mut Vec<u8>, json: &str) {
        let json =
            self.chaos.as_mut().map_or_else(|| json.to_owned(), |it| it.vary_json(json, false));
        let ending = self.chaos.as_mut().map_or("\n", Chaos::json_line_ending);
        self.log_event(None, &json);
        self.bytes(out, &[json.as_bytes(), ending.as_bytes()]);
    }

    /// Writes `parts` to the body as one HTTP chunk, or under chaos as several.
    pub fn bytes(&mut self, out: &mut Vec<u8>, parts: &[&[u8]]) {
        match &mut self.chaos {
            _ if !self.is_chunked => out.extend(parts.concat()),
            None => {
                // Writing to a vector cannot fail.
                let _ = write!(out, "{:x}\r\n", parts.iter().map(|part| part.len()).sum::<usize>());
                parts.iter().for_each(|part| out.extend_from_slice(part));
                out.extend(b"\r\n");
            }
            Some(chaos) => {
                let mut rest = &parts.concat()[..];
                while let Some(piece @ [_, ..]) = rest.split_off(..chaos.piece_len(rest.len())) {
                    out.extend([chaos.size_line(piece.len()).as_bytes(), piece, b"\r\n"].concat());
                }
            }
        }
    }

    pub fn end(&mut self, out: &mut Vec<u8>) {
        if self.is_chunked {
            let trailer = self.chaos.as_mut().map_or("", Chaos::trailer);
            out.extend(format!("0\r\n{trailer}\r\n").as_bytes());
        }
    }

    fn log_event(&mut self, name: Option<&str>, data: &str) {
        let sent = || SentEvent { event: name.unwrap_or("message").into(), data: data.into() };
        self.events.iter_mut().for_each(|events| events.push(sent()));
    }
}
