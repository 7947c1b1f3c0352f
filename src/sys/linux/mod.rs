//! The implementation for Linux, with `SO_TIMESTAMPNS`, timerfd, the packet ring and `TCP_INFO`.

mod filter;
mod local_ports;
mod ring;
mod socket_option;
mod stacked_devices;
mod tcp_info;

use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use mio::net::TcpStream;
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use nix::libc::{self, c_int};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt, sockopt};
use nix::sys::time::TimeSpec;
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use nix::unistd::Pid;

pub use self::local_ports::local_port_count;
pub use self::ring::Ring;
use self::socket_option::set_option;
pub use self::tcp_info::tcp_state;
use super::Received;
use crate::record::{Instant, Nanos, WallTime};

/// Asks the kernel to stamp what `socket` receives, and returns whether it agreed.
pub fn enable_stamps(socket: &impl AsFd) -> bool {
    setsockopt(socket, sockopt::ReceiveTimestampns, &true).is_ok()
}

/// Sends any acknowledgement that TCP is delaying, and turns delayed acknowledgements off until the next write.
pub fn acknowledge(socket: &TcpStream) {
    let _ = socket2::SockRef::from(socket).set_tcp_quickack(true);
}

/// Makes TCP delay its acknowledgements, until its timer or [`acknowledge`] ends that.
pub fn delay_acknowledgements(socket: &TcpStream) {
    let _ = socket2::SockRef::from(socket).set_tcp_quickack(false);
}

/// Sets how many bytes must wait in the socket to wake a poll.
pub fn set_low_water(socket: &TcpStream, bytes: usize) {
    // If this fails, the socket goes on waking the poll for every byte, which only costs time.
    let _ = set_option(socket, libc::SOL_SOCKET, libc::SO_RCVLOWAT, &(bytes as c_int));
}

/// Room for the control message with a stamp, which takes 32 bytes and must be aligned like its header.
#[repr(align(8))]
struct ControlBuffer([u8; 64]);

/// Reads from the socket, along with the receive stamp. If `peeks` is set, the bytes also stay in the socket.
#[inline]
pub fn receive(socket: &TcpStream, buffer: &mut [u8], peeks: bool) -> io::Result<Received> {
    let (mut buffers, mut control) = ([IoSliceMut::new(buffer)], ControlBuffer([0; 64]));
    let flags = if peeks { MsgFlags::MSG_PEEK } else { MsgFlags::empty() };
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut buffers, Some(&mut control.0), flags)?;
    let stamp = match message.cmsgs().ok().and_then(|mut all| all.next()) {
        Some(ControlMessageOwned::ScmTimestampns(at)) => Some(WallTime(Duration::from(at).into())),
        _ => None,
    };
    Ok(Received { len: message.bytes, stamp })
}

/// Wakes a poll at an absolute deadline. A poll's own timeout is rounded up to a millisecond.
pub struct Timer {
    fd: TimerFd,
    /// The deadline that the timer is set to, or `Instant::NEVER`.
    armed: Instant,
}

impl Timer {
    pub fn new(registry: &Registry, token: Token) -> io::Result<Self> {
        let flags = TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC;
        let fd = TimerFd::new(ClockId::CLOCK_MONOTONIC, flags)?;
        registry.register(&mut SourceFd(&fd.as_fd().as_raw_fd()), token, Interest::READABLE)?;
        Ok(Self { fd, armed: Instant::NEVER })
    }

    /// Makes the next poll end by `deadline`, and returns the timeout to give that poll.
    #[inline]
    pub fn wake_by(&mut self, deadline: Instant, now: Instant) -> io::Result<Option<Duration>> {
        if deadline <= now {
            return Ok(Some(Duration::ZERO));
        }
        // Setting a timerfd also clears its expiry, so it never needs reading.
        if deadline < self.armed || self.armed <= now {
            self.armed = deadline.min(now + Nanos::from_secs(3600));
            let at = Expiration::OneShot(TimeSpec::from_duration(self.armed.0.into()));
            self.fd.set(at, TimerSetTimeFlags::TFD_TIMER_ABSTIME)?;
        }
        Ok(None)
    }

    /// Records that a poll reported the timer, and returns the deadline that expired. That poll looked at
    /// every socket no earlier than the deadline.
    #[inline]
    pub fn handle_expiry(&mut self) -> Option<Instant> {
        Some(std::mem::replace(&mut self.armed, Instant::NEVER)).filter(|at| *at != Instant::NEVER)
    }
}

/// Returns the CPUs that this thread may run on.
pub fn allowed_cpus() -> Vec<usize> {
    let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap_or_default();
    (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)).collect()
}

/// Keeps this thread on `cpus`.
pub fn pin_thread(cpus: &[usize]) -> io::Result<()> {
    let mut set = CpuSet::new();
    cpus.iter().try_for_each(|&cpu| set.set(cpu))?;
    Ok(sched_setaffinity(Pid::from_raw(0), &set)?)
}

/// Whether SIGHUP from a lost terminal would end the process, as it does unless `nohup` started it.
pub fn is_hangup_fatal() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status
        .lines()
        .find_map(|line| u128::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    // SIGHUP is signal 1, and so the lowest bit of the mask.
    ignored.is_some_and(|signals| signals & 1 == 0)
}
