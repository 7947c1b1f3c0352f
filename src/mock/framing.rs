//! Puts the mock's events into HTTP, plainly or with chaos.

use std::io::Write;

use super::SentEvent;
use super::chaos::Chaos;

pub struct Framer {
    pub chaos: Option<Chaos>,
    /// Otherwise the body ends when the connection does.
    pub is_chunked: bool,
    /// Filled only if events are logged.
    pub events: Option<Vec<SentEvent>>,
}

pub fn write_json(out: &mut Vec<u8>, status: u16, body: &str) {
    write_whole(out, status, "application/json", body);
}

pub fn write_whole(out: &mut Vec<u8>, status: u16, content_type: &str, body: &str) {
    let reason = http::StatusCode::from_u16(status).ok().and_then(|code| code.canonical_reason());
    let head =
        format!("HTTP/1.1 {status} {}\r\ncontent-type: {content_type}", reason.unwrap_or(""));
    out.extend(format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes());
}

impl Framer {
    /// Without `has_end_marker` a reply stays chunked, since nothing else could show a cut.
    pub fn begin(&mut self, out: &mut Vec<u8>, content_type: &str, has_end_marker: bool) {
        let Some(chaos) = &mut self.chaos else {
            let end = "\r\ntransfer-encoding: chunked\r\n\r\n";
            return out.extend(
                ["HTTP/1.1 200 OK\r\ncontent-type: ", content_type, end].concat().as_bytes(),
            );
        };
        self.is_chunked = !(has_end_marker && chaos.one_in(50));
        out.extend(chaos.head(content_type, self.is_chunked).as_bytes());
        if content_type == "text/event-stream" && chaos.one_in(8) {
            self.bytes(out, &["\u{feff}".as_bytes()]);
        }
    }

    pub fn event(&mut self, out: &mut Vec<u8>, name: Option<&str>, field: &str, data: &str) {
        let Some(chaos) = &mut self.chaos else {
            self.note(name, data);
            let opening = name.map(|name| format!("event: {name}\n")).unwrap_or_default();
            return self
                .bytes(out, &[opening.as_bytes(), field.as_bytes(), data.as_bytes(), b"\n\n"]);
        };
        let data = chaos.respelled(data, true);
        let text = chaos.event(name, &data);
        self.note(name, &data);
        self.bytes(out, &[text.as_bytes()]);
    }

    pub fn json_line(&mut self, out: &mut Vec<u8>, json: &str) {
        let json = self
            .chaos
            .as_mut()
            .map_or_else(|| json.to_owned(), |chaos| chaos.respelled(json, false));
        let line =
            self.chaos.as_mut().map_or_else(|| format!("{json}\n"), |chaos| chaos.json_line(&json));
        self.note(None, &json);
        self.bytes(out, &[line.as_bytes()]);
    }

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
                while let Some(piece @ [_, ..]) = rest.split_off(..chaos.piece(rest.len())) {
                    [chaos.size_line(piece.len()).as_bytes(), piece, b"\r\n"]
                        .into_iter()
                        .for_each(|part| out.extend_from_slice(part));
                }
            }
        }
    }

    pub fn end(&mut self, out: &mut Vec<u8>) {
        if self.is_chunked {
            out.extend(
                ["0\r\n", self.chaos.as_mut().map_or("", Chaos::trailer), "\r\n"]
                    .concat()
                    .as_bytes(),
            );
        }
    }

    fn note(&mut self, name: Option<&str>, data: &str) {
        if let Some(events) = &mut self.events {
            events.push(SentEvent {
                event: name.unwrap_or("message").to_owned(),
                data: data.to_owned(),
            });
        }
    }
}
