//! `tokenwire mock`.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;

use super::terminal::show;
use super::{Error, UsageError};
use crate::formats::OutputError;
use crate::mock::{Fault, MODEL, Mock, Options};
use crate::model::Nanos;
use crate::spec::values;

#[derive(Args)]
pub struct MockFlags {
    /// The port on 127.0.0.1; 0 picks a free one
    #[arg(long, default_value_t = 8000)]
    port: u16,
    /// The time from a request's arrival to its first token
    #[arg(long, value_name = "MS", default_value = "50", value_parser = values::millis)]
    ttft_ms: Nanos,
    /// The time from one token to the next
    #[arg(long, value_name = "MS", default_value = "10", value_parser = values::millis)]
    itl_ms: Nanos,
    /// Serve this many requests at once, and queue the others [default: no limit]
    #[arg(long, value_name = "N", value_parser = values::size)]
    slots: Option<usize>,
    /// What each input token that is not cached adds to the time to the first token
    #[arg(long, value_name = "MS", default_value = "0", value_parser = values::millis)]
    prefill_ms_per_token: Nanos,
    /// Remember prompts in blocks of 16 tokens, and report the cached ones
    #[arg(long)]
    prefix_cache: bool,
    /// Put several tokens in each event, as speculative decoding does
    #[arg(long, value_name = "N", default_value = "1", value_parser = values::count)]
    tokens_per_event: u64,
    /// Hold events back and send several at once, as a buffering proxy does
    #[arg(long, value_name = "N", default_value = "1", value_parser = values::count)]
    events_per_write: u64,
    /// Never report usage
    #[arg(long)]
    no_usage: bool,
    /// Break a share of the replies, all by default: status-CODE, error-event, malformed,
    /// truncate, reset or stall
    #[arg(long, value_name = "KIND[:SHARE]", num_args = 1.., value_parser = fault)]
    fault: Vec<(Fault, f64)>,
    /// Close each connection after its reply, without saying so
    #[arg(long)]
    close_after_reply: bool,
    /// After a reply, close an idle connection at a random time up to this
    #[arg(long, value_name = "MS", value_parser = values::millis)]
    idle_close_ms: Option<Nanos>,
    /// Decides which replies break, and when connections close
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Send legal but awkward streams: any split, every line ending, pings, multi-line data, huge
    /// events. --fault adds broken ones
    #[arg(long, value_name = "SEED", conflicts_with = "seed")]
    chaos: Option<u64>,
    /// Write one JSON line per reply: what it should be read as, and when each token event was sent
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// Also log the name and data of every event
    #[arg(long, requires = "log")]
    log_events: bool,
}

impl MockFlags {
    pub fn run(&self) -> Result<(), Error> {
        let (options, port) = (self.options()?, self.port);
        let log_error = |cause| OutputError::Unwritable {
            path: self.log.clone().unwrap_or_default(),
            cause,
            flags: "--log",
        };
        let log = self.log.as_ref().map(File::create).transpose().map_err(log_error)?;
        let (sender, truths) = crossbeam_channel::unbounded();
        let mock = Mock::start(options, log.as_ref().map(|_| sender), Vec::new());
        let mock = mock.map_err(|cause| Error::Mock { port, cause })?;
        show(format_args!("Serving the model \"{MODEL}\" at http://{}\n", mock.address));
        if let Some(mut log) = log {
            for truth in truths {
                let line = serde_json::to_string(&truth).map_err(io::Error::from);
                line.and_then(|line| log.write_all((line + "\n").as_bytes())).map_err(log_error)?;
            }
        }
        mock.wait().map_err(|cause| Error::Mock { port, cause })
    }

    fn options(&self) -> Result<Options, UsageError> {
        if self.fault.iter().map(|(_, share)| share).sum::<f64>() > 1.0 + 1e-9 {
            return Err(UsageError::FaultShares);
        }
        Ok(Options {
            port: self.port,
            ttft: self.ttft_ms,
            itl: self.itl_ms,
            slots: self.slots,
            prefill_per_token: self.prefill_ms_per_token,
            prefix_cache: self.prefix_cache,
            tokens_per_event: self.tokens_per_event,
            events_per_write: self.events_per_write,
            sends_usage: !self.no_usage,
            faults: self.fault.clone(),
            closes_after_reply: self.close_after_reply,
            idle_close: self.idle_close_ms,
            seed: self.chaos.unwrap_or(self.seed),
            is_chaotic: self.chaos.is_some(),
            logs_events: self.log_events,
        })
    }
}

fn fault(text: &str) -> Result<(Fault, f64), String> {
    let (kind, share) = text.split_once(':').unwrap_or((text, "1"));
    let status = kind.strip_prefix("status-").and_then(|code| code.parse().ok());
    let fault =
        match (kind, status) {
            (_, Some(code @ 400..600)) => Fault::Status(code),
            ("error-event", _) => Fault::ErrorEvent,
            ("malformed", _) => Fault::Malformed,
            ("truncate", _) => Fault::Truncate,
            ("reset", _) => Fault::Reset,
            ("stall", _) => Fault::Stall,
            _ => return Err(
                "give status-400 to status-599, error-event, malformed, truncate, reset or stall"
                    .to_owned(),
            ),
        };
    Ok((fault, values::share(share)?))
}
