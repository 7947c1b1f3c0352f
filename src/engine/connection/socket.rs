//! The life of one connection: connect, proxy tunnel, TLS handshake, and then one request at a
//! time.

use std::io::{self, Write};

use mio::Token;
use nix::errno::Errno;

use super::job::Job;
use super::transport::{Disconnect, Transport};
use super::upload::{Upload, upload};
use crate::engine::LoopConfig;
use crate::engine::stamps::SocketReader;
use crate::net::{TlsClient, Tunnel};
use crate::protocol::{Cadence, Stage};
use crate::record::{Failure, FailureKind, Instant, Nanos, Setup};
use crate::sys::Host;
use crate::wire::response;

/// A new connection that waited this long for its first request counts as idle, and so may be
/// stale.
const SAT_IDLE: Nanos = Nanos::from_millis(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Connecting,
    Tunnelling,
    Handshaking,
    Ready,
}

/// What the pool must do after a connection has made progress.
#[derive(Debug)]
pub enum NextAction {
    Wait,
    /// Wait, for a reply that was in mid-stream before the read and still is.
    WaitForToken,
    ReadAgain,
    WriteAgain,
    Established,
    /// The reply has ended. `reusable` says whether the connection can carry another request.
    Answered {
        reusable: bool,
    },
    Lost(Failure),
}

pub struct Connection<H: Host> {
    pub transport: Transport<H>,
    pub job: Option<Box<Job>>,
    state: State,
    /// The decoder of the proxy's answer to CONNECT, while that answer is awaited.
    proxy_answer: Option<Box<response::Decoder>>,
    opened_at: Instant,
    /// When the latest stage of the setup finished.
    reached_at: Instant,
    setup: Setup,
    /// How many requests have been started on this connection.
    pub requests: u32,
    /// A failed write, which is reported only after any reply from the server has been read.
    write_error: Option<io::Error>,
}

impl<H: Host> Connection<H> {
    pub fn open(
        config: &LoopConfig,
        reader: &mut SocketReader<H>,
        token: Token,
        now: Instant,
    ) -> Result<Self, Failure> {
        let tls = config.route.tls.as_ref().map(TlsClient::session).transpose()?;
        let no_address = || Failure::new(FailureKind::Connect, "the host has no address");
        let address = *config.route.addresses.first().ok_or_else(no_address)?;
        let (socket, queue) = reader.connect(address, token).map_err(socket_failure)?;
        Ok(Self {
            transport: Transport::new(socket, queue, tls),
            job: None,
            state: State::Connecting,
            proxy_answer: None,
            opened_at: now,
            reached_at: now,
            setup: Setup::default(),
            requests: 0,
            write_error: None,
        })
    }

    pub fn is_ready(&self) -> bool {
        self.state == State::Ready
    }

    /// Removes the request from the connection, and gives it the network's counts for its attempt.
    pub fn take_job(&mut self, reader: &mut SocketReader<H>) -> Option<Box<Job>> {
        let (mut job, path_stats) = (self.job.take()?, &mut self.transport.queue.path_stats);
        reader.poll_pacer.handle_end(job.cadence);
        // The read that ended the reply may have asked TCP already.
        if path_stats.state_at != reader.now || job.stage() != Stage::Over {
            path_stats.handle_state(reader.host.tcp_state(&self.transport.socket), reader.now);
        }
        job.network = path_stats.conclude();
        Some(job)
    }

    /// Notes that the socket became writable at some time after `quiet_at`.
    pub fn handle_writable(&mut self, quiet_at: Instant) {
        self.job.iter_mut().for_each(|job| job.writable_since = job.writable_since.max(quiet_at));
    }

    pub fn is_uploading(&self) -> bool {
        self.write_error.is_none() && self.job.as_ref().is_some_and(|j| j.sending.upload.is_none())
    }

    pub fn deadline(&self, config: &LoopConfig) -> Instant {
        let timeouts = &config.policy.timeouts;
        let job = self.job.as_ref().map_or(Instant::NEVER, |job| job.deadline(timeouts));
        if self.is_ready() { job } else { job.min(self.opened_at + timeouts.connect) }
    }

