//! The server behind the subject. It plays the stream whose marker a request's prompt holds, since a
//! gateway may drop headers, and may send requests again or in another order.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use memchr::memmem;
use serde_json::json;
use socket2::SockRef;

use super::stream::{Ending, Piece, Stream};
use crate::mock::{HttpRequest, error_json, write_whole};
use crate::record::{Instant, Nanos};
use crate::sys;

/// Under [`Ending::HangUpInFlow`], a token is sent this often.
const FLOW: Nanos = Nanos::from_millis(50);
/// A reset discards what is still unread, so the subject gets this long to read it.
const BEFORE_RESET: Nanos = Nanos::from_millis(20);

/// A stream that waits for its request, and what has become of it.
pub struct Exchange {
    pub prompt: String,
    pub stream: Stream,
    log: Mutex<Log>,
}

#[derive(Default)]
pub struct Log {
    /// When the upstream last did anything for this exchange, or `None` if no request has come.
    pub active_at: Option<Instant>,
    pub is_http_10: bool,
    /// The writes in answer to the latest request, each with the time at which it began.
    pub sent: Vec<(Piece, Instant)>,
    /// Since when the upstream has waited for the caller's hang-up.
    pub waiting_since: Option<Instant>,
    pub has_seen_hang_up: bool,
    /// A used connection was closed as the request came.
    pub was_stale: bool,
}

/// A panic elsewhere cannot leave any of these values half written, so a poisoned lock is still good.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Exchange {
    pub fn log(&self) -> MutexGuard<'_, Log> {
        lock(&self.log)
    }
}

/// The state that the connections' threads share.
#[derive(Default)]
struct Shared {
    exchanges: Mutex<Vec<Arc<Exchange>>>,
    /// The open connections that have played a stream, by the address of their other end.
    used: Mutex<HashMap<SocketAddr, TcpStream>>,
    /// The method and the path of the latest POST that asked for no stream.
    stray: Mutex<Option<String>>,
    is_stopped: AtomicBool,
    model: String,
    head_delay: Nanos,
}

/// Dropping this stops the server.
pub struct Upstream {
    pub address: SocketAddr,
    shared: Arc<Shared>,
    /// The number in the next marker. It starts at random, so that no cache knows a prompt.
    marker: AtomicU64,
}

impl Upstream {
    /// `model` is the one that it lists. Each head waits for `head_delay`, unless its stream is prompt.
    pub fn start(address: SocketAddr, model: &str, head_delay: Nanos) -> io::Result<Self> {
        let listener = TcpListener::bind(address)?;
        let address = listener.local_addr()?;
        let shared = Arc::new(Shared { model: model.to_owned(), head_delay, ..Shared::default() });
        let own = Arc::clone(&shared);
        thread::Builder::new().name("upstream".to_owned()).spawn(move || {
            for socket in
                listener.incoming().take_while(|_| !own.is_stopped.load(Relaxed)).flatten()
            {
                let own = Arc::clone(&own);
                // If no thread can start, the connection closes, and its case fails.
                let _ = thread::Builder::new().spawn(move || own.serve(&socket));
            }
        })?;
        Ok(Self { address, shared, marker: AtomicU64::new(rand::random()) })
    }

    /// Makes `stream` the reply to any request that holds the returned prompt.
    pub fn offer(&self, stream: Stream) -> Arc<Exchange> {
        let prompt = format!("tokenwire{:016x}", self.marker.fetch_add(1, Relaxed));
        let exchange = Arc::new(Exchange { prompt, stream, log: Mutex::default() });
        lock(&self.shared.exchanges).push(Arc::clone(&exchange));
        exchange
    }

