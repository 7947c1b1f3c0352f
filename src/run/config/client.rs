//! The settings of the client itself: its sockets, loops, limits and ranks.

use strum::{Display, EnumString, VariantNames};

use super::table::settings;
use crate::record::values::{self, List};
use crate::record::{ByteCount, Nanos, Shard, WallTime};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum ClockChoice {
    #[default]
    Auto,
    Kernel,
    Packet,
    User,
}

settings! {
    Client in client, "Client" {
        /// The most sockets, without --max-concurrency [default: as many as the schedule needs]
        connections: Option<usize> = "N" values::size;
        /// Replace a connection after this many requests, to spread them behind a balancer
        requests_per_connection: Option<u32> = "N" values::at_least_one;
        /// The limit on connecting, TLS included [default: 30]
        connect_timeout: Option<Nanos> = "SECONDS" values::seconds;
        /// The limit on silence [default: 600, but none before the first token]
        idle_timeout: Option<Nanos> = "SECONDS" values::seconds;
        /// The limit on a whole request [default: 21600]
        timeout: Option<Nanos> = "SECONDS" values::seconds;
        /// Send a request again up to this often if its connection fails, or on status 429 or 503 [default: 0]
        retries: Option<u16> = "N" values::whole;
        /// Acknowledge at once, to see whether the server waits for that (Nagle's algorithm). Linux only
        quick_ack: bool;
    }

    Loops in loops, "Client" {
        /// Where arrival times come from. auto takes the best that works here: packet, which stays exact when the
        /// client stalls and needs CAP_NET_RAW; else the kernel's socket stamps; else the client's clock, user [default: auto]
        clock: Option<ClockChoice> = "SOURCE" values::choice, choices(ClockChoice::VARIANTS);
        /// Event loops, which share the pool, the schedule and the concurrency limit [default: 1]
        threads: Option<usize> = "N" values::threads;
        /// Keep each loop on one CPU, and other threads off it: 2,3 or 4-7 [default: the last ones]
        pin_cpus: Option<List<usize>> = "CPUS" values::cpus, bare("auto");
        /// Spin instead of sleeping; costs a core for each loop
        busy_poll: bool;
    }

    ReplyLimits in limits, "Limits on a reply" {
        /// The status line and headers; sizes may end in K, M or G [default: 256K]
        max_head_bytes: Option<ByteCount> = "SIZE" values::bytes;
        /// One event, or a reply that is one JSON document [default: 32M]
        max_event_bytes: Option<ByteCount> = "SIZE" values::bytes;
        /// The whole reply, as it is sent [default: 256M, or 8G for sglang]
        max_reply_bytes: Option<ByteCount> = "SIZE" values::bytes;
        /// The whole reply, decompressed [default: 256M, or 8G for sglang]
        max_decompressed_bytes: Option<ByteCount> = "SIZE" values::bytes;
        /// The token events of one reply [default: 1000000]
        max_token_events: Option<u64> = "N" values::count;
        /// The nesting of an event's JSON [default: 128]
        max_json_depth: Option<usize> = "N" values::size;
    }

    Machines in machines, "Many machines" {
        /// Send this process's slice of the load, as one rank under MPI, Slurm or an Indexed Job. Ranks
        /// meet in --result-dir and write their records there; `tokenwire report` merges them
        distributed: bool;
        /// The rank, from 0, and the number of ranks, in place of the launcher's
        shard: Option<Shard> = "I/N" values::shard;
        /// Begin the schedule at this time, in Unix seconds or as 2030-01-31T12:00:00Z. Ranks then need no shared folder
        start_at: Option<WallTime> = "TIME" values::wall_time;
        /// How long a rank waits for the others [default: 600]
        rendezvous_timeout: Option<Nanos> = "SECONDS" values::seconds;
    }
}