    /// Builds the failure for a connection whose [`Connection::deadline`] has passed.
    pub fn timeout(&self, config: &LoopConfig, now: Instant) -> Failure {
        let timeouts = &config.policy.timeouts;
        let what = match (self.state, &self.job) {
            (state, Some(job)) if state == State::Ready || now >= job.deadline(timeouts) => {
                return job.timeout(timeouts, now);
            }
            (State::Handshaking, _) => "TLS handshake",
            (State::Tunnelling, _) => "answer from the proxy",
            _ => "connection",
        };
        let message =
            format!("no {what} within {}; --connect-timeout allows more", timeouts.connect);
        Failure::new(FailureKind::Connect, message)
    }

    /// Advances the setup of a connection that is not ready yet.
    pub fn establish(
        &mut self,
        config: &LoopConfig,
        reader: &mut SocketReader<H>,
    ) -> Result<NextAction, Failure> {
        if self.state == State::Connecting {
            let is_connected = self.transport.is_connected(&reader.host);
            if !is_connected.map_err(|error| Failure::new(FailureKind::Connect, error))? {
                return Ok(NextAction::Wait);
            }
            self.state = State::Tunnelling;
            if let Some(tunnel) = &config.route.tunnel {
                // The CONNECT request is short enough to fit into a new socket's send buffer.
                self.transport.socket.write_all(&tunnel.request).map_err(proxy_failure)?;
                self.proxy_answer = Some(Box::default());
            }
        }
        if self.state == State::Tunnelling {
            while let Some(answer) = &mut self.proxy_answer {
                let read = reader.read(&self.transport.socket, &mut self.transport.queue);
                let Some(read) = read.map_err(proxy_failure)? else { return Ok(NextAction::Wait) };
                if Tunnel::handle_answer(answer, read.bytes)? {
                    self.proxy_answer = None;
                }
            }
            self.reached_at = reader.refresh_clock();
            self.setup.connect = self.reached_at - self.opened_at;
            reader.stats.connect_times.record(self.setup.connect, 1);
            self.state = State::Handshaking;
        }
        if self.transport.is_encrypted() {
            let lost =
                |cause: Disconnect| cause.failure(FailureKind::Connect, "during the TLS handshake");
            self.transport.read(reader, |_, _| {}).map_err(lost)?;
            let is_flushed = self.transport.flush().map_err(Disconnect::Io).map_err(lost)?;
            if !is_flushed || self.transport.is_handshaking() {
                return Ok(NextAction::Wait);
            }
            let now = reader.refresh_clock();
            let handshake = now - std::mem::replace(&mut self.reached_at, now);
            self.setup.tls = Some(handshake);
            reader.stats.handshake_times.record(handshake, 1);
        }
        self.state = State::Ready;
        let tcp_state = reader.host.tcp_state(&self.transport.socket);
        self.transport.queue.path_stats.handle_established(tcp_state);
        Ok(NextAction::Established)
    }

    /// Writes the next part of the request.
    pub fn write(&mut self, reader: &mut SocketReader<H>) -> NextAction {
        let Some(job) = self.job.as_mut().filter(|job| job.sending.upload.is_none()) else {
            return NextAction::Wait;
        };
        let (is_first, written_before) = (job.sending.start.is_none(), job.written);
        let (result, now) = upload(&mut self.transport, &reader.host, job);
        reader.now = now;
        let start = *job.sending.start.get_or_insert(now);
        if is_first {
            debug_assert!(start >= job.sending.due, "a request starts before it is due");
            job.handle_start(self.reached_at, start);
            job.may_be_stale = self.requests > 0 || start - self.reached_at >= SAT_IDLE;
            job.sending.setup = (self.requests == 0).then_some(self.setup);
            self.requests = self.requests.saturating_add(1);
            let queue = &mut self.transport.queue;
            (queue.floor, queue.empty_at) = (start, start);
            queue.path_stats.handle_request();
            queue.backpressure.handle_request(start);
            queue.nagle_wait = Default::default();
        }
        if is_first || job.written > written_before {
            job.active_at = if is_first { start } else { now };
        }
        match result {
            Ok(Upload::Blocked) => NextAction::Wait,
            Ok(Upload::Paused) => NextAction::WriteAgain,
            Ok(Upload::Done) => {
                job.sending.upload = Some(now - start);
                if reader.quick_ack {
                    reader.host.acknowledge(&self.transport.socket);
                }
                // If the peer's close was reported together with the connect, no further event will
                // announce it.
                if self.transport.queue.peer_closed {
                    NextAction::ReadAgain
                } else {
                    NextAction::Wait
                }
            }
            // The server may have sent a reply before it closed, which says more than the write
            // error.
            Err(error) => {
                self.write_error = Some(error);
                self.transport.queue.peer_closed = true;
                NextAction::ReadAgain
            }
        }
    }

