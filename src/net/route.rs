//! The way to a server, and a blocking client for requests that are not measured. The client uses the
//! run's own headers and TLS settings, so it reaches whatever the run will reach. It follows no redirect.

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

/// Everything that is needed to open a connection to a server.
#[derive(Clone)]
pub struct Route {
    /// The addresses to try, in order. The first that connects is used for the whole run.
    pub addresses: Vec<SocketAddr>,
    /// The CONNECT request, if the addresses are those of a proxy that must be asked for a tunnel.
    pub tunnel: Option<Tunnel>,
    pub tls: Option<TlsClient>,
}

/// A blocking connection, plain or with TLS.
pub struct Connection {
    pub socket: TcpStream,
    tls: Option<rustls::ClientConnection>,
}

impl Read for Connection {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        match &mut self.tls {
            Some(tls) => rustls::Stream::new(tls, &mut self.socket).read(out),
            None => self.socket.read(out),
        }
    }
}

impl Write for Connection {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.tls {
            Some(tls) => rustls::Stream::new(tls, &mut self.socket).write(bytes),
            None => self.socket.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        let Some(tls) = &mut self.tls else { return Ok(()) };
        rustls::Stream::new(tls, &mut self.socket).flush()
    }
}

impl Route {
    /// Sends a request without a body, and returns the body of a reply with status 200. `timeout` limits
    /// the wait for the reply, and the shorter of the two timeouts limits each attempt to connect.
    pub fn call(
        &self,
        head: &HeadTemplate,
        connect_timeout: Nanos,
        timeout: Nanos,
    ) -> Result<Vec<u8>, Failure> {
        let request = head.render(None, &Body::default()).to_vec();
        exchange(self.open(connect_timeout, timeout)?, &request, timeout)
    }

    /// Opens a connection, on which `timeout` limits each read and write.
    pub fn open(&self, connect_timeout: Nanos, timeout: Nanos) -> Result<Connection, Failure> {
        let socket = self.connect(connect_timeout.min(timeout), timeout);
        let mut socket = socket.map_err(|error| Failure::new(FailureKind::Connect, error))?;
        if let Some(tunnel) = &self.tunnel {
            open_tunnel(&mut socket, tunnel)?;
        }
        Ok(Connection { socket, tls: self.tls.as_ref().map(TlsClient::session).transpose()? })
    }

    /// Connects to the first of the addresses that accepts. `timeout` then limits each read and write.
    fn connect(&self, connect_timeout: Nanos, timeout: Nanos) -> io::Result<TcpStream> {
        // The standard library refuses a timeout of zero.
        let nonzero = |time: Nanos| Duration::from(time.max(Nanos::from_millis(1)));
        let mut socket = Err(io::ErrorKind::AddrNotAvailable.into());
        let limit = nonzero(connect_timeout);
        for address in &self.addresses {
            socket = socket.or_else(|_| TcpStream::connect_timeout(address, limit));
        }
        let socket = socket?;
        socket.set_read_timeout(Some(nonzero(timeout)))?;
        socket.set_write_timeout(Some(nonzero(timeout)))?;
        Ok(socket)
    }
}

fn open_tunnel(socket: &mut TcpStream, tunnel: &Tunnel) -> Result<(), Failure> {
    let no_answer = |error: io::Error| Tunnel::failure(format_args!("does not answer ({error})"));
    socket.write_all(&tunnel.request).map_err(no_answer)?;
    let (mut answer, mut buffer) = (response::Decoder::default(), [0; 4096]);
    loop {
        let len = socket.read(&mut buffer).map_err(no_answer)?;
        if Tunnel::handle_answer(&mut answer, &buffer[..len])? {
            return Ok(());
        }
    }
}

/// Sends `request` and reads the whole reply. Returns its decompressed body if the status is 200.
fn exchange(
    mut stream: impl Read + Write,
    request: &[u8],
    timeout: Nanos,
) -> Result<Vec<u8>, Failure> {
    let timed_out = || Failure::new(FailureKind::Timeout, format!("no answer within {timeout}"));
    let io_failure = |error: io::Error| match error.get_ref().and_then(|inner| inner.downcast_ref())
    {
        Some(tls_error) => TlsClient::failure(tls_error),
        None if error.kind() == io::ErrorKind::WouldBlock => timed_out(),
        None => Failure::new(FailureKind::Truncated, error),
    };
    let malformed = |cause: &dyn std::error::Error| Failure::new(FailureKind::Malformed, cause);
    let deadline = sys::now() + timeout;
    stream.write_all(request).and_then(|()| stream.flush()).map_err(io_failure)?;

    let (mut decoder, mut buffer) = (response::Decoder::default(), [0; 16 << 10]);
    let (mut status, mut inflater, mut body) = (0, None, Vec::new());
    while !decoder.is_done() {
        let mut bytes = match stream.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Ok(0) if decoder.ends_at_close() => break,
            // Many servers close a TLS connection without announcing it. After a timeout or a reset,
            // though, a part of the body may be missing.
            Err(error)
                if error.kind() == io::ErrorKind::UnexpectedEof && decoder.ends_at_close() =>
            {
                break;
            }
            Ok(0) => return Err(io_failure(io::Error::other("the server closed the connection"))),
            read => &buffer[..read.map_err(io_failure)?],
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
            return Err(timed_out());
        }
    }
    if status == 200 { Ok(body) } else { Err(status_failure(status, &body)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A server that sends `reply`. The next read then fails with `end`, or finds the connection closed.
    struct Server {
        reply: &'static [u8],
        end: Option<io::ErrorKind>,
    }

    impl Read for Server {
        fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
            match (self.reply.read(out)?, self.end) {
                (0, Some(kind)) => Err(kind.into()),
                (len, _) => Ok(len),
            }
        }
    }

    impl Write for Server {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    #[test]
    fn only_a_close_completes_a_body_that_has_no_length() {
        let body = |end| {
            let server = Server { reply: b"HTTP/1.0 200 OK\r\n\r\nup 1", end };
            exchange(server, b"", Nanos::from_secs(600)).map_err(|failure| failure.kind())
        };
        assert_eq!(body(None), Ok(b"up 1".to_vec()));
        assert_eq!(body(Some(io::ErrorKind::UnexpectedEof)), Ok(b"up 1".to_vec()));
        assert_eq!(body(Some(io::ErrorKind::WouldBlock)), Err(FailureKind::Timeout));
        assert_eq!(body(Some(io::ErrorKind::ConnectionReset)), Err(FailureKind::Truncated));
    }
}
