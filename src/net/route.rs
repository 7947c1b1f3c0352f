//! A blocking request beside the benchmark. It uses the run's own headers and TLS settings, so it
//! reaches whatever the run will reach, and it follows no redirect.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use super::tls::TlsClient;
use super::tunnel::Tunnel;
use crate::protocol::status_failure;
use crate::record::{Failure, FailureKind, Nanos};
use crate::sys;
use crate::wire::inflate;
use crate::wire::request::{Body, HeadTemplate};
use crate::wire::response::{self, Part};

const MAX_BODY_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub struct Route {
    /// Tried in order; the first that connects is used for the whole run.
    pub addresses: Vec<SocketAddr>,
    /// Present when the addresses are those of a proxy that must be asked for a tunnel.
    pub tunnel: Option<Tunnel>,
    pub tls: Option<TlsClient>,
}

impl Route {
    /// Sends a request without a body, and returns the body of a reply with status 200.
    pub fn call(
        &self,
        head: &HeadTemplate,
        connect_limit: Nanos,
        patience: Nanos,
    ) -> Result<Vec<u8>, Failure> {
        let mut socket = connect(self, connect_limit, patience)?;
        if let Some(tunnel) = &self.tunnel {
            open_tunnel(&mut socket, tunnel)?;
        }
        let request = head.render(None, &Body::default()).to_vec();
        match &self.tls {
            None => exchange(socket, &request, patience),
            Some(tls) => {
                exchange(rustls::StreamOwned::new(tls.session()?, socket), &request, patience)
            }
        }
    }
}

fn connect(route: &Route, limit: Nanos, patience: Nanos) -> Result<TcpStream, Failure> {
    let at_most = |span: Nanos| Duration::from(span.max(Nanos::from_millis(1)));
    let mut last_error = io::Error::from(io::ErrorKind::AddrNotAvailable);
    for address in &route.addresses {
        let limit = at_most(limit.min(patience));
        let connected = TcpStream::connect_timeout(address, limit).and_then(|socket| {
            socket.set_read_timeout(Some(at_most(patience)))?;
            socket.set_write_timeout(Some(at_most(patience)))?;
            Ok(socket)
        });
        match connected {
            Ok(socket) => return Ok(socket),
            Err(error) => last_error = error,
        }
    }
    Err(Failure::new(FailureKind::Connect, last_error))
}

fn open_tunnel(socket: &mut TcpStream, tunnel: &Tunnel) -> Result<(), Failure> {
    let gone = |error: io::Error| Tunnel::failure(format_args!("does not answer ({error})"));
    socket.write_all(&tunnel.request).map_err(gone)?;
    let (mut answer, mut buffer) = (response::Decoder::default(), [0; 4096]);
    loop {
        let len = socket.read(&mut buffer).map_err(gone)?;
        if Tunnel::handle_answer(&mut answer, &buffer[..len])? {
            return Ok(());
        }
    }
}

fn exchange(
    mut stream: impl Read + Write,
    request: &[u8],
    patience: Nanos,
) -> Result<Vec<u8>, Failure> {
    let late = || Failure::new(FailureKind::Timeout, format!("no answer within {patience}"));
    let lost = |error: io::Error| match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(tls_error) => TlsClient::failure(tls_error),
        None if error.kind() == io::ErrorKind::WouldBlock => late(),
        None => Failure::new(FailureKind::Truncated, error),
    };
    let malformed = |cause: &dyn std::error::Error| Failure::new(FailureKind::Malformed, cause);
    let deadline = sys::now() + patience;
    stream.write_all(request).and_then(|()| stream.flush()).map_err(lost)?;

    let (mut decoder, mut buffer) = (response::Decoder::default(), [0; 16 << 10]);
    let (mut status, mut inflater, mut body) = (0, None, Vec::new());
    while !decoder.is_done() {
        let mut bytes = match stream.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Ok(0) | Err(_) if decoder.ends_at_close() => break,
            Ok(0) => {
                return Err(Failure::new(
                    FailureKind::Truncated,
                    "the server closed the connection",
                ));
            }
            read => &buffer[..read.map_err(lost)?],
        };
        while let Some(part) = decoder.decode(&mut bytes).map_err(|error| malformed(&error))? {
            match (part, &mut inflater) {
                (Part::Head(head), _) => {
                    (status, inflater) = (head.status, inflate::Decoder::new(head.coding))
                }
                (Part::Body(piece), None) => body.extend_from_slice(piece),
                (Part::Body(mut piece), Some(inflater)) => {
                    while let Some(plain) =
                        inflater.decode(&mut piece).map_err(|e| malformed(&e))?
                        && body.len() <= MAX_BODY_BYTES
                    {
                        body.extend_from_slice(plain);
                    }
                }
            }
        }
        if body.len() > MAX_BODY_BYTES {
            return Err(Failure::new(FailureKind::TooLarge, "the reply is too long"));
        }
        if sys::now() > deadline {
            return Err(late());
        }
    }
    if status == 200 { Ok(body) } else { Err(status_failure(status, &body)) }
}