    /// Reads once, and passes the bytes to the request's reply.
    #[inline]
    pub fn read(&mut self, reader: &mut SocketReader<H>) -> NextAction {
        let Some(job) = &mut self.job else { return self.read_while_idle(reader) };
        let (mut slack, was_generating) = (None, job.stage() == Stage::Generating);
        self.transport.queue.token_gap.take_if(|_| !was_generating);
        self.transport.queue.expects_end = job.expects_end();
        let result = loop {
            let result = self.transport.read(reader, |bytes, arrival| {
                slack = Some(arrival.stamp.slack);
                job.handle_bytes(bytes, arrival);
            });
            // If a peek did not find the end, the server may be waiting for an acknowledgement to send
            // it. A second pass really reads.
            let queue = &mut self.transport.queue;
            let peeked_for_end = std::mem::take(&mut queue.expects_end) && queue.peeked > 0;
            if !peeked_for_end || result.is_err() || job.stage() == Stage::Over {
                break result;
            }
        };
        if let Some(slack) = slack {
            // A stamp without an error bound came from the packet clock, and needs no frequent
            // polling.
            let cadence = if slack == Nanos::ZERO { Cadence::Steady } else { job.reply.cadence() };
            reader.poll_pacer.handle_read(std::mem::replace(&mut job.cadence, cadence), cadence);
        }
        let Transport { socket, queue, .. } = &mut self.transport;
        let goes_on = was_generating && job.stage() == Stage::Generating && result.is_ok();
        if queue.is_lazy && !goes_on && job.events_left() > 0 {
            reader.lazy_reads.handle_early_end(reader.now);
        }
        let is_mid_stream = goes_on && !(queue.has_backlog || queue.peer_closed);
        let events_left = if is_mid_stream { job.events_left() } else { 0 };
        reader.plan_next_read(socket, queue, events_left);
        if job.stage() == Stage::Over {
            let is_clean = result.is_ok() && !queue.peer_closed && job.sending.upload.is_some();
            let reusable = is_clean && job.leaves_connection_usable();
            return NextAction::Answered { reusable };
        }
        let cause = match (result, self.write_error.take_if(|_| !queue.has_backlog)) {
            (Err(Disconnect::Closed), None) if job.reply.ends_at_close() => {
                return NextAction::Answered { reusable: false };
            }
            (_, Some(error)) => Disconnect::Io(error),
            (Err(cause), None) => cause,
            (Ok(()), None) if queue.has_backlog => return NextAction::ReadAgain,
            (Ok(()), None) if goes_on => return NextAction::WaitForToken,
            (Ok(()), None) => return NextAction::Wait,
        };
        job.may_be_stale |= self.transport.closed_before_our_write(&reader.host, &cause);
        let when = if job.reply.has_begun() { "during the reply" } else { "before the reply" };
        NextAction::Lost(cause.failure(FailureKind::Truncated, when))
    }

    /// Reads a socket that has no request. Only TLS messages are expected then. Any other data
    /// means that the server is closing the connection.
    fn read_while_idle(&mut self, reader: &mut SocketReader<H>) -> NextAction {
        let mut got_bytes = false;
        if self.transport.read(reader, |_, _| got_bytes = true).is_err() || got_bytes {
            let failure = Disconnect::Closed.failure(FailureKind::Truncated, "while it was idle");
            return NextAction::Lost(failure);
        }
        if self.transport.queue.has_backlog { NextAction::ReadAgain } else { NextAction::Wait }
    }
}

fn proxy_failure(error: io::Error) -> Failure {
    Tunnel::failure(format_args!("is gone ({error})"))
}

/// Classifies an error from opening a socket. A shortage on this machine is the client's failure,
/// and not the server's.
fn socket_failure(error: io::Error) -> Failure {
    let lacking = match error.raw_os_error().map(Errno::from_raw) {
        Some(Errno::EADDRNOTAVAIL | Errno::EADDRINUSE) => "local port",
        Some(Errno::EMFILE | Errno::ENFILE | Errno::ENOSPC) => "file",
        Some(Errno::ENOBUFS | Errno::ENOMEM) => "memory",
        _ => return Failure::new(FailureKind::Connect, error),
    };
    let message = format!("this machine has no {lacking} for another socket: {error}");
    Failure::new(FailureKind::Client, message)
}
