//! The system calls of the simulated machine.

use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::rc::Rc;

use mio::Token;

use super::{ACK_BYTES, Link, Occurrence, World};
use crate::engine::tests::bench::address;
use crate::engine::tests::script::Accept;
use crate::record::{Instant, Nanos, WallTime};
use crate::sys::{Host, Readiness, Received, Segment, TcpState};

/// A loop that polls more often than this is taken never to end.
const MAX_POLLS: u32 = 1_000_000;

/// The engine's view of a [`World`].
#[derive(Clone)]
pub struct Virtual(pub Rc<RefCell<World>>);

pub struct Socket {
    world: Rc<RefCell<World>>,
    id: usize,
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.world.borrow_mut().links[self.id].is_open = false;
    }
}

impl io::Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut world = self.world.borrow_mut();
        let link = &mut world.system_call().links[self.id];
        if link.is_broken {
            return Err(link.error.take().unwrap_or(ErrorKind::BrokenPipe).into());
        }
        assert!(link.is_connected, "a socket was written before it connected");
        let len = bytes.len().min(link.peer.window - link.in_window);
        link.was_full |= len < bytes.len();
        if len == 0 {
            return Err(ErrorKind::WouldBlock.into());
        }
        link.in_window += len;
        link.awaits_answer = true;
        let pause = link.peer.read_pause;
        world.links[self.id].sent_at = world.now;
        let at = world.now + world.latency + pause;
        world.plan(at, Occurrence::Read(self.id, bytes[..len].to_vec()));
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Host for Virtual {
    type Socket = Socket;

    fn now(&self) -> Instant {
        self.0.borrow_mut().read_clock(|world| world.now)
    }

    fn wall_time(&self) -> WallTime {
        self.0.borrow_mut().read_clock(World::wall_time)
    }

    fn connect(&mut self, to: SocketAddr, token: Token, wants_stamps: bool) -> io::Result<Socket> {
        let mut world = self.0.borrow_mut();
        let id = world.system_call().links.len();
        let peer = (world.peers)(id, to);
        let (accept, now) = (peer.accept, world.now);
        let is_open = !matches!(accept, Accept::NoFile);
        // Ports are used again as soon as they can be, and every stream wraps early.
        let is_free =
            |port: &u16| !world.links.iter().any(|link| link.is_open && link.port == *port);
        let (port, sequence) = ((1..).find(is_free).unwrap(), u32::MAX - 70 * id as u32);
        world.links.push(Link {
            peer,
            token: token.0,
            is_open,
            wants_stamps,
            port,
            sequence,
            ..Link::default()
        });
        match accept {
            Accept::After(0) | Accept::Refuse => world.answer(id),
            Accept::After(millis) => {
                world.plan(now + Nanos::from_millis(millis), Occurrence::Answered(id))
            }
            Accept::Never => {}
            Accept::NoFile => return Err(nix::errno::Errno::EMFILE.into()),
        }
        world.most_open = world.most_open.max(world.links.iter().filter(|l| l.is_open).count());
        Ok(Socket { world: Rc::clone(&self.0), id })
    }

    fn is_connected(&self, socket: &Socket) -> io::Result<bool> {
        let link = &self.0.borrow().links[socket.id];
        Ok(link.is_connected && !link.is_broken)
    }

    fn take_error(&self, socket: &Socket) -> io::Result<Option<io::Error>> {
        Ok(self.0.borrow_mut().links[socket.id].error.take().map(io::Error::from))
    }

    fn receive(&mut self, socket: &Socket, buffer: &mut [u8], peeks: bool) -> io::Result<Received> {
        let mut world = self.0.borrow_mut();
        let World { links, seen, peeks: peek_count, reads, .. } = world.system_call();
        *reads += 1;
        let link = &mut links[socket.id];
        let len = buffer.len().min(link.unread.len());
        if len == 0 && !link.got_close {
            match link.error.take() {
                Some(error) => return Err(error.into()),
                None if link.is_broken => {}
                None => return Err(ErrorKind::WouldBlock.into()),
            }
        }
        buffer[..len].copy_from_slice(&link.unread.make_contiguous()[..len]);
        if let Some((nth, _)) = link.marker.take_if(|(_, end)| *end <= len) {
            seen[nth].is_read_to_end = true;
        }
        if peeks {
            *peek_count += 1;
        } else {
            link.unread.drain(..len);
            link.marker.iter_mut().for_each(|(_, end)| *end -= len);
        }
        let received = Received { len, stamp: link.stamp };
        let is_keeping = !link.kept.is_empty();
        if !peeks && (!link.delays_acks || link.unacknowledged_at.len() > 1) {
            world.acknowledge(socket.id);
        }
        if !peeks && is_keeping {
            let at = world.now + world.latency + world.latency;
            world.plan(at, Occurrence::Released(socket.id));
        }
        Ok(received)
    }

    fn local_address(&self, socket: &Socket) -> io::Result<SocketAddr> {
        Ok(address(self.0.borrow().links[socket.id].port))
    }

    fn tcp_state(&self, socket: &Socket) -> Option<TcpState> {
        let world = self.0.borrow();
        let link = &world.links[socket.id];
        Some(TcpState {
            round_trip: Some(world.latency + world.latency),
            resent: link.peer.lost_openings,
            receive_window: link.peer.receive_window,
            out_of_order: link.out_of_order,
            received: link.received,
            sent: link.acknowledgements,
            acknowledged_after: ACK_BYTES as u32,
            has_unsent: link.in_window > 0 && link.peer.read_pause > Nanos::ZERO,
            since_sending: (world.now - link.sent_at, world.now - link.sent_at),
        })
    }

    fn acknowledge(&self, socket: &Socket) {
        let mut world = self.0.borrow_mut();
        world.links[socket.id].delays_acks = false;
        world.acknowledge(socket.id);
    }

    fn delay_acknowledgements(&self, socket: &Socket) {
        self.0.borrow_mut().links[socket.id].delays_acks = true;
    }

    fn set_low_water(&self, socket: &Socket, bytes: usize) {
        let mut world = self.0.borrow_mut();
        world.system_call().links[socket.id].low_water = bytes;
        if world.links[socket.id].is_readable() {
            world.announce(socket.id);
        }
    }

    fn has_packet_ring(&self) -> bool {
        self.0.borrow().ring.exists()
    }

    fn next_segment(&mut self) -> Option<Segment> {
        self.0.borrow_mut().ring.take()
    }

    fn reset_on_close(&self, socket: &Socket) {
        self.0.borrow_mut().links[socket.id].resets_on_close = true;
    }

    fn sleep(&mut self, span: Nanos) {
        let mut world = self.0.borrow_mut();
        let end = world.now + span;
        world.pass_until(end);
    }

    fn wait(
        &mut self,
        events: &mut Vec<Readiness>,
        deadline: Instant,
        now: Instant,
    ) -> io::Result<Option<Instant>> {
        let mut world = self.0.borrow_mut();
        world.polls += 1;
        assert!(world.polls < MAX_POLLS, "the loop does not end");
        world.feed.take_if(|feed| !feed());
        if std::mem::take(&mut world.system_call().poll_fails) {
            return Err(io::Error::other("the poll failed"));
        }
        events.clear();
        let deadline = if deadline > now { deadline.max(now + world.timer_slack) } else { now };
        loop {
            world.take_events(events);
            if world.now >= deadline {
                return Ok(Some(deadline));
            } else if !events.is_empty() {
                return Ok(Some(now));
            }
            let next = world.timeline.keys().next().map_or(deadline, |(at, _)| deadline.min(*at));
            world.pass_until(next);
        }
    }
}
