//! What TCP knows of a connection, from `TCP_INFO`.

#![allow(unsafe_code, reason = "neither nix nor socket2 wraps TCP_INFO")]

use std::mem::offset_of;
use std::os::fd::AsRawFd;
use std::sync::LazyLock;
use std::time::Duration;

use mio::net::TcpStream;
use nix::libc::{self, socklen_t, tcp_info};
use nix::time::ClockId;

use crate::record::Nanos;
use crate::sys::TcpState;

/// The length of a kernel tick, which is the resolution of TCP's time of the last send.
static TICK: LazyLock<Nanos> = LazyLock::new(|| {
    let tick = ClockId::CLOCK_MONOTONIC_COARSE.res().map(Duration::from);
    tick.map_or(Nanos::from_millis(10), Nanos::from)
});

/// Reads a connection's statistics. Returns `None` if the kernel reports fewer fields than Linux 5.4 does.
pub fn tcp_state(socket: &TcpStream) -> Option<TcpState> {
    let mut bytes = [0_u8; size_of::<tcp_info>()];
    let (pointer, mut len) = (bytes.as_mut_ptr().cast(), bytes.len() as socklen_t);
    // SAFETY: the kernel writes at most `len` bytes, which is the length of `bytes`.
    let failed = unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_INFO, pointer, &mut len)
    };
    let filled = bytes.get(..len as usize).filter(|_| failed == 0)?;
    let word = |at: usize| Some(u32::from_ne_bytes(*filled.get(at..)?.first_chunk()?));
    let silence = Nanos::from_millis(word(offset_of!(tcp_info, tcpi_last_data_sent))?.into());
    Some(TcpState {
        round_trip: word(offset_of!(tcp_info, tcpi_min_rtt))
            .filter(|micros| (1..u32::MAX).contains(micros))
            .map(|micros| Nanos::from_micros(micros.into())),
        resent: word(offset_of!(tcp_info, tcpi_total_retrans))?,
        out_of_order: word(offset_of!(tcp_info, tcpi_rcv_ooopack))?,
        received: word(offset_of!(tcp_info, tcpi_data_segs_in))?,
        sent: word(offset_of!(tcp_info, tcpi_segs_out))?,
        acknowledged_after: word(offset_of!(tcp_info, tcpi_rcv_mss))?,
        receive_window: word(offset_of!(tcp_info, tcpi_rcv_ssthresh))? as usize,
        has_unsent: word(offset_of!(tcp_info, tcpi_notsent_bytes))? > 0,
        since_sending: (silence - *TICK, silence + *TICK),
    })
}
