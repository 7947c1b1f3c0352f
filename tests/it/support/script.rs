//! An HTTP server that answers each request with a script of steps, and keeps the requests.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use serde_json::Value;

use super::serve;

/// The head of a successful chunked response.
pub const HEAD: &str = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";
/// The data of a completions event that carries one token.
pub const TOKEN: &str = r#"{"choices":[{"text":" a"}]}"#;
/// The last chunk of a chunked body.
pub const END: &str = "0\r\n\r\n";

/// One action of the server while it answers a request.
#[derive(Clone)]
pub enum Step {
    Send(Vec<u8>),
    /// Sends these bytes again and again, until the client disconnects.
    Forever(Vec<u8>),
    /// Sleeps for this many milliseconds.
    Wait(u64),
    Close,
    /// Aborts the connection with a TCP reset.
    Reset,
}

pub fn send(text: &str) -> Step {
    Step::Send(text.into())
}

/// Sends one server-sent event as one HTTP chunk.
pub fn event(data: &str) -> Step {
    send(&format!("{:x}\r\ndata: {data}\n\n\r\n", data.len() + 8))
}

/// A complete response with a `content-length`.
pub fn whole(status: u16, body: &str) -> Vec<Step> {
    vec![send(&format!("HTTP/1.1 {status} X\r\ncontent-length: {}\r\n\r\n{body}", body.len()))]
}

/// A successful stream of two tokens, followed by the steps in `more`.
pub fn good_then(more: &[Step]) -> Vec<Step> {
    [&[send(HEAD), event(TOKEN), Step::Wait(2), event(TOKEN), event("[DONE]"), send(END)], more]
        .concat()
}

/// A successful stream of two tokens.
pub fn good() -> Vec<Step> {
    good_then(&[])
}

/// A successful chat stream whose only event carries `delta`.
pub fn saying(delta: &Value) -> Vec<Step> {
    let choice = serde_json::json!({ "choices": [{ "delta": delta, "finish_reason": "stop" }] });
    vec![send(HEAD), event(&choice.to_string()), event("[DONE]"), send(END)]
}

/// A request that the server received.
#[derive(Clone, Debug)]
pub struct Seen {
    /// The method and the path, such as `GET /metrics`.
    pub line: String,
    /// The headers, with their names in lower case.
    pub headers: HashMap<String, String>,
    /// The body, or null if it is not JSON.
    pub body: Value,
    /// How many requests the server had received before this one.
    pub nth: usize,
    /// How many requests came before this one on the same connection.
    pub nth_on_connection: usize,
}

impl Seen {
    /// The request's index in the run, which ends its `x-request-id`.
    pub fn index(&self) -> usize {
        self.headers["x-request-id"].rsplit('-').next().unwrap().parse().unwrap()
    }

    /// One field of each chat message, or "-" where that field is not a string.
    pub fn each(&self, field: &str) -> Vec<&str> {
        let messages = self.body["messages"].as_array().unwrap();
        messages.iter().map(|message| message[field].as_str().unwrap_or("-")).collect()
    }
}

pub struct Server {
    pub url: String,
    pub port: u16,
    seen: Arc<Mutex<Vec<Seen>>>,
}

impl Server {
    /// Starts a server on a free loopback port. `script` gives the steps that answer a request.
    ///
    /// Every run asks for `/metrics`. This server says 404 to that by itself, and does not count it.
    pub fn start(script: impl Fn(&Seen) -> Vec<Step> + Send + Sync + 'static) -> Self {
        Self::wrapping(|socket| socket, script)
    }

    /// Starts a server whose script also gets the requests for `/metrics`.
    pub fn with_metrics(script: impl Fn(&Seen) -> Vec<Step> + Send + Sync + 'static) -> Self {
        Self::serving(TcpListener::bind("127.0.0.1:0").unwrap(), |socket| socket, true, script)
    }

