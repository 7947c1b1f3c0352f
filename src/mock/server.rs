//! The mock's event loop. Every write has an absolute deadline, counted from the request's arrival.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::time::Duration;

use crossbeam_channel::Sender;
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token, Waker};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use socket2::{Domain, SockRef, Socket, Type};

use super::batching::Batcher;
use super::chaos::Chaos;
use super::framing::{write_json, write_whole};
use super::reply::{self, Next, Reply};
use super::request::{self, Asked};
use super::stepping::{Engine, StepTruth};
use super::{Fault, Options, Truth};
use crate::record::{Failure, Instant, Nanos, WallTime};
use crate::sys;

const LISTENER: Token = Token(0);
const TIMER: Token = Token(1);
const STOP: Token = Token(2);
/// This many writes are made before the loop reads again.
const WRITES_PER_TURN: usize = 64;
/// Long enough that a nearby client reads the two sides of a split apart.
const SPLIT_PAUSE: Nanos = Nanos::from_micros(100);

struct Client {
    socket: TcpStream,
    input: Vec<u8>,
    received_at: WallTime,
    output: Vec<u8>,
    reply: Option<Reply>,
    /// What to do once `output` has left.
    next: Next,
    closes: bool,
    has_asked: bool,
    /// The alarm is for the rest of `output`.
    is_pausing: bool,
    /// The one entry of the timer heap that still counts.
    alarm: Instant,
}

pub struct Server {
    poll: Poll,
    timer: sys::Timer,
    listener: TcpListener,
    clients: HashMap<Token, Client>,
    last_token: Token,
    alarms: BinaryHeap<Reverse<(Instant, Token)>>,
    receiver: sys::Receiver,
    buffer: Vec<u8>,
    options: Options,
    batcher: Batcher,
    engine: Option<Engine<Token>>,
    rng: Xoshiro256PlusPlus,
    log: Option<Sender<Truth>>,
}

