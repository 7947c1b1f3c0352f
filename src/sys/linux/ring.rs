//! A packet socket's receive ring, which shows the headers of one server's segments as they arrive.
//!
//! The kernel fills a frame before TCP gets the segment, and hands over each frame separately. So any bytes
//! that can be read from a socket already have their frame. While the ring is full, segments get no frame.

#![allow(unsafe_code, reason = "no crate wraps a packet ring of single frames with a filter")]

use std::io;
use std::mem::offset_of;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use mio::net::TcpStream;
use nix::errno::Errno;
use nix::libc::{self, c_int, socklen_t, tpacket2_hdr};
use socket2::{Domain, Socket, Type};

use super::filter;
use super::local_ports::LocalPorts;
use super::socket_option::set_option;
use super::stacked_devices::{Device, Sighting, StackedDevices};
use crate::record::{Nanos, Shard, WallTime};
use crate::sys::Segment;

/// A frame holds 80 bytes of the kernel's own, and the packet's headers up to TCP's flags.
const FRAME_BYTES: usize = 144;
/// A block must be a whole number of pages, which this size is on any machine.
const BLOCK_BYTES: usize = 64 << 10;
const FRAMES_PER_BLOCK: usize = BLOCK_BYTES / FRAME_BYTES;
/// A stream of 100 tokens a second fills its share in 1.3 s.
const FRAMES_PER_STREAM: usize = 128;
/// A ring takes from 4 to 32 MiB.
const MIN_BLOCKS: usize = 64;
const MAX_BLOCKS: usize = 512;
/// With many rings, the minimum size of each shrinks, so that the minimums add up to these 16 MiB.
const SHARED_BLOCKS: usize = 256;
const LOOPBACK_TIMEOUT: Duration = Duration::from_millis(100);

pub struct Ring {
    socket: Socket,
    memory: NonNull<u8>,
    blocks: usize,
    /// The index of the next frame to read.
    next: usize,
    server: Option<SocketAddr>,
    /// The local ports of this loop, if it shares the server with others.
    ports: Option<LocalPorts>,
    devices: StackedDevices,
}

// SAFETY: the mapping belongs to the ring alone, and to no thread in particular.
unsafe impl Send for Ring {}

impl Ring {
    /// Opens a ring for one `part` of the loops that share a server with this many `streams`. It can hold
    /// their segments while the loop stalls. `rings` is how many rings the run opens. Nothing is captured
    /// until [`Self::connect`] is called.
    pub fn open(streams: usize, rings: usize, part: Shard) -> io::Result<Self> {
        let ports = LocalPorts::of_part(part);
        let streams = if ports.is_some() { part.share_of(streams) } else { streams };
        // Without a protocol the socket receives nothing, so no packet comes ahead of the filter.
        let socket = Socket::new(Domain::PACKET, Type::DGRAM, None)?;
        socket.attach_filter(&filter::NOTHING)?;
        // This only saves a copy of each packet sent; before Linux 4.20 the filter drops those.
        let _ = set_option(&socket, libc::SOL_PACKET, libc::PACKET_IGNORE_OUTGOING, &(1 as c_int));
        set_option(
            &socket,
            libc::SOL_PACKET,
            libc::PACKET_VERSION,
            &(libc::tpacket_versions::TPACKET_V2 as c_int),
        )?;
        let least = (SHARED_BLOCKS / rings.max(1)).clamp(1, MIN_BLOCKS);
        let frames = streams.saturating_mul(FRAMES_PER_STREAM);
        let blocks = frames.div_ceil(FRAMES_PER_BLOCK).clamp(least, MAX_BLOCKS);
        let shape = libc::tpacket_req {
            tp_block_size: BLOCK_BYTES as u32,
            tp_block_nr: blocks as u32,
            tp_frame_size: FRAME_BYTES as u32,
            tp_frame_nr: (blocks * FRAMES_PER_BLOCK) as u32,
        };
        set_option(&socket, libc::SOL_PACKET, libc::PACKET_RX_RING, &shape)?;
        let (len, access) = (blocks * BLOCK_BYTES, libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: the kernel chooses the address, so no other mapping is replaced.
        let memory = unsafe {
            libc::mmap(ptr::null_mut(), len, access, libc::MAP_SHARED, socket.as_raw_fd(), 0)
        };
        let memory = NonNull::new(memory.cast()).filter(|_| memory != libc::MAP_FAILED);
        let memory = memory.ok_or_else(io::Error::last_os_error)?;
        let devices = StackedDevices::default();
        let mut ring = Self { socket, memory, blocks, next: 0, server: None, ports, devices };
        ring.bind()?;
        if ring.ignores_its_filter() {
            let cause = "this system ignores socket filters, so the ring would get all traffic";
            return Err(io::Error::new(io::ErrorKind::Unsupported, cause));
        }
        Ok(ring)
    }

    /// Some sandboxes, such as gVisor, accept a filter and do not apply it. A datagram to ourselves
    /// then shows in a ring whose filter passes nothing.
    fn ignores_its_filter(&mut self) -> bool {
        let echo = |socket: UdpSocket| {
            socket.set_read_timeout(Some(LOOPBACK_TIMEOUT))?;
            socket.send_to(b".", socket.local_addr()?)?;
            socket.recv(&mut [0])
        };
        // Without a loopback device, only other traffic can show it.
        let _ = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).and_then(echo);
        self.take_frame().is_some()
    }

