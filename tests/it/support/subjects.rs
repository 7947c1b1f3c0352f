//! A small gateway and a small client with planted bugs, for `conform` and `overhead`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokenwire::wire::{response, sse};

use super::{Client, unused_port};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Relay {
    Sound,
    /// It holds all that goes to the caller for this long.
    Delays(Duration),
    /// It holds each reply until the upstream closes.
    Buffers,
    IgnoresHangUp,
    /// It turns each token at position 2 into one that the upstream never sent.
    SpoilsAToken,
}

/// Starts a gateway that passes bytes on. Returns the flags that put tokenwire on both of its sides.
pub fn gateway(relay: Relay) -> String {
    let (listener, upstream) = (TcpListener::bind("127.0.0.1:0").unwrap(), unused_port());
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for caller in listener.incoming().flatten() {
            let Ok(server) = TcpStream::connect(("127.0.0.1", upstream)) else { continue };
            [&caller, &server].iter().for_each(|socket| socket.set_nodelay(true).unwrap());
            let (mut from, mut to) = (caller.try_clone().unwrap(), server.try_clone().unwrap());
            thread::spawn(move || {
                let _ = std::io::copy(&mut from, &mut to);
                if relay != Relay::IgnoresHangUp {
                    let _ = to.shutdown(Shutdown::Both);
                }
            });
            thread::spawn(move || pass_replies(server, caller, relay));
        }
    });
    format!("--base-url http://{address} --upstream-port {upstream} --model m")
}

fn pass_replies(mut server: TcpStream, mut caller: TcpStream, relay: Relay) {
    let (outbox, due) = crossbeam_channel::unbounded::<(Instant, Vec<u8>)>();
    thread::spawn(move || {
        for (at, bytes) in due {
            thread::sleep(at.saturating_duration_since(Instant::now()));
            let _ = caller.write_all(&bytes);
        }
        let _ = caller.shutdown(Shutdown::Both);
    });
    let (mut buffer, mut held) = (vec![0; 64 << 10], Vec::new());
    let delay = if let Relay::Delays(delay) = relay { delay } else { Duration::ZERO };
    while let Ok(len @ 1..) = server.read(&mut buffer) {
        held.extend(&buffer[..len]);
        if relay == Relay::SpoilsAToken {
            held = String::from_utf8(held).unwrap().replace(".2;", "two").into_bytes();
        }
        if relay != Relay::Buffers {
            outbox.send((Instant::now() + delay, std::mem::take(&mut held))).unwrap();
        }
    }
    outbox.send((Instant::now(), held)).unwrap();
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Bug {
    None,
    /// It decodes each piece of the body on its own.
    SplitsCharacters,
    /// It hangs on a comment, and dies on an `id` field.
    HangsAndDies,
    /// It drops a piece that has both a CR and a character of four bytes.
    NeedsTwoFeatures,
}

/// A `tokenwire conform` with these flags, whose adapter only passes its lines to a thread of this test.
pub fn conform_client(flags: &str, bug: Bug) -> Client {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for adapter in listener.incoming().flatten() {
            thread::spawn(move || {
                let jobs = BufReader::new(&adapter).lines().map_while(Result::ok);
                let mut answers =
                    jobs.map_while(|job| ask(&serde_json::from_str(&job).unwrap(), bug));
                answers
                    .try_for_each(|answer| (&adapter).write_all(format!("{answer}\n").as_bytes()))
            });
        }
    });
    let script = format!("exec 3<>/dev/tcp/127.0.0.1/{port}; cat <&0 >&3 2>&3 & exec cat <&3");
    let client = Client::new(&format!("conform --json result.json {flags} -- /bin/bash -c"));
    client.with(|command| command.arg(script).env("PATH", "/usr/bin:/bin"))
}

/// Streams one chat completion. Returns `None` to make the adapter die.
fn ask(job: &Value, bug: Bug) -> Option<Value> {
    let address = job["base_url"].as_str()?.trim_start_matches("http://").trim_end_matches("/v1");
    let (mut socket, body) = (TcpStream::connect(address).unwrap(), job.to_string());
    let request = format!(
        "POST /v1/chat/completions HTTP/1.1\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    socket.write_all(request.as_bytes()).unwrap();
    let mut bytes = Vec::new();
    let _ = socket.read_to_end(&mut bytes);
    let (mut http, mut rest) = (response::Decoder::default(), &bytes[..]);
    let (mut events, mut chunks) = (sse::Decoder::new(1 << 24), Vec::new());
    while let Some(part) = http.decode(&mut rest).unwrap() {
        let response::Part::Body(piece) = part else { continue };
        let text = String::from_utf8_lossy(piece);
        let mut piece = match bug {
            Bug::SplitsCharacters => text.as_bytes(),
            Bug::HangsAndDies if text.contains("id: 8") => return None,
            Bug::HangsAndDies if text.contains(": ping") => loop {
                thread::park();
            },
            Bug::NeedsTwoFeatures if text.contains('\r') && text.contains('\u{1f30a}') => continue,
            _ => piece,
        };
        while let Some(item) = events.decode(&mut piece).unwrap() {
            if let sse::Item::Event { data: data @ [_, ..], .. } = item {
                chunks.push(String::from_utf8_lossy(data).into_owned());
            }
        }
    }
    let (mut text, mut finish, mut error) = (String::new(), Value::Null, Value::Null);
    for chunk in chunks.iter().take_while(|chunk| *chunk != "[DONE]") {
        let chunk = serde_json::from_str(chunk).unwrap_or(json!({"error": "no JSON"}));
        let choice = &chunk["choices"][0];
        text += choice["delta"]["content"].as_str().unwrap_or_default();
        for (kept, new) in [(&mut finish, &choice["finish_reason"]), (&mut error, &chunk["error"])]
        {
            *kept = if kept.is_null() { new.clone() } else { kept.take() };
        }
    }
    if finish.is_null() && error.is_null() {
        error = format!("no finish reason in {}", String::from_utf8_lossy(&bytes)).into();
    }
    Some(json!({"text": text, "finish": finish, "error": error}))
}
