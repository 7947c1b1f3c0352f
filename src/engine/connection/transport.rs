//! A non-blocking socket, with or without TLS, whose reads come with arrival times.

use std::io::{self, BufRead, Write};

use rustls::ClientConnection;

use crate::engine::stamps::{ReceiveQueue, SocketReader};
use crate::net::TlsClient;
use crate::protocol::Arrival;
use crate::record::{Failure, FailureKind, Instant};
use crate::sys::Host;

/// How a connection ended.
#[derive(Debug, thiserror::Error)]
pub enum Disconnect {
    #[error("the server closed the connection")]
    Closed,
    /// A TLS connection closed without `close_notify`, so a body that ends at the close may be
    /// truncated.
    #[error("the connection closed without a TLS notice")]
    NoCloseNotify,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Tls(rustls::Error),
}

impl Disconnect {
    /// Converts this into a failure of `kind`. A TLS error has a kind of its own.
    pub fn failure(&self, kind: FailureKind, when: &str) -> Failure {
        match self {
            Self::Tls(error) => TlsClient::failure(error),
            _ => Failure::new(kind, format_args!("{self} {when}")),
        }
    }
}

pub struct Transport<H: Host> {
    pub socket: H::Socket,
    pub queue: ReceiveQueue,
    tls: Option<Box<ClientConnection>>,
}

impl<H: Host> Transport<H> {
    pub fn new(socket: H::Socket, queue: ReceiveQueue, tls: Option<ClientConnection>) -> Self {
        Self { socket, queue, tls: tls.map(Box::new) }
    }

    pub fn is_connected(&self, host: &H) -> io::Result<bool> {
        host.take_error(&self.socket)?.map_or_else(|| host.is_connected(&self.socket), Err)
    }

    pub fn is_encrypted(&self) -> bool {
        self.tls.is_some()
    }

    pub fn is_handshaking(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.is_handshaking())
    }

    /// Whether the peer had closed before the request reached it. Its FIN then came first and its
    /// reset second, which the socket reports as a broken pipe.
    pub fn closed_before_our_write(&self, host: &H, cause: &Disconnect) -> bool {
        let is_broken_pipe = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
        matches!(cause, Disconnect::Io(error) if is_broken_pipe(error))
            || host.take_error(&self.socket).ok().flatten().as_ref().is_some_and(is_broken_pipe)
    }

    /// Reads once, or up to the end if the peer has closed, and passes the decrypted bytes to
    /// `sink`.
    #[inline]
    pub fn read(
        &mut self,
        reader: &mut SocketReader<H>,
        mut sink: impl FnMut(&[u8], Arrival),
    ) -> Result<(), Disconnect> {
        while let Some(pieces) = reader.read(&self.socket, &mut self.queue)? {
            match &mut self.tls {
                None if pieces.bytes.is_empty() => return Err(Disconnect::Closed),
                Some(_) if pieces.bytes.is_empty() => return Err(Disconnect::NoCloseNotify),
                None => pieces.iter().for_each(|(bytes, arrival)| sink(bytes, arrival)),
                // A TLS record is decrypted when its last piece arrives, and so gets that piece's
                // time.
                Some(tls) => pieces.iter().try_for_each(|(bytes, arrival)| {
                    decrypt(tls, bytes, |plain| sink(plain, arrival))
                })?,
            }
            if self.queue.has_backlog || !self.queue.peer_closed {
                break;
            }
        }
        Ok(())
    }

    /// Writes some of `bytes` and returns how many, which is zero if the socket is full. If `start`
    /// is unset, it is set just before the system call, after any encryption.
    pub fn write(
        &mut self,
        host: &H,
        bytes: &[u8],
        start: &mut Option<Instant>,
    ) -> io::Result<usize> {
        if !self.flush()? {
            start.get_or_insert_with(|| host.now());
            return Ok(0);
        }
        let encrypted = self.tls.as_mut().map(|tls| tls.writer().write(bytes)).transpose()?;
        start.get_or_insert_with(|| host.now());
        match encrypted {
            Some(len) => self.flush().map(|_| len),
            None => unless_full(|| self.socket.write(bytes)),
        }
    }

    /// Writes the bytes that TLS has buffered, and returns whether the socket took all of them.
    pub fn flush(&mut self) -> io::Result<bool> {
        while let Some(tls) = self.tls.as_mut().filter(|tls| tls.wants_write()) {
            if unless_full(|| tls.write_tls(&mut self.socket))? == 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn unless_full(mut write: impl FnMut() -> io::Result<usize>) -> io::Result<usize> {
    loop {
        match write() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(0),
            result => return result,
        }
    }
}

/// Passes all the plain text to `sink`. None may stay behind in rustls, since no later event would
/// announce it.
fn decrypt(
    tls: &mut ClientConnection,
    mut bytes: &[u8],
    mut sink: impl FnMut(&[u8]),
) -> Result<(), Disconnect> {
    while !bytes.is_empty() {
        let taken = tls.read_tls(&mut bytes)?;
        let state = tls.process_new_packets();
        let mut reader = tls.reader();
        while let Ok(plain @ [_, ..]) = reader.fill_buf() {
            let len = plain.len();
            sink(plain);
            reader.consume(len);
        }
        if state.map_err(Disconnect::Tls)?.peer_has_closed() || taken == 0 {
            return Err(Disconnect::Closed);
        }
    }
    Ok(())
}