    /// Begins to connect to `server`, on a socket whose segments the ring captures.
    pub fn connect(&mut self, server: SocketAddr) -> io::Result<TcpStream> {
        self.watch(server);
        self.ports.map_or_else(|| TcpStream::connect(server), |ports| ports.connect(server))
    }

    /// Captures the segments from `server`, and no others, from now on.
    fn watch(&mut self, server: SocketAddr) {
        if self.server.replace(server) != Some(server) {
            self.attach_filter();
        }
    }

    /// Updates the filter. If the kernel refuses, the earlier filter stays. Bytes that the ring then misses
    /// get socket stamps and are counted, so no connection has to fail.
    fn attach_filter(&self) {
        let Some(server) = self.server else { return };
        if let Err(error) =
            self.socket.attach_filter(&filter::from(server, self.ports, self.devices.lower()))
        {
            log::debug!("the packet ring keeps its earlier filter: {error}");
        }
    }

    #[inline]
    pub fn next_segment(&mut self) -> Option<Segment> {
        loop {
            let Some((device, segment)) = segment_in(&self.take_frame()?) else { continue };
            match self.devices.handle_segment(device, segment) {
                Sighting::First => return Some(segment),
                Sighting::Repeat => {}
                Sighting::RepeatOfNewDevice => self.attach_filter(),
            }
        }
    }

    /// Copies the next frame if the kernel has filled it, and gives the frame back to the kernel.
    #[inline]
    fn take_frame(&mut self) -> Option<[u8; FRAME_BYTES]> {
        let (block, nth) = (self.next / FRAMES_PER_BLOCK, self.next % FRAMES_PER_BLOCK);
        // SAFETY: `next` is below the number of frames, so the frame lies in the mapping. It is
        // aligned to 16 bytes, and opens with the status word that both sides access atomically.
        let (frame, status) = unsafe {
            let frame = self.memory.add(block * BLOCK_BYTES + nth * FRAME_BYTES);
            (frame, AtomicU32::from_ptr(frame.cast().as_ptr()))
        };
        if status.load(Acquire) & libc::TP_STATUS_USER == 0 {
            return None;
        }
        // SAFETY: the kernel leaves a frame alone until its status gives it back.
        let copy = unsafe { frame.cast::<[u8; FRAME_BYTES]>().read() };
        status.store(libc::TP_STATUS_KERNEL, Release);
        self.next = (self.next + 1) % (self.blocks * FRAMES_PER_BLOCK);
        Some(copy)
    }

    /// Binds to every device and every protocol, because only such a socket gets a packet before IP does.
    fn bind(&self) -> io::Result<()> {
        let address = libc::sockaddr_ll {
            sll_family: libc::AF_PACKET as u16,
            sll_protocol: (libc::ETH_P_ALL as u16).to_be(),
            sll_ifindex: 0,
            sll_hatype: 0,
            sll_pkttype: 0,
            sll_halen: 0,
            sll_addr: [0; 8],
        };
        let (fd, len) = (self.socket.as_raw_fd(), size_of_val(&address) as socklen_t);
        // SAFETY: the pointer and the length are those of `address`.
        Errno::result(unsafe { libc::bind(fd, ptr::from_ref(&address).cast(), len) })?;
        Ok(())
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `open` made, and no reference into it outlives a call.
        unsafe { libc::munmap(self.memory.as_ptr().cast(), self.blocks * BLOCK_BYTES) };
    }
}

