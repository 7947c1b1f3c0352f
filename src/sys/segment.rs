//! Parses a packet's IP and TCP headers. Only the segment's position in its stream and its arrival time
//! are kept.

#![cfg_attr(any(not(target_os = "linux"), feature = "portable"), allow(dead_code))]

use std::net::{IpAddr, SocketAddr};

use crate::record::WallTime;

pub const IPV6_HEADER_BYTES: u32 = 40;
/// The offsets of the header length and of the flags within a TCP header.
pub const TCP_LENGTH_AT: usize = 12;
pub const TCP_FLAGS_AT: usize = 13;
pub const SYN: u8 = 0x02;

/// A TCP segment that this machine received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    /// This machine's end of the connection.
    pub to: SocketAddr,
    /// TCP's sequence number.
    pub sequence: u32,
    /// How many bytes of the stream the segment holds.
    pub len: u32,
    /// The segment is the server's SYN-ACK, so the stream begins just after its sequence number.
    pub opens: bool,
    pub at: WallTime,
}

impl Segment {
    /// Parses the first bytes of a packet of `packet_len` bytes. `headers` must begin with the IP header.
    #[inline]
    pub fn parse(headers: &[u8], packet_len: u32, at: WallTime) -> Option<Self> {
        let u16_at = |at: usize| Some(u16::from_be_bytes(*headers.get(at..)?.first_chunk()?));
        let (address, ip_len, stated) = match headers.first()? {
            first @ 0x45..=0x4f => {
                let address = IpAddr::from(*headers.get(16..)?.first_chunk::<4>()?);
                let ip_len = u32::from(first & 0x0f) * 4;
                (address, ip_len, u32::from(u16_at(2)?).saturating_sub(ip_len))
            }
            0x60..=0x6f => {
                let address = IpAddr::from(*headers.get(24..)?.first_chunk::<16>()?);
                (address, IPV6_HEADER_BYTES, u16_at(4)?.into())
            }
            _ => return None,
        };
        // The stated length is preferred, because Ethernet pads short packets. A packet of more than
        // 64 KiB states no length, though.
        let tcp_len = if stated == 0 { packet_len.checked_sub(ip_len)? } else { stated };
        let tcp = headers.get(ip_len as usize..)?;
        Some(Self {
            to: SocketAddr::new(address, u16_at(ip_len as usize + 2)?),
            sequence: u32::from_be_bytes(*tcp.get(4..)?.first_chunk()?),
            len: tcp_len.checked_sub(u32::from(tcp.get(TCP_LENGTH_AT)? >> 4) * 4)?,
            opens: tcp.get(TCP_FLAGS_AT)? & SYN != 0,
            at,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The start of a TCP header for port 513, with 12 bytes of options.
    const TCP: [u8; 14] = [0, 80, 2, 1, 0xff, 0, 0, 7, 0, 0, 0, 0, 0x80, 0x18];

    fn v4(words: u8, stated: u16) -> Vec<u8> {
        let mut ip = vec![0; usize::from(words) * 4];
        ip[0] = 0x40 | words;
        ip[2..4].copy_from_slice(&stated.to_be_bytes());
        ip[16..20].copy_from_slice(&[10, 0, 0, 2]);
        [&ip, &TCP[..]].concat()
    }

    fn v6(stated: u16) -> Vec<u8> {
        let mut ip = [0; 40];
        (ip[0], ip[39]) = (0x60, 1);
        ip[4..6].copy_from_slice(&stated.to_be_bytes());
        [&ip, &TCP[..]].concat()
    }

    #[test]
    fn the_length_is_that_of_the_data_despite_options_padding_and_merged_segments() {
        for (headers, packet_len, to, len) in [
            (v4(5, 152), 152, "10.0.0.2:513", 100),
            (v4(7, 160), 160, "10.0.0.2:513", 100),
            (v4(5, 53), 60, "10.0.0.2:513", 1),
            (v4(5, 0), 100_052, "10.0.0.2:513", 100_000),
            (v6(132), 172, "[::1]:513", 100),
            (v6(0), 100_072, "[::1]:513", 100_000),
        ] {
            let (to, at) = (to.parse().unwrap(), WallTime::default());
            let expected = Segment { to, sequence: 0xff00_0007, len, opens: false, at };
            assert_eq!(Segment::parse(&headers, packet_len, at), Some(expected));
            for cut in 0..headers.len() {
                assert_eq!(Segment::parse(&headers[..cut], packet_len, at), None);
            }
        }
        assert_eq!(Segment::parse(&v4(5, 40), 40, WallTime::default()), None);
    }
}
