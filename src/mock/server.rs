//! The mock's event loop. Every write has an absolute deadline, counted from the request's arrival.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Sender;
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token, Waker};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use socket2::{Domain, SockRef, Socket, Type};

use super::chaos::Chaos;
use super::content::Wording;
use super::feature::Feature;
use super::fixed_timing::Scheduler;
use super::framing::{error_json, write_json, write_whole};
use super::replicas::Replicas;
use super::reply::{Next, Reply};
use super::request::{self, Action, Generation};
use super::step_engine::{Job, Progress, StepTruth};
use super::{Fault, Options, Truth};
use crate::record::{Failure, Instant, Nanos, WallTime};
use crate::sys;

const LISTENER: Token = Token(0);
const TIMER: Token = Token(1);
const STOP: Token = Token(2);
/// The loop makes at most this many timed writes before it reads again.
const WRITES_PER_TURN: usize = 64;
/// The pause within a write that chaos has split. It lets a nearby client read the two parts separately.
const SPLIT_PAUSE: Nanos = Nanos::from_micros(100);

/// One connection.
struct Client {
    socket: TcpStream,
    /// The bytes that were received and not yet parsed, and when the latest of them arrived.
    input: Vec<u8>,
    received_at: WallTime,
    /// The bytes that are waiting to be written.
    output: Vec<u8>,
    reply: Option<Reply>,
    /// What to do once `output` has left.
    next: Next,
    /// The connection closes after the current reply.
    closes: bool,
    has_sent_request: bool,
    /// A split write is pausing, and the rest of `output` leaves at `alarm`.
    is_pausing: bool,
    /// When the connection next has something to do. Its other entries in `Server::alarms` are stale.
    alarm: Instant,
}

pub struct Server {
    poll: Poll,
    timer: sys::Timer,
    pub listener: TcpListener,
    clients: HashMap<Token, Client>,
    last_token: Token,
    /// How many replies have begun.
    replies: u64,
    alarms: BinaryHeap<Reverse<(Instant, Token)>>,
    buffer: Vec<u8>,
    options: Arc<Options>,
    scheduler: Scheduler,
    replicas: Replicas,
    rng: Xoshiro256PlusPlus,
    log: Option<Sender<Truth>>,
}

impl Server {
    pub fn bind(options: Options, log: Option<Sender<Truth>>) -> io::Result<(Self, Waker)> {
        sys::reserve_files(1 << 17);
        let host = options.host.unwrap_or(Ipv4Addr::LOCALHOST.into());
        let address = SocketAddr::new(host, options.port);
        // The standard library's listen backlog is too short for thousands of connections at once.
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.set_nonblocking(true)?;
        sys::enable_stamps(&socket);
        socket.bind(&address.into())?;
        socket.listen(u16::MAX.into())?;
        let mut listener = TcpListener::from_std(socket.into());
        let poll = Poll::new()?;
        poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
        let waker = Waker::new(poll.registry(), STOP)?;
        let server = Self {
            timer: sys::Timer::new(poll.registry(), TIMER)?,
            poll,
            listener,
            clients: HashMap::new(),
            last_token: STOP,
            replies: 0,
            alarms: BinaryHeap::new(),
            buffer: vec![0; 256 << 10],
            rng: Xoshiro256PlusPlus::seed_from_u64(options.seed),
            replicas: Replicas::new(&options.replicas, options.seed),
            options: Arc::new(options),
            scheduler: Scheduler::default(),
            log,
        };
        Ok((server, waker))
    }