/// Parses a frame into its segment, and the device on which that was seen.
#[inline]
fn segment_in(frame: &[u8]) -> Option<(Device, Segment)> {
    let word = |at: usize| Some(u32::from_ne_bytes(*frame.get(at..)?.first_chunk()?));
    let headers_at = frame.get(offset_of!(tpacket2_hdr, tp_net)..)?.first_chunk()?;
    let headers = frame.get(usize::from(u16::from_ne_bytes(*headers_at))..)?;
    let headers = headers.get(..word(offset_of!(tpacket2_hdr, tp_snaplen))? as usize)?;
    let seconds = Nanos::from_secs(word(offset_of!(tpacket2_hdr, tp_sec))?.into());
    let at = WallTime(seconds + Nanos(word(offset_of!(tpacket2_hdr, tp_nsec))?.into()));
    let segment = Segment::parse(headers, word(offset_of!(tpacket2_hdr, tp_len))?, at)?;
    // The link's address follows the frame's own header.
    let link_at = size_of::<tpacket2_hdr>().next_multiple_of(libc::TPACKET_ALIGNMENT);
    Some((Device(word(link_at + offset_of!(libc::sockaddr_ll, sll_ifindex))?), segment))
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{TcpListener, TcpStream};

    use super::*;

    const ALONE: Shard = Shard { rank: 0, ranks: 1 };

    /// Connects to `server`, has it send `bytes`, and reads them. Returns the client's address.
    fn exchange(server: &TcpListener, bytes: &[u8]) -> SocketAddr {
        let mut client = TcpStream::connect(server.local_addr().unwrap()).unwrap();
        client.write_all(b"a question").unwrap();
        let mut accepted = server.accept().unwrap().0;
        for socket in [&client, &accepted] {
            socket.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        }
        accepted.read_exact(&mut [0; 10]).unwrap();
        accepted.write_all(bytes).unwrap();
        client.read_exact(&mut vec![0; bytes.len()]).unwrap();
        client.local_addr().unwrap()
    }

    #[test]
    #[ignore = "needs CAP_NET_RAW"]
    fn with_packets_a_filter_that_is_not_applied_is_noticed() {
        let mut ring = Ring::open(1, 1, ALONE).unwrap();
        assert!(!ring.ignores_its_filter());
        ring.socket.detach_filter().unwrap();
        assert!(ring.ignores_its_filter());
    }

    #[test]
    #[ignore = "needs CAP_NET_RAW"]
    fn with_packets_the_kernel_passes_nothing_from_a_lower_device() {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut ring = Ring::open(1, 1, ALONE).unwrap();
        ring.watch(server.local_addr().unwrap());
        exchange(&server, b"#");
        let (loopback, segment) = segment_in(&ring.take_frame().unwrap()).unwrap();
        assert_eq!(loopback, Device(1));
        ring.devices.handle_segment(loopback, segment);
        ring.devices.handle_segment(Device(2), segment);
        ring.attach_filter();
        while ring.take_frame().is_some() {}
        exchange(&server, b"#");
        assert_eq!(ring.next_segment(), None);
    }

    #[test]
    #[ignore = "needs CAP_NET_RAW"]
    fn with_packets_the_kernel_passes_only_the_headers_of_what_one_server_sends() {
        assert_only_one_servers_headers_pass("127.0.0.1");
    }

    #[test]
    #[ignore = "needs CAP_NET_RAW and IPv6 on loopback"]
    fn with_packets_the_kernel_passes_only_the_headers_of_what_one_ipv6_server_sends() {
        assert_only_one_servers_headers_pass("::1");
    }

    #[test]
    #[ignore = "needs CAP_NET_RAW"]
    fn with_packets_loops_that_share_a_server_each_see_only_their_own_segments() {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut rings = [0, 1].map(|rank| Ring::open(2, 2, Shard { rank, ranks: 2 }).unwrap());
        let clients =
            rings.each_mut().map(|ring| ring.connect(server.local_addr().unwrap()).unwrap());
        let later = rings[0].connect(server.local_addr().unwrap()).unwrap();
        let _accepted = Vec::from_iter(server.incoming().take(3));
        let seen = Vec::from_iter(std::iter::from_fn(|| Some(rings[1].next_segment()?.to)));
        // A kernel before 6.3 cannot divide the ports.
        let expected =
            if rings[1].ports.is_some() { vec![&clients[1]] } else { vec![&clients[1], &later] };
        assert_eq!(seen, Vec::from_iter(expected.iter().map(|it| it.local_addr().unwrap())));
    }

    fn assert_only_one_servers_headers_pass(host: &str) {
        let server = TcpListener::bind((host, 0)).unwrap();
        let port = server.local_addr().unwrap().port();
        let others = [(host, 0), ("127.0.0.2", port)].map(|at| TcpListener::bind(at).unwrap());
        let mut ring = Ring::open(1, 1, ALONE).unwrap();
        exchange(&server, b"before it is watched");
        ring.watch(server.local_addr().unwrap());
        others.iter().for_each(|other| _ = exchange(other, b"another server's"));
        let client = exchange(&server, &[b'#'; 500]);

        let frames = Vec::from_iter(std::iter::from_fn(|| ring.take_frame()));
        assert!(!frames.concat().windows(4).any(|bytes| bytes == b"####"));
        let segments = Vec::from_iter(frames.iter().map(|frame| segment_in(frame).unwrap().1));
        let [opening, data, ..] = segments[..] else { panic!("{segments:?}") };
        assert!(opening.opens && segments.iter().all(|segment| segment.to == client));
        assert_eq!((data.sequence.wrapping_sub(opening.sequence), data.len), (1, 500));
    }
}
