//! The CONNECT request that asks a proxy for a tunnel, and the parsing of its answer. The caller does the I/O.

use bytes::Bytes;

use crate::record::{Failure, FailureKind};
use crate::wire::response::{self, Part};

#[derive(Clone)]
pub struct Tunnel {
    pub request: Bytes,
}

impl Tunnel {
    pub fn new(host_and_port: &str, authorization: Option<&str>) -> Self {
        let mut head = format!("CONNECT {host_and_port} HTTP/1.1\r\nhost: {host_and_port}\r\n");
        head.extend(authorization.map(|value| format!("proxy-authorization: {value}\r\n")));
        Self { request: (head + "\r\n").into() }
    }

    /// Takes bytes of the proxy's answer, and returns whether the tunnel is open. Empty `bytes` mean that
    /// the proxy closed the connection.
    pub fn handle_answer(
        answer: &mut response::Decoder,
        mut bytes: &[u8],
    ) -> Result<bool, Failure> {
        if bytes.is_empty() {
            return Err(Self::failure("closed the connection"));
        }
        match answer.decode(&mut bytes) {
            Ok(None) => Ok(false),
            Ok(Some(Part::Head(head))) if (200..300).contains(&head.status) => Ok(true),
            Ok(Some(Part::Head(head))) => {
                Err(Self::failure(format_args!("answered CONNECT with status {}", head.status)))
            }
            _ => Err(Self::failure("does not speak HTTP/1.1")),
        }
    }

    /// Makes a failure whose message begins with "the proxy" and goes on with `what`.
    pub fn failure(what: impl std::fmt::Display) -> Failure {
        Failure::new(
            FailureKind::Connect,
            format!("the proxy {what}; check https_proxy, or add the host to no_proxy"),
        )
    }
}
