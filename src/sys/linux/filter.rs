//! The program by which the kernel picks packets for the [ring](super::Ring), in classic BPF.
//!
//! The filter passes the TCP segments that come to this machine from one address and port, if they open a
//! connection or hold data. It keeps only their headers, up to TCP's flags.

use std::net::{IpAddr, SocketAddr};

use nix::libc::{
    BPF_A, BPF_ABS, BPF_ADD, BPF_ALU, BPF_AND, BPF_B, BPF_H, BPF_IMM, BPF_IND, BPF_JEQ, BPF_JGE,
    BPF_JGT, BPF_JMP, BPF_JSET, BPF_LD, BPF_LDX, BPF_LEN, BPF_MEM, BPF_MISC, BPF_MSH, BPF_RET,
    BPF_RSH, BPF_ST, BPF_TAX, BPF_TXA, BPF_W, BPF_X, ETH_P_IP, ETH_P_IPV6, IPPROTO_TCP,
    PACKET_HOST, SKF_AD_IFINDEX, SKF_AD_OFF, SKF_AD_PKTTYPE, SKF_AD_PROTOCOL,
};
use socket2::SockFilter;

use super::local_ports::LocalPorts;
use super::stacked_devices::Device;
use crate::sys::segment::{IPV6_HEADER_BYTES, SYN, TCP_FLAGS_AT, TCP_LENGTH_AT};

const DROP: SockFilter = op(BPF_RET, 0);
/// A program that drops every packet.
pub const NOTHING: [SockFilter; 1] = [DROP];
/// The bits of an IPv4 header that mark a fragment: the flag for more fragments, and the offset.
const FRAGMENT_BITS: u32 = 0x3fff;

const fn op(code: u32, operand: u32) -> SockFilter {
    SockFilter::new(code as u16, 0, 0, operand)
}

/// Makes a jump over `count` instructions, which is taken if the test holds.
const fn skip(count: u8, test: u32, operand: u32) -> SockFilter {
    SockFilter::new((BPF_JMP | test) as u16, count, 0, operand)
}

/// Makes instructions that drop the packet unless `first` loads `value`.
fn require(first: SockFilter, value: u32) -> [SockFilter; 3] {
    [first, skip(1, BPF_JEQ, value), DROP]
}

/// Builds the filter for segments from `server`, to any port or only to these `ports`. Packets on the
/// `ignored` devices do not pass.
pub fn from(server: SocketAddr, ports: Option<LocalPorts>, ignored: &[Device]) -> Vec<SockFilter> {
    let load = |size: u32, at: u32| op(BPF_LD | size | BPF_ABS, at);
    let metadata = |field: i32| load(BPF_W, (SKF_AD_OFF + field).cast_unsigned());
    let of_tcp = |size: u32, at: usize| op(BPF_LD | size | BPF_IND, at as u32);
    let mut program = Vec::from(require(metadata(SKF_AD_PKTTYPE), PACKET_HOST.into()));
    // Either branch leaves the length of the IP header in X.
    match reply_source(server.ip()) {
        IpAddr::V4(address) => {
            program.extend(require(metadata(SKF_AD_PROTOCOL), ETH_P_IP as u32));
            program.extend(require(load(BPF_W, 12), address.to_bits()));
            program.extend(require(load(BPF_B, 9), IPPROTO_TCP as u32));
            program.push(load(BPF_H, 6));
            program.extend(require(op(BPF_ALU | BPF_AND, FRAGMENT_BITS), 0));
            program.push(op(BPF_LDX | BPF_B | BPF_MSH, 0));
        }
        IpAddr::V6(address) => {
            program.extend(require(metadata(SKF_AD_PROTOCOL), ETH_P_IPV6 as u32));
            for (word, at) in address.octets().as_chunks().0.iter().zip((8..).step_by(4)) {
                program.extend(require(load(BPF_W, at), u32::from_be_bytes(*word)));
            }
            program.extend(require(load(BPF_B, 6), IPPROTO_TCP as u32));
            program.push(op(BPF_LDX | BPF_IMM, IPV6_HEADER_BYTES));
        }
    }
    program.extend(require(of_tcp(BPF_H, 0), server.port().into()));
    if let Some(LocalPorts { first, last }) = ports {
        let drop_if_above = SockFilter::new((BPF_JMP | BPF_JGT) as u16, 0, 1, last.into());
        program.extend([
            of_tcp(BPF_H, 2),
            skip(1, BPF_JGE, first.into()),
            DROP,
            drop_if_above,
            DROP,
        ]);
    }
    for Device(index) in ignored {
        let drop_if_equal = SockFilter::new((BPF_JMP | BPF_JEQ) as u16, 0, 1, *index);
        program.extend([metadata(SKF_AD_IFINDEX), drop_if_equal, DROP]);
    }
    let drop_unless_it_has_data = [
        of_tcp(BPF_B, TCP_LENGTH_AT),
        op(BPF_ALU | BPF_AND, 0xf0),
        op(BPF_ALU | BPF_RSH, 2),
        op(BPF_ALU | BPF_ADD | BPF_X, 0),
        op(BPF_MISC | BPF_TAX, 0),
        op(BPF_LD | BPF_LEN, 0),
        skip(1, BPF_JGT | BPF_X, 0),
        DROP,
    ];
    program.extend([
        op(BPF_MISC | BPF_TXA, 0),
        op(BPF_ALU | BPF_ADD, TCP_FLAGS_AT as u32 + 1),
        op(BPF_ST, 0),
        of_tcp(BPF_B, TCP_FLAGS_AT),
        skip(drop_unless_it_has_data.len() as u8, BPF_JSET, SYN.into()),
    ]);
    program.extend(drop_unless_it_has_data);
    // The value returned is how many bytes to keep.
    program.extend([op(BPF_LD | BPF_MEM, 0), op(BPF_RET | BPF_A, 0)]);
    program
}

/// Returns the source address of the replies to a connection to `address`. For `0.0.0.0`, that is loopback.
fn reply_source(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V4(any) if any.is_unspecified() => std::net::Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(any) if any.is_unspecified() => std::net::Ipv6Addr::LOCALHOST.into(),
        address => address,
    }
}
