//! The flags that limit a reply.

use clap::Args;

use super::values;
use crate::api::Limits;
use crate::model::ByteCount;

#[derive(Args)]
#[command(next_help_heading = "Limits on a reply")]
pub struct LimitFlags {
    /// The status line and headers; sizes may end in K, M or G [default: 256K]
    #[arg(long, value_name = "SIZE", value_parser = values::bytes)]
    max_head_bytes: Option<ByteCount>,
    /// One event, or a reply that is one JSON document [default: 32M]
    #[arg(long, value_name = "SIZE", value_parser = values::bytes)]
    max_event_bytes: Option<ByteCount>,
    /// The whole reply, as it is sent [default: 256M, or 8G for sglang]
    #[arg(long, value_name = "SIZE", value_parser = values::bytes)]
    max_reply_bytes: Option<ByteCount>,
    /// The whole reply, decompressed [default: 256M, or 8G for sglang]
    #[arg(long, value_name = "SIZE", value_parser = values::bytes)]
    max_decompressed_bytes: Option<ByteCount>,
    /// The token events of one reply [default: 1000000]
    #[arg(long, value_name = "N", value_parser = values::count)]
    max_token_events: Option<u64>,
    /// The nesting of an event's JSON [default: 128]
    #[arg(long, value_name = "N", value_parser = values::size)]
    max_json_depth: Option<usize>,
}

impl LimitFlags {
    pub fn limits(&self, usual: Limits) -> Limits {
        Limits {
            head: self.max_head_bytes.unwrap_or(usual.head),
            event: self.max_event_bytes.unwrap_or(usual.event),
            reply: self.max_reply_bytes.unwrap_or(usual.reply),
            decompressed: self.max_decompressed_bytes.unwrap_or(usual.decompressed),
            token_events: self.max_token_events.unwrap_or(usual.token_events),
            json_depth: self.max_json_depth.unwrap_or(usual.json_depth),
        }
    }
}