    /// Withdraws all streams, and closes the connections that have played one.
    pub fn clear(&self) {
        lock(&self.shared.exchanges).clear();
        for (_, socket) in lock(&self.shared.used).drain() {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    pub fn stray_request(&self) -> Option<String> {
        lock(&self.shared.stray).clone()
    }
}

impl Drop for Upstream {
    fn drop(&mut self) {
        self.clear();
        self.shared.is_stopped.store(true, Relaxed);
        // A connection wakes the listener's thread, which then sees that it must stop.
        let _ = TcpStream::connect_timeout(&self.address, Duration::from_secs(1));
    }
}

impl Shared {
    fn serve(&self, socket: &TcpStream) {
        let Ok(peer) = socket.peer_addr() else { return };
        // An error means that the subject has left, which its answer will show.
        let _ = self.answer_requests(socket, peer);
        lock(&self.used).remove(&peer);
    }

    fn answer_requests(&self, mut socket: &TcpStream, peer: SocketAddr) -> io::Result<()> {
        socket.set_nodelay(true)?;
        let (mut input, mut buffer, mut is_used) = (Vec::new(), [0; 16 << 10], false);
        loop {
            let Some(request) = HttpRequest::parse(&input).map_err(io::Error::other)? else {
                match socket.read(&mut buffer)? {
                    0 => return Ok(()),
                    len => input.extend_from_slice(&buffer[..len]),
                }
                continue;
            };
            let Some(exchange) = self.exchange_for(&request) else {
                return socket.write_all(&self.other_reply(&request));
            };
            let delivery = &exchange.stream.delivery;
            if is_used && delivery.is_stale {
                let mut log = exchange.log();
                (log.was_stale, log.active_at) = (true, Some(sys::now()));
                return Ok(());
            }
            lock(&self.used).insert(peer, socket.try_clone()?);
            self.play(&exchange, request.is_http_10, socket)?;
            if !delivery.keeps_alive || request.closes() {
                return Ok(());
            }
            let len = request.len;
            input.drain(..len);
            is_used = true;
        }
    }

    /// Some routers also post each prompt to other paths, to count its tokens.
    fn exchange_for(&self, request: &HttpRequest<'_>) -> Option<Arc<Exchange>> {
        let is_asked = |exchange: &&Arc<Exchange>| {
            request.path.ends_with(exchange.stream.api.path())
                && memmem::find(&request.body, exchange.prompt.as_bytes()).is_some()
        };
        lock(&self.exchanges).iter().find(is_asked).cloned()
    }

    /// Answers what gateways ask besides, such as their health checks.
    fn other_reply(&self, request: &HttpRequest<'_>) -> Vec<u8> {
        let (status, body) = match (request.method, request.path.rsplit('/').next()) {
            ("GET", Some("models")) => (
                200,
                json!({"object": "list", "data": [{"id": self.model, "object": "model"}]})
                    .to_string(),
            ),
            ("GET", Some("" | "health" | "healthz" | "health_generate")) => (200, "{}".to_owned()),
            _ => (404, error_json("no case is waiting for this request")),
        };
        if request.method == "POST" {
            *lock(&self.stray) = Some(format!("POST {}", request.path));
        }
        let mut reply = Vec::new();
        write_whole(&mut reply, status, "application/json", "connection: close\r\n", &body);
        reply
    }

    fn play(
        &self,
        exchange: &Exchange,
        is_http_10: bool,
        mut socket: &TcpStream,
    ) -> io::Result<()> {
        let (delivery, writes) = (&exchange.stream.delivery, exchange.stream.writes(is_http_10));
        {
            let mut log = exchange.log();
            (log.active_at, log.is_http_10, log.sent) = (Some(sys::now()), is_http_10, Vec::new());
        }
        let mut pause = if delivery.is_prompt { Nanos::ZERO } else { self.head_delay };
        for write in &writes {
            thread::sleep(std::mem::replace(&mut pause, write.pause()).into());
            {
                let (mut log, now) = (exchange.log(), sys::now());
                log.sent.push((write.clone(), now));
                log.active_at = Some(now + pause);
            }
            socket.write_all(&write.bytes)?;
        }
        if delivery.ending == Ending::Reset {
            thread::sleep(BEFORE_RESET.into());
            SockRef::from(socket).set_linger(Some(Duration::ZERO))?;
        } else if delivery.ending.is_hang_up() {
            exchange.log().waiting_since = Some(sys::now());
            let flow = writes.last().filter(|_| delivery.ending == Ending::HangUpInFlow);
            await_close(socket, flow.map_or(&[], |write| &write.bytes))?;
            exchange.log().has_seen_hang_up = true;
        }
        Ok(())
    }
}

/// Sends `token` again and again, until the connection has been closed at either end.
fn await_close(mut socket: &TcpStream, token: &[u8]) -> io::Result<()> {
    socket.set_read_timeout(Some(FLOW.into()))?;
    loop {
        let is_open = match socket.read(&mut [0; 256]) {
            Ok(len) => len > 0,
            Err(error) => {
                matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
            }
        };
        if !is_open || socket.write_all(token).is_err() {
            return Ok(());
        }
    }
}
