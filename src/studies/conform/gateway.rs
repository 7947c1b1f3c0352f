//! Calls a gateway as its user would, and reads the reply.

use std::io::{self, ErrorKind, Read, Write};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::answer::{Answer, WireView};
use super::api::{Api, Reader};
use super::judge::Reason;
use super::patience::{POLL, Patience};
use super::upstream::{Exchange, lock};
use crate::net::{Connection, Route};
use crate::record::{Failure, Nanos};
use crate::sys;
use crate::wire::request::{Body, HeadTemplate};
use crate::wire::response::{self, Part};
use crate::wire::sse::{self, Item};

/// No case is a tenth as long, so a longer reply can only be wrong.
const MAX_REPLY_BYTES: usize = 64 << 20;
/// The caller hangs up this long after the upstream has begun to wait for that.
const BEFORE_HANG_UP: Nanos = Nanos::from_millis(100);
/// How long a gateway with endless bodies has to end one.
const AFTER_END_MARKER: Nanos = Nanos::from_millis(80);

pub struct Gateway {
    pub route: Route,
    pub head: HeadTemplate,
    pub model: String,
    /// The connection of the latest request, if its stream left the upstream's connection open too.
    pub kept: Mutex<Option<Connection>>,
    /// Some body has not ended after its last event. Waiting in full for each one would take minutes.
    pub has_endless_bodies: AtomicBool,
}

impl Gateway {
    pub fn ask(&self, exchange: &Exchange, patience: Patience<'_>) -> Result<Answer, Reason> {
        let kept = lock(&self.kept).take();
        if let Some(connection) = kept {
            let answer = self.ask_on(Ok(connection), exchange, patience)?;
            // Without a status, the gateway has closed that connection, which it may do.
            if answer.wire.as_ref().is_some_and(|wire| wire.status.is_some()) {
                return Ok(answer);
            }
        }
        self.ask_on(self.route.open(patience.limit, patience.limit), exchange, patience)
    }

    /// If the stream is about a hang-up, the connection is closed at the right moment.
    fn ask_on(
        &self,
        connection: Result<Connection, Failure>,
        exchange: &Exchange,
        patience: Patience<'_>,
    ) -> Result<Answer, Reason> {
        let (began, mut reply) = (sys::now(), Reply::new(exchange.stream.api));
        let sent = connection.map_err(io::Error::other).and_then(|it| self.send(it, exchange));
        let mut connection = match sent {
            Ok(connection) => connection,
            Err(error) => {
                return Ok(reply.into_answer(Some(format!("cannot reach the gateway: {error}"))));
            }
        };
        let (mut heard, mut buffer) = (began, vec![0; 64 << 10]);
        let cut = loop {
            let waiting_since = exchange.log().waiting_since;
            if reply.http.is_done()
                || waiting_since.is_some_and(|it| sys::now() > it + BEFORE_HANG_UP)
            {
                break None;
            }
            let is_known_fault = reply.is_decided() && self.has_endless_bodies.load(Relaxed);
            let limit = if is_known_fault { AFTER_END_MARKER } else { patience.limit };
            match (Patience { limit, ..patience }).check(
                exchange,
                if is_known_fault { heard } else { began },
                heard,
            ) {
                Err(Reason::Hang(_)) if reply.is_decided() => {
                    self.has_endless_bodies.store(true, Relaxed);
                    break Some("the body never ended".to_owned());
                }
                checked => checked?,
            }
            let read = match connection.read(&mut buffer) {
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
                {
                    continue;
                }
                // Many servers close a TLS connection without announcing it.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(0),
                read => read,
            };
            heard = sys::now();
            match read.map_err(|error| error.to_string()) {
                Ok(0) if reply.http.ends_at_close() => break None,
                Ok(0) => break Some("the connection closed before the reply's end".to_owned()),
                read => {
                    if let Err(error) = read.and_then(|len| reply.handle_bytes(&buffer[..len])) {
                        break Some(error);
                    }
                }
            }
            reply.view.arrivals.push((reply.reader.answer.content.output_bytes(), heard));
        };
        if exchange.stream.delivery.keeps_alive && reply.http.is_done() && reply.keeps_alive {
            *lock(&self.kept) = Some(connection);
        }
        Ok(reply.into_answer(cut))
    }

    fn send(&self, mut connection: Connection, exchange: &Exchange) -> io::Result<Connection> {
        let mut body = Body::default();
        serde_json::to_writer(
            &mut body,
            &exchange.stream.api.request(&self.model, &exchange.prompt),
        )?;
        connection.write_all(&self.head.render(None, &body).to_vec())?;
        connection.flush()?;
        connection.socket.set_read_timeout(Some(POLL.into()))?;
        Ok(connection)
    }
}

/// A gateway's reply, as far as it has come.
pub struct Reply {
    http: response::Decoder,
    events: sse::Decoder,
    reader: Reader,
    view: WireView,
    /// The body, if the status is not 200.
    refusal: Vec<u8>,
    keeps_alive: bool,
    len: usize,
}

impl Reply {
    pub fn new(api: Api) -> Self {
        let (http, view, refusal) = Default::default();
        Self {
            http,
            events: sse::Decoder::new(MAX_REPLY_BYTES),
            reader: Reader::new(api),
            view,
            refusal,
            keeps_alive: false,
            len: 0,
        }
    }

    /// Whether an SDK would have stopped reading.
    fn is_decided(&self) -> bool {
        self.reader.has_end_marker || self.reader.answer.error.is_some()
    }

    pub fn handle_bytes(&mut self, mut bytes: &[u8]) -> Result<(), String> {
        self.len += bytes.len();
        if self.len > MAX_REPLY_BYTES {
            return Err("the reply does not end".to_owned());
        }
        while let Some(part) = self.http.decode(&mut bytes).map_err(|error| error.to_string())? {
            match part {
                Part::Head(head) => {
                    (self.view.status, self.keeps_alive) = (Some(head.status), head.keep_alive)
                }
                Part::Body(body) if self.view.status != Some(200) => self.refusal.extend(body),
                Part::Body(mut body) => {
                    while let Some(item) =
                        self.events.decode(&mut body).map_err(|it| it.to_string())?
                    {
                        if let Item::Event { name, data } = item {
                            let [name, data] = [name, data].map(String::from_utf8_lossy);
                            self.reader.handle_event(&name, &data);
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// `cut` says why the body did not come to its end.
    pub fn into_answer(self, cut: Option<String>) -> Answer {
        let lacks_call_id = self.reader.lacks_call_id();
        let Reader { answer, has_end_marker, .. } = self.reader;
        let refusal = self.view.status.filter(|status| *status != 200);
        let refusal =
            refusal.map(|it| format!("status {it}: {}", String::from_utf8_lossy(&self.refusal)));
        let wire =
            Some(WireView { has_end_marker, is_whole: cut.is_none(), lacks_call_id, ..self.view });
        let error = refusal.or(answer.error).or(cut.filter(|_| !has_end_marker));
        Answer { error, wire, ..answer }
    }
}
