//! A server that plays a script for each request, and remembers what it was sent.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use serde_json::Value;

use super::serve;

pub const HEAD: &str = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";
pub const TOKEN: &str = r#"{"choices":[{"text":" a"}]}"#;
pub const END: &str = "0\r\n\r\n";

#[derive(Clone)]
pub enum Step {
    Send(Vec<u8>),
    /// Until the client leaves.
    Forever(Vec<u8>),
    Wait(u64),
    Close,
    Reset,
}

pub fn send(text: &str) -> Step {
    Step::Send(text.into())
}

pub fn event(data: &str) -> Step {
    send(&format!("{:x}\r\ndata: {data}\n\n\r\n", data.len() + 8))
}

pub fn whole(status: u16, body: &str) -> Vec<Step> {
    vec![send(&format!("HTTP/1.1 {status} X\r\ncontent-length: {}\r\n\r\n{body}", body.len()))]
}

/// A good reply of two tokens, and then `more`.
pub fn good_then(more: &[Step]) -> Vec<Step> {
    [&[send(HEAD), event(TOKEN), Step::Wait(2), event(TOKEN), event("[DONE]"), send(END)], more]
        .concat()
}

pub fn good() -> Vec<Step> {
    good_then(&[])
}

#[derive(Clone, Debug)]
pub struct Seen {
    /// The method and the path.
    pub line: String,
    pub headers: HashMap<String, String>,
    pub body: Value,
    pub connection: usize,
    /// Its place among all requests, and among those of its connection.
    pub nth: usize,
    pub nth_on_connection: usize,
}

pub struct Server {
    pub url: String,
    pub port: u16,
    seen: Arc<Mutex<Vec<Seen>>>,
}

impl Server {
    pub fn start(script: impl Fn(&Seen) -> Vec<Step> + Send + Sync + 'static) -> Self {
        Self::wrapping(|socket| socket, script)
    }

    /// `wrap` may put a layer, such as TLS, over each socket.
    pub fn wrapping<S: Read + Write>(
        wrap: impl Fn(TcpStream) -> S + Send + Sync + 'static,
        script: impl Fn(&Seen) -> Vec<Step> + Send + Sync + 'static,
    ) -> Self {
        Self::on(TcpListener::bind("127.0.0.1:0").unwrap(), wrap, script)
    }

    pub fn on<S: Read + Write>(
        listener: TcpListener,
        wrap: impl Fn(TcpStream) -> S + Send + Sync + 'static,
        script: impl Fn(&Seen) -> Vec<Step> + Send + Sync + 'static,
    ) -> Self {
        let address = listener.local_addr().unwrap();
        let seen = Arc::new(Mutex::new(Vec::new()));
        let log = Arc::clone(&seen);
        serve(listener, move |connection, socket| {
            socket.set_nodelay(true)?;
            converse(wrap(socket.try_clone()?), &socket, connection, &script, &log)
        });
        Self { url: format!("http://{address}"), port: address.port(), seen }
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }

    pub fn prompts(&self) -> Vec<String> {
        self.seen().iter().map(|seen| seen.body["prompt"].as_str().unwrap().to_owned()).collect()
    }
}

fn converse(
    stream: impl Read + Write,
    socket: &TcpStream,
    connection: usize,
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
        let mut all = all.lock().unwrap();
        let seen = Seen { line, headers, body, connection, nth: all.len(), nth_on_connection };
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

/// A chat reply of one event.
pub fn saying(delta: &Value) -> Vec<Step> {
    let choice = serde_json::json!({ "choices": [{ "delta": delta, "finish_reason": "stop" }] });
    vec![send(HEAD), event(&choice.to_string()), event("[DONE]"), send(END)]
}

impl Seen {
    /// Its index in the run, from its id.
    pub fn index(&self) -> usize {
        self.headers["x-request-id"].rsplit('-').next().unwrap().parse().unwrap()
    }

    /// One field of each message.
    pub fn each(&self, field: &str) -> Vec<&str> {
        let messages = self.body["messages"].as_array().unwrap();
        messages.iter().map(|message| message[field].as_str().unwrap_or("-")).collect()
    }
}

impl Server {
    /// Its reply to each request is "reply" and the request's index.
    pub fn numbering() -> Self {
        Self::start(|seen| {
            saying(&serde_json::json!({ "content": format!("reply {}", seen.index()) }))
        })
    }

    pub fn by_index(&self) -> Vec<Seen> {
        let mut seen = self.seen();
        seen.sort_by_key(Seen::index);
        seen
    }
}