    /// Starts a server that passes each socket through `wrap`, for example to add TLS.
    pub fn wrapping<S: Read + Write>(
        wrap: impl Fn(TcpStream) -> S + Send + Sync + 'static,
        script: impl Fn(&Seen) -> Vec<Step> + Send + Sync + 'static,
    ) -> Self {
        Self::on(TcpListener::bind("127.0.0.1:0").unwrap(), wrap, script)
    }

    /// Starts a server on the caller's own listener.
    pub fn on<S: Read + Write>(
        listener: TcpListener,
        wrap: impl Fn(TcpStream) -> S + Send + Sync + 'static,
        script: impl Fn(&Seen) -> Vec<Step> + Send + Sync + 'static,
    ) -> Self {
        Self::serving(listener, wrap, false, script)
    }

    fn serving<S: Read + Write>(
        listener: TcpListener,
        wrap: impl Fn(TcpStream) -> S + Send + Sync + 'static,
        has_metrics: bool,
        script: impl Fn(&Seen) -> Vec<Step> + Send + Sync + 'static,
    ) -> Self {
        let address = listener.local_addr().unwrap();
        let seen = Arc::new(Mutex::new(Vec::new()));
        let log = Arc::clone(&seen);
        serve(listener, move |_, socket| {
            socket.set_nodelay(true)?;
            answer_requests(wrap(socket.try_clone()?), &socket, has_metrics, &script, &log)
        });
        Self { url: format!("http://{address}"), port: address.port(), seen }
    }

    /// The requests so far, in the order of their arrival.
    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }

    pub fn prompts(&self) -> Vec<String> {
        self.seen().iter().map(|seen| seen.body["prompt"].as_str().unwrap().to_owned()).collect()
    }

    /// Starts a chat server that answers the request of index 3 with "reply 3", and so on.
    pub fn numbering() -> Self {
        Self::start(|seen| {
            saying(&serde_json::json!({ "content": format!("reply {}", seen.index()) }))
        })
    }

    /// The requests so far, in the order of the run's schedule.
    pub fn by_index(&self) -> Vec<Seen> {
        let mut seen = self.seen();
        seen.sort_by_key(Seen::index);
        seen
    }
}

/// Serves one connection until the client or the script closes it.
fn answer_requests(
    stream: impl Read + Write,
    socket: &TcpStream,
    has_metrics: bool,
    script: impl Fn(&Seen) -> Vec<Step>,
    all: &Mutex<Vec<Seen>>,
) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    for nth_on_connection in 0.. {
        let mut lines =
            stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let Some(line) = lines.next() else { break };
        let pair =
            |line: String| line.split_once(": ").map(|(k, v)| (k.to_lowercase(), v.to_owned()));
        let headers: HashMap<_, _> = lines.filter_map(pair).collect();
        let mut body = vec![0; headers.get("content-length").map_or(0, |len| len.parse().unwrap())];
        stream.read_exact(&mut body)?;
        let (line, body) =
            (line.replace(" HTTP/1.1", ""), serde_json::from_slice(&body).unwrap_or_default());
        if !has_metrics && line.starts_with("GET ") && line.contains("/metrics") {
            stream.get_mut().write_all(b"HTTP/1.1 404 X\r\ncontent-length: 0\r\n\r\n")?;
            return stream.get_mut().flush();
        }
        let mut all = all.lock().unwrap();
        let seen = Seen { line, headers, body, nth: all.len(), nth_on_connection };
        all.push(seen.clone());
        drop(all);
        for step in script(&seen) {
            match step {
                Step::Send(bytes) => {
                    stream.get_mut().write_all(&bytes).and_then(|()| stream.get_mut().flush())?
                }
                Step::Forever(bytes) => loop {
                    stream.get_mut().write_all(&bytes)?;
                },
                Step::Wait(millis) => thread::sleep(Duration::from_millis(millis)),
                Step::Close => return Ok(()),
                Step::Reset => {
                    return socket2::SockRef::from(socket).set_linger(Some(Duration::ZERO));
                }
            }
        }
    }
    Ok(())
}
