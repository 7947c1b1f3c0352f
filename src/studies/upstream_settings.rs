//! Where tokenwire listens when it stands behind a gateway, as in `conform` and `overhead`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use clap::Args;
use serde::Serialize;

use crate::record::values::{self, Parsed};

/// The address that the gateway forwards to.
#[derive(Clone, Default, Args, Serialize)]
#[command(next_help_heading = "Gateway")]
pub struct UpstreamSettings {
    /// The port that the gateway forwards to, on which tokenwire listens
    #[arg(long, value_name = "PORT", value_parser = port)]
    pub upstream_port: Option<u16>,
    /// The address to listen on, such as 0.0.0.0 for a gateway in a container [default: 127.0.0.1]
    #[arg(long, value_name = "IP")]
    pub upstream_host: Option<IpAddr>,
}

impl UpstreamSettings {
    /// Without a port, the system picks a free one.
    pub fn address(&self) -> SocketAddr {
        let host = self.upstream_host.unwrap_or(Ipv4Addr::LOCALHOST.into());
        SocketAddr::new(host, self.upstream_port.unwrap_or_default())
    }
}

/// Returns the URL at which this machine reaches its own listener, which may listen on all addresses.
pub fn local_url(mut listener: SocketAddr) -> String {
    if listener.ip().is_unspecified() {
        listener.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    format!("http://{listener}")
}

fn port(text: &str) -> Parsed<u16> {
    values::at_least_one(text).map_err(|_| "give a port from 1 to 65535".to_owned())
}
