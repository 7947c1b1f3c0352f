//! The settings of the client itself: its connections and its event loops.

use clap::Args;
use serde::Serialize;
use strum::{EnumString, VariantNames};

use crate::record::Nanos;
use crate::record::values::{self, List, Tag, write};

/// How connections are used, and when a request is given up or sent again.
#[derive(Clone, Default, Args, Serialize)]
#[command(next_help_heading = "Client")]
pub struct ConnectionSettings {
    /// The most sockets to open, if there is no --max-concurrency [default: as many as the schedule
    /// needs]
    #[arg(long, value_name = "N", value_parser = values::size)]
    pub connections: Option<usize>,
    /// Replace a connection after this many requests, to spread them behind a balancer
    #[arg(long, value_name = "N", value_parser = values::at_least_one::<u32>)]
    pub requests_per_connection: Option<u32>,
    /// The time limit for connecting, TLS included
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = values::seconds)]
    #[serde(serialize_with = "write::seconds")]
    pub connect_timeout: Nanos,
    /// The longest silence within a reply [default: 600, but none before the first token]
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds)]
    #[serde(serialize_with = "write::seconds")]
    pub idle_timeout: Option<Nanos>,
    /// The time limit for a whole request
    #[arg(long, value_name = "SECONDS", default_value = "21600", value_parser = values::seconds)]
    #[serde(serialize_with = "write::seconds")]
    pub timeout: Nanos,
    /// Send a request again up to this often if its connection fails, or on status 429 or 503
    #[arg(long, value_name = "N", default_value = "0", value_parser = values::whole::<u16>)]
    pub retries: u16,
    /// Acknowledge packets at once, to see whether the server waits for that (Nagle's algorithm).
    /// Linux only
    #[arg(long)]
    pub quick_ack: bool,
}

/// The event loops, and the clock that stamps what they receive.
#[derive(Clone, Default, Args, Serialize)]
#[command(next_help_heading = "Client")]
pub struct LoopSettings {
    /// Where arrival times come from. auto takes the first of these that works here: packet, which
    /// stays exact when the client stalls and needs CAP_NET_RAW; kernel, the socket's timestamps;
    /// user, the client's own clock
    #[arg(long, value_name = "SOURCE", default_value = "auto")]
    #[arg(value_parser = values::choice::<ClockChoice>())]
    pub clock: ClockChoice,
    /// The number of event loops. They share the connections, the schedule and the concurrency
    /// limit
    #[arg(long, value_name = "N", default_value = "1", value_parser = values::threads)]
    #[arg(group = Tag::PerRank)]
    pub threads: usize,
    /// Keep each loop on one CPU, and other threads off it: 2,3 or 4-7 [default: the last ones]
    #[arg(long, value_name = "CPUS", num_args = 0..=1, default_missing_value = "auto")]
    #[arg(value_parser = values::cpus, groups = [Tag::PerRank, Tag::CommaSeparated])]
    pub pin_cpus: Option<List<usize>>,
    /// Spin instead of sleeping; costs a core for each loop
    #[arg(long, group = Tag::PerRank)]
    pub busy_poll: bool,
}

/// The value of `--clock`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, EnumString, VariantNames, Serialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum ClockChoice {
    #[default]
    Auto,
    Kernel,
    Packet,
    User,
}
