//! An HTTP proxy that speaks only CONNECT.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;

use super::{connect, serve};

/// Starts a proxy that tunnels every CONNECT to `port` on loopback, whichever host it names.
///
/// Returns the proxy's own port, and the head of each request so far, with `|` between its lines.
pub fn tunnelling_proxy(port: u16) -> (u16, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy_port = listener.local_addr().unwrap().port();
    let heads = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&heads);
    serve(listener, move |_, mut client| {
        let lines = BufReader::new(&client).lines().map_while(Result::ok);
        let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        log.lock().unwrap().push(head.join("|"));
        let server = connect(&format!("127.0.0.1:{port}"));
        client.set_nodelay(true)?;
        client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n")?;
        for (mut from, mut to) in [(client.try_clone()?, server.try_clone()?), (server, client)] {
            thread::spawn(move || io::copy(&mut from, &mut to));
        }
        Ok(())
    });
    (proxy_port, heads)
}
