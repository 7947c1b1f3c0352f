//! One socket's life: connect, handshake, then one request at a time.

use std::io::{self, Write};

use mio::Token;

use super::job::Job;
use super::transport::{Loss, Transport};
use super::upload::{Upload, upload};
use crate::engine::LoopConfig;
use crate::engine::stamps::Reading;
use crate::net::{TlsClient, Tunnel};
use crate::protocol::{Outlook, Stage};
use crate::record::{Failure, FailureKind, Instant, Nanos, Setup};
use crate::sys::Host;
use crate::wire::response;

/// A new connection that waited this long for its first request has sat idle.
const SAT_IDLE: Nanos = Nanos::from_millis(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Link {
    Connecting,
    Tunnelling,
    Handshaking,
    Ready,
}

/// What the pool must do after a step.
#[derive(Debug)]
pub enum Step {
    Wait,
    ReadAgain,
    WriteAgain,
    Established,
    /// The reply is over. The connection may or may not be fit for another request.
    Answered {
        reusable: bool,
    },
    Lost(Failure),
}

pub struct Connection<H: Host> {
    pub transport: Transport<H>,
    pub job: Option<Job>,
    link: Link,
    /// The proxy's answer so far.
    tunnel: Option<Box<(Tunnel, response::Decoder)>>,
    opened_at: Instant,
    /// When the current stage of the link was reached.
    reached_at: Instant,
    setup: Setup,
    requests: u32,
    write_error: Option<io::Error>,
}

impl<H: Host> Connection<H> {
    pub fn open(
        config: &LoopConfig,
        reading: &mut Reading<H>,
        token: Token,
        now: Instant,
    ) -> Result<Self, Failure> {
        let tls = config.route.tls.as_ref().map(TlsClient::session).transpose()?;
        let no_address = || Failure::new(FailureKind::Connect, "the host has no address");
        let address = *config.route.addresses.first().ok_or_else(no_address)?;
        let (socket, queue) = reading.connect(address, token).map_err(socket_failure)?;
        Ok(Self {
            transport: Transport::new(socket, queue, tls),
            job: None,
            link: Link::Connecting,
            tunnel: config
                .route
                .tunnel
                .clone()
                .map(|tunnel| Box::new((tunnel, response::Decoder::default()))),
            opened_at: now,
            reached_at: now,
            setup: Setup::default(),
            requests: 0,
            write_error: None,
        })
    }

    pub fn is_ready(&self) -> bool {
        self.link == Link::Ready
    }

    pub fn requests(&self) -> u32 {
        self.requests
    }

    /// Takes its request off it, with what the network did to that.
    pub fn take_job(&mut self, reading: &mut Reading<H>) -> Option<Job> {
        let (mut job, path_stats) = (self.job.take()?, &mut self.transport.queue.path_stats);
        reading.poll_pacer.handle_end(job.outlook);
        path_stats.handle_state(reading.host.tcp_state(&self.transport.socket), reading.now);
        job.network = path_stats.conclude();
        Some(job)
    }

    /// Its socket has had news since `quiet_at`, and has room for more of the request.
    pub fn handle_room(&mut self, quiet_at: Instant) {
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

    /// Why [`Connection::deadline`] has passed.
    pub fn timeout(&self, config: &LoopConfig, now: Instant) -> Failure {
        let timeouts = &config.policy.timeouts;
        let what = match (self.link, &self.job) {
            (link, Some(job)) if link == Link::Ready || now >= job.deadline(timeouts) => {
                return job.timeout(timeouts, now);
            }
            (Link::Handshaking, _) => "TLS handshake",
            (Link::Tunnelling, _) => "answer from the proxy",
            _ => "connection",
        };
        let message =
            format!("no {what} within {}; --connect-timeout allows more", timeouts.connect);
        Failure::new(FailureKind::Connect, message)
    }

    /// Moves a connection that is not yet ready one step on.
    pub fn establish(&mut self, reading: &mut Reading<H>) -> Step {
        if self.link == Link::Connecting {
            match self.transport.is_connected(&reading.host) {
                Ok(true) => {}
                Ok(false) => return Step::Wait,
                Err(error) => return Step::Lost(Failure::new(FailureKind::Connect, error)),
            }
            self.link = Link::Tunnelling;
            // A new socket has room for so short a request.
            if let Some(Err(error)) = self
                .tunnel
                .as_ref()
                .map(|tunnel| self.transport.socket.write_all(&tunnel.0.request))
            {
                return Step::Lost(Tunnel::failure(format_args!("is gone ({error})")));
            }
        }
        if self.link == Link::Tunnelling {
            match self.await_tunnel(reading) {
                Ok(true) => self.tunnel = None,
                Ok(false) => return Step::Wait,
                Err(failure) => return Step::Lost(failure),
            }
            self.reached_at = reading.refresh_clock();
            self.setup.connect = self.reached_at - self.opened_at;
            reading.stats.connect_times.record(self.setup.connect, 1);
            self.link = Link::Handshaking;
        }
        if self.transport.is_encrypted() {
            let mut step = || {
                self.transport.read(reading, |_, _| {})?;
                Ok::<_, Loss>(self.transport.flush()?)
            };
            match step() {
                Err(loss) => {
                    return Step::Lost(
                        loss.failure(FailureKind::Connect, "during the TLS handshake"),
                    );
                }
                Ok(flushed) if !flushed || self.transport.is_handshaking() => return Step::Wait,
                Ok(_) => {}
            }
            let now = reading.refresh_clock();
            let handshake = now - std::mem::replace(&mut self.reached_at, now);
            self.setup.tls = Some(handshake);
            reading.stats.handshake_times.record(handshake, 1);
        }
        self.link = Link::Ready;
        self.transport
            .queue
            .path_stats
            .handle_opening(reading.host.tcp_state(&self.transport.socket));
        Step::Established
    }

    fn await_tunnel(&mut self, reading: &mut Reading<H>) -> Result<bool, Failure> {
        let Some((_, answer)) = self.tunnel.as_deref_mut() else { return Ok(true) };
        let gone = |error| Tunnel::failure(format_args!("is gone ({error})"));
        while let Some(pieces) =
            reading.read(&self.transport.socket, &mut self.transport.queue).map_err(gone)?
        {
            if Tunnel::handle_answer(answer, pieces.bytes())? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Writes the next part of the request.
    pub fn write(&mut self, reading: &mut Reading<H>) -> Step {
        let Some(job) = self.job.as_mut().filter(|job| job.sending.upload.is_none()) else {
            return Step::Wait;
        };
        let (is_first, written_before) = (job.sending.start.is_none(), job.written);
        let (result, now) = upload(&mut self.transport, &reading.host, job);
        reading.now = now;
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
            queue.window.handle_request(start);
        }
        if is_first || job.written > written_before {
            job.active_at = if is_first { start } else { now };
        }
        match result {
            Ok(Upload::Blocked) => Step::Wait,
            Ok(Upload::Paused) => Step::WriteAgain,
            Ok(Upload::Done) => {
                job.sending.upload = Some(now - start);
                if reading.quick_ack {
                    reading.host.acknowledge(&self.transport.socket);
                }
                // A close that came with the connection itself will raise no further event.
                if self.transport.queue.peer_closed { Step::ReadAgain } else { Step::Wait }
            }
            // The server may have answered before it closed, and its words say more.
            Err(error) => {
                self.write_error = Some(error);
                self.transport.queue.peer_closed = true;
                Step::ReadAgain
            }
        }
    }

    #[inline]
    pub fn read(&mut self, reading: &mut Reading<H>) -> Step {
        let Some(job) = &mut self.job else { return self.read_while_idle(reading) };
        let mut slack = None;
        let result = self.transport.read(reading, |bytes, arrival| {
            (job.active_at, slack) = (arrival.stamp.at, Some(arrival.stamp.slack));
            job.reader.handle_bytes(bytes, arrival);
        });
        if let Some(slack) = slack {
            let outlook = if slack == Nanos::ZERO { Outlook::Steady } else { job.reader.outlook() };
            reading.poll_pacer.handle_read(std::mem::replace(&mut job.outlook, outlook), outlook);
        }
        let queue = &self.transport.queue;
        if job.reader.stage() == Stage::Over {
            let is_clean = result.is_ok() && !queue.peer_closed && job.sending.upload.is_some();
            return Step::Answered { reusable: is_clean && job.reader.leaves_connection_usable() };
        }
        let loss = match (result, self.write_error.take_if(|_| !queue.has_backlog)) {
            (Err(Loss::Closed), None) if job.reader.ends_at_close() => {
                return Step::Answered { reusable: false };
            }
            (_, Some(error)) => Loss::Io(error),
            (Err(loss), None) => loss,
            (Ok(()), None) if queue.has_backlog => return Step::ReadAgain,
            (Ok(()), None) => return Step::Wait,
        };
        job.may_be_stale |= self.transport.closed_before_our_write(&reading.host, &loss);
        let when = if job.reader.has_begun() { "during the reply" } else { "before the reply" };
        Step::Lost(loss.failure(FailureKind::Truncated, when))
    }

    /// Only TLS has anything to say between requests; all else means that the server is leaving.
    fn read_while_idle(&mut self, reading: &mut Reading<H>) -> Step {
        let mut spoke = false;
        match self.transport.read(reading, |_, _| spoke = true) {
            Ok(()) if !spoke && self.transport.queue.has_backlog => Step::ReadAgain,
            Ok(()) if !spoke => Step::Wait,
            _ => Step::Lost(Loss::Closed.failure(FailureKind::Truncated, "while it was idle")),
        }
    }
}

/// Tells this machine's own shortages from the server's faults.
fn socket_failure(error: io::Error) -> Failure {
    use nix::errno::Errno::{
        self, EADDRINUSE, EADDRNOTAVAIL, EMFILE, ENFILE, ENOBUFS, ENOMEM, ENOSPC,
    };
    let lacking = match error.raw_os_error().map(Errno::from_raw) {
        Some(EADDRNOTAVAIL | EADDRINUSE) => "local port",
        Some(EMFILE | ENFILE | ENOSPC) => "file",
        Some(ENOBUFS | ENOMEM) => "memory",
        _ => return Failure::new(FailureKind::Connect, error),
    };
    Failure::new(
        FailureKind::Client,
        format!("this machine has no {lacking} for another socket: {error}"),
    )
}