impl Server {
    pub fn bind(
        address: SocketAddr,
        options: Options,
        log: Option<Sender<Truth>>,
    ) -> io::Result<(Self, Waker)> {
        sys::reserve_files(1 << 17);
        // The standard listener's queue is too short for thousands of connections at once.
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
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
            alarms: BinaryHeap::new(),
            receiver: sys::Receiver::new(),
            buffer: vec![0; 256 << 10],
            rng: Xoshiro256PlusPlus::seed_from_u64(options.seed),
            engine: options.stepping.map(Engine::new),
            options,
            batcher: Batcher::default(),
            log,
        };
        Ok((server, waker))
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    pub fn serve(&mut self) -> io::Result<()> {
        let mut events = Events::with_capacity(256);
        loop {
            let deadline = self.alarms.peek().map_or(Instant::NEVER, |alarm| alarm.0.0);
            let deadline = self.engine.iter().map(Engine::step_end).fold(deadline, Instant::min);
            let timeout = self.timer.wake_by(deadline, sys::now())?;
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
            self.end_step(now);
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

    fn end_step(&mut self, now: Instant) {
        let Some((truth, tokens)) = self.engine.as_mut().and_then(|it| it.end_step(now)) else {
            return;
        };
        if let Some(log) = &self.options.step_log {
            let _ = log.send(StepTruth { unix_ns: sys::wall_time(), ..truth });
        }
        for (token, ready) in tokens {
            self.with_client(token, |server, client| {
                client.reply.iter_mut().for_each(|reply| reply.handle_token(ready));
                server.advance(token, client)
            });
        }
    }

    fn accept(&mut self) -> io::Result<()> {
        while let Ok((mut socket, _)) = self.listener.accept() {
            let token = Token(self.last_token.0 + 1);
            self.last_token = token;
            // This fails only for a client that has left already.
            let _ = socket.set_nodelay(!self.options.has_nagle);
            self.poll.registry().register(
                &mut socket,
                token,
                Interest::READABLE | Interest::WRITABLE,
            )?;
            let (input, output, received_at) = Default::default();
            let (next, alarm) = (Next::Done, Instant::NEVER);
            self.clients.insert(
                token,
                Client {
                    socket,
                    input,
                    received_at,
                    output,
                    reply: None,
                    next,
                    closes: false,
                    has_asked: false,
                    is_pausing: false,
                    alarm,
                },
            );
        }
        Ok(())
    }

    /// Runs `step`, and closes the connection if that fails.
    fn with_client(
        &mut self,
        token: Token,
        step: impl FnOnce(&mut Self, &mut Client) -> io::Result<()>,
    ) {
        let Some(mut client) = self.clients.remove(&token) else { return };
        match step(self, &mut client) {
            Ok(()) => drop(self.clients.insert(token, client)),
            // A client may leave as soon as it has seen a fault, before the last bytes.
            Err(_) => {
                self.log_if_ended(&mut client);
                self.engine.iter_mut().for_each(|engine| engine.abort(token));
            }
        }
    }

    fn log_if_ended(&self, client: &mut Client) {
        let ended = client.reply.take_if(|_| client.next != Next::More);
        if let Some((reply, log)) = ended.zip(self.log.as_ref()) {
            let _ = log.send(reply.into_truth());
        }
    }

    fn handle_io(&mut self, token: Token, client: &mut Client) -> io::Result<()> {
        loop {
            match self.receiver.receive(&client.socket, &mut self.buffer, false) {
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
        client.next = reply.write_next(&self.options, &mut client.output);
        if self.log.is_some() {
            reply.handle_send(sys::wall_time());
        }
        self.advance(token, client)
    }

    /// Writes what is waiting, then does whatever comes next on this connection.
    fn advance(&mut self, token: Token, client: &mut Client) -> io::Result<()> {
        while !client.is_pausing && self.flush(token, client)? {
            self.log_if_ended(client);
            let alarm = match (client.next, &client.reply) {
                (Next::Close, _) => return hang_up(),
                (Next::Reset, _) => {
                    SockRef::from(&client.socket).set_linger(Some(Duration::ZERO))?;
                    return hang_up();
                }
                (Next::More, Some(reply)) => reply.due(&self.options),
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
                        .filter(|_| client.has_asked)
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

    /// Says whether all the output has left.
    fn flush(&mut self, token: Token, client: &mut Client) -> io::Result<bool> {
        while !client.output.is_empty() {
            let (mut chaos, len) =
                (client.reply.as_mut().and_then(Reply::chaos), client.output.len());
            let piece = chaos.as_mut().map_or(len, |chaos| chaos.piece(len));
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

    /// Says whether a whole request was there to answer.
    fn begin_reply(&mut self, token: Token, client: &mut Client) -> bool {
        let Some(request) = request::parse(&client.input) else { return false };
        client.input = client.input.split_off(request.len);
        client.has_asked = true;
        (client.closes, client.alarm) =
            (request.closes || self.options.closes_after_reply, Instant::NEVER);
        let out = &mut client.output;
        match request.asked {
            Asked::Models => write_json(out, 200, &reply::models_json()),
            Asked::Metrics if self.engine.is_some() => {
                write_json(out, 404, &reply::error_json("a mock with steps has no metrics"))
            }
            Asked::Metrics => {
                write_whole(out, 200, "text/plain", &self.batcher.metrics(sys::now()))
            }
            Asked::Nothing => write_json(out, 200, "{}"),
            Asked::Refused(status, why) => write_json(out, status, &reply::error_json(&why)),
            Asked::Generation(asked) => match self.draw_fault() {
                Some(Fault::Status(status)) => {
                    let failure = Some(Failure::status(status, String::new()).class);
                    let truth = Truth {
                        request_id: asked.id,
                        failure,
                        arrived_unix_ns: client.received_at,
                        ..Truth::default()
                    };
                    if let Some(log) = &self.log {
                        let _ = log.send(truth);
                    }
                    write_json(out, status, &reply::error_json("the mock refused on purpose"));
                }
                fault => {
                    let waited = sys::wall_time().0 - client.received_at.0;
                    let booking =
                        self.batcher.book(&asked, Instant(sys::now().0 - waited), &self.options);
                    if let Some(engine) = &mut self.engine {
                        // A fault may have ended the reply before.
                        engine.abort(token);
                        let prompt = asked.input - booking.cached.unwrap_or_default();
                        engine.submit(token, prompt, asked.output, sys::now());
                    }
                    let arrived = (booking, client.received_at);
                    let chaos = self.options.is_chaotic.then(|| Chaos::new(self.rng.random()));
                    (client.reply, client.next) = (
                        Some(Reply::begin(asked, fault, arrived, chaos, &self.options, out)),
                        Next::More,
                    );
                }
            },
        }
        true
    }

    fn draw_fault(&mut self) -> Option<Fault> {
        let mut roll: f64 = self.rng.random();
        self.options.faults.iter().find_map(|&(fault, share)| {
            roll -= share;
            (roll < 0.0).then_some(fault)
        })
    }
}

fn hang_up() -> io::Result<()> {
    Err(io::ErrorKind::ConnectionAborted.into())
}