    pub fn serve(&mut self) -> io::Result<()> {
        let mut events = Events::with_capacity(256);
        loop {
            let deadline = self.alarms.peek().map_or(Instant::NEVER, |alarm| alarm.0.0);
            let timeout = self.timer.wake_by(deadline.min(self.replicas.due()), sys::now())?;
            match self.poll.poll(&mut events, timeout) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                polled => polled?,
            }
            for event in &events {
                match event.token() {
                    STOP => return Ok(()),
                    TIMER => drop(self.timer.handle_expiry()),
                    LISTENER => self.accept()?,
                    token => {
                        self.with_client(token, |server, client| server.handle_io(token, client))
                    }
                }
            }
            let now = sys::now();
            for progress in self.replicas.advance(now) {
                self.handle_progress(progress);
            }
            for _ in 0..WRITES_PER_TURN {
                let Some(&Reverse((due, token))) = self.alarms.peek().filter(|a| a.0.0 <= now)
                else {
                    break;
                };
                self.alarms.pop();
                self.with_client(token, |server, client| server.handle_alarm(token, client, due));
            }
        }
    }

    /// Logs the step that an engine has ended, and hands its events to their replies.
    fn handle_progress(&mut self, progress: Progress<Token>) {
        if let Some((log, truth)) = self.options.step_log.as_ref().zip(progress.step) {
            let _ = log.send(StepTruth { unix_ns: sys::wall_time(), ..truth });
        }
        for event in progress.events {
            self.with_client(event.id, |server, client| {
                client.reply.iter_mut().for_each(|it| it.handle_event(event.at, event.tokens));
                server.advance(event.id, client)
            });
        }
    }

    fn accept(&mut self) -> io::Result<()> {
        while let Ok((mut socket, _)) = self.listener.accept() {
            self.last_token.0 += 1;
            let token = self.last_token;
            // This fails only for a client that has left already.
            let _ = socket.set_nodelay(!self.options.has_nagle);
            let interest = Interest::READABLE | Interest::WRITABLE;
            self.poll.registry().register(&mut socket, token, interest)?;
            let client = Client {
                socket,
                input: Vec::new(),
                received_at: WallTime::default(),
                output: Vec::new(),
                reply: None,
                next: Next::Done,
                closes: false,
                has_sent_request: false,
                is_pausing: false,
                alarm: Instant::NEVER,
            };
            self.clients.insert(token, client);
        }
        Ok(())
    }

    /// Runs `work` on a connection, and closes the connection if that fails.
    fn with_client(
        &mut self,
        token: Token,
        work: impl FnOnce(&mut Self, &mut Client) -> io::Result<()>,
    ) {
        let Some(mut client) = self.clients.remove(&token) else { return };
        match work(self, &mut client) {
            Ok(()) => drop(self.clients.insert(token, client)),
            Err(_) => {
                // A client may leave as soon as it has seen a fault, before the last bytes. Its reply
                // had ended then, so that is no hang-up.
                self.log_reply(&mut client);
                self.replicas.abort(token);
            }
        }
    }

    fn log_reply(&self, client: &mut Client) {
        if let Some((reply, log)) = client.reply.take().zip(self.log.as_ref()) {
            let _ = log.send(Truth { hung_up: client.next == Next::More, ..reply.into_truth() });
        }
    }

    fn handle_io(&mut self, token: Token, client: &mut Client) -> io::Result<()> {
        loop {
            match sys::receive(&client.socket, &mut self.buffer, false) {
                Ok(received) if received.len == 0 => return hang_up(),
                Ok(received) => {
                    client.input.extend_from_slice(&self.buffer[..received.len]);
                    client.received_at = received.stamp.unwrap_or_else(sys::wall_time);
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    return self.advance(token, client);
                }
                Err(error) => return Err(error),
            }
        }
    }

    fn handle_alarm(&mut self, token: Token, client: &mut Client, due: Instant) -> io::Result<()> {
        if client.alarm != due {
            return Ok(());
        }
        client.alarm = Instant::NEVER;
        if std::mem::take(&mut client.is_pausing) {
            return self.advance(token, client);
        }
        let Some(reply) = &mut client.reply else {
            return if client.input.is_empty() { hang_up() } else { Ok(()) };
        };
        client.next = reply.write_next(&mut client.output);
        if self.log.is_some() {
            reply.handle_send(sys::wall_time());
        }
        self.advance(token, client)
    }

    /// Writes what is waiting, then does whatever comes next on this connection.
    fn advance(&mut self, token: Token, client: &mut Client) -> io::Result<()> {
        while !client.is_pausing && self.flush(token, client)? {
            if client.next != Next::More {
                self.log_reply(client);
            }
            let alarm = match (client.next, &client.reply) {
                (Next::Close, _) => return hang_up(),
                (Next::Reset, _) => {
                    SockRef::from(&client.socket).set_linger(Some(Duration::ZERO))?;
                    return hang_up();
                }
                (Next::More, Some(reply)) => reply.due(),
                (Next::Stall | Next::More, _) => None,
                (Next::Done, _) => {
                    if client.closes {
                        return hang_up();
                    }
                    if self.begin_reply(token, client) {
                        continue;
                    }
                    self.options
                        .idle_close
                        .filter(|_| client.has_sent_request)
                        .map(|most| sys::now() + Nanos(self.rng.random_range(0..=most.0)))
                }
            };
            if let Some(alarm) = alarm.filter(|_| client.alarm == Instant::NEVER) {
                client.alarm = alarm;
                self.alarms.push(Reverse((alarm, token)));
            }
            break;
        }
        Ok(())
    }

    /// Writes as much of the output as it may, and returns whether all of it has left.
    fn flush(&mut self, token: Token, client: &mut Client) -> io::Result<bool> {
        while !client.output.is_empty() {
            let (mut chaos, len) =
                (client.reply.as_mut().and_then(Reply::chaos), client.output.len());
            let piece =
                chaos.as_mut().map_or(len, |chaos| chaos.piece_len(len, Feature::SplitWrites));
            match client.socket.write(&client.output[..piece]) {
                Ok(len) => drop(client.output.drain(..len)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(false),
                Err(error) => return Err(error),
            }
            if piece < len && chaos.is_some_and(|chaos| chaos.one_in(2)) {
                (client.is_pausing, client.alarm) = (true, sys::now() + SPLIT_PAUSE);
                self.alarms.push(Reverse((client.alarm, token)));
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Begins to answer the next request. Returns false if no whole request has arrived.
    fn begin_reply(&mut self, token: Token, client: &mut Client) -> bool {
        let Some(request) = request::parse(&client.input) else { return false };
        client.input = client.input.split_off(request.len);
        client.has_sent_request = true;
        (client.closes, client.alarm) =
            (request.closes || self.options.closes_after_reply, Instant::NEVER);
        let out = &mut client.output;
        match request.action {
            Action::Metrics if self.options.replicas.is_empty() => {
                write_whole(out, 200, "text/plain", "", &self.scheduler.metrics(sys::now()))
            }
            Action::Metrics if self.options.has_replica_metrics => {
                write_whole(out, 200, "text/plain", "", &self.replicas.metrics())
            }
            Action::Metrics => write_json(
                out,
                404,
                &error_json("a mock with steps has metrics only with --metrics"),
            ),
            Action::Answer(status, body) => write_json(out, status, &body),
            Action::Generation(asked) => self.begin_generation(token, client, asked),
        }
        true
    }

    fn begin_generation(&mut self, token: Token, client: &mut Client, mut asked: Generation) {
        self.replies += 1;
        if self.options.numbers_tokens {
            asked.wording = Wording::Numbered { reply: self.replies };
        }
        let (fault, out, arrived_unix_ns) =
            (self.draw_fault(), &mut client.output, client.received_at);
        if let Some(Fault::Status(status)) = fault {
            let failure = Some(Failure::status(status, String::new()).class);
            let truth =
                Truth { request_id: asked.id, failure, arrived_unix_ns, ..Truth::default() };
            if let Some(log) = &self.log {
                let _ = log.send(truth);
            }
            return write_json(out, status, &error_json("the mock refused on purpose"));
        }
        // The reply's times count from when the kernel received the request, not from this read.
        let waited = sys::wall_time().0 - arrived_unix_ns.0;
        let timing = self.scheduler.schedule(&asked, Instant(sys::now().0 - waited), &self.options);
        // If a fault ended this connection's previous reply early, an engine still has that one.
        self.replicas.abort(token);
        let cached = timing.cached.unwrap_or_default();
        let job = Job { input: asked.input, cached, output: asked.output };
        let replica = self.replicas.submit(token, job, sys::now());
        let chaos = self.options.chaos.clone().map(|choice| Chaos::new(self.rng.random(), choice));
        let mut reply = Reply::new(asked, fault, timing, arrived_unix_ns, chaos, &self.options);
        replica.into_iter().for_each(|replica| reply.name_replica(replica));
        reply.write_opening(out);
        (client.reply, client.next) = (Some(reply), Next::More);
    }

    fn draw_fault(&mut self) -> Option<Fault> {
        let mut roll: f64 = self.rng.random();
        self.options.faults.iter().find_map(|&(fault, share)| {
            roll -= share;
            (roll < 0.0).then_some(fault)
        })
    }
}

/// Returns the error on which [`Server::with_client`] closes the connection.
fn hang_up() -> io::Result<()> {
    Err(io::ErrorKind::ConnectionAborted.into())
}
