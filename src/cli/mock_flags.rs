//! `tokenwire mock`.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;
use crossbeam_channel::{never, select, unbounded};
use serde::Serialize;

use super::error::Error;
use super::terminal::show;
use crate::mock::{Choice, Fault, Feature, MODEL, Mock, Options, Replica, Stepping};
use crate::record::{Nanos, Tokens, values};
use crate::render::files::{OutputError, Paths};

/// The share by which the steps of several replicas vary. Without it, their clocks would stay in step.
const REPLICA_WANDER: f64 = 0.03;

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
    /// The time that each uncached input token adds to the first token, or to a step
    #[arg(long, value_name = "MS", default_value = "0", value_parser = values::millis)]
    prefill_ms_per_token: Nanos,
    #[command(flatten)]
    steps: StepFlags,
    /// Leave Nagle's algorithm on, so that small writes wait for acknowledgements
    #[arg(long)]
    nagle: bool,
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
    /// truncate, early-end, reset or stall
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
    /// Give every reply these features of --chaos, and no others
    #[arg(long, value_name = "FEATURE", num_args = 1.., value_delimiter = ',')]
    #[arg(value_parser = values::choice::<Feature>())]
    chaos_features: Vec<Feature>,
    /// Write one JSON line per reply: what it should be read as, and when each token event was sent
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// Also log the name and data of every event
    #[arg(long, requires = "log")]
    log_events: bool,
}

// The flags of a mock that batches. This is no doc comment, since clap would show it as help.
#[derive(Args)]
struct StepFlags {
    /// Batch as a real engine does: each step gives every stream a token, and takes at least this
    /// long. Several values are replicas, which get requests in turn, or in proportion to their weights
    #[arg(long, value_name = "MS[:WEIGHT]", value_delimiter = ',', conflicts_with_all = ["ttft_ms", "itl_ms"], value_parser = replica)]
    step_ms: Vec<(Nanos, u64)>,
    /// The time that each stream adds to a step
    #[arg(long, value_name = "MS", default_value = "0.05", requires = "step_ms", value_parser = values::millis)]
    stream_ms: Nanos,
    /// The time that each token in the KV cache adds to a step
    #[arg(long, value_name = "MS", default_value = "0", requires = "step_ms", value_parser = values::millis)]
    context_ms_per_token: Nanos,
    /// The size of the KV cache. When it is full, the newest stream is preempted [default: no limit]
    #[arg(long, value_name = "N", requires = "step_ms", value_parser = values::count)]
    kv_tokens: Option<u64>,
    /// Prefill on a worker of its own, one prompt after another, as disaggregated serving does
    #[arg(long, requires = "step_ms")]
    separate_prefill: bool,
    /// The most prompt tokens in a step [default: no limit]
    #[arg(long, value_name = "N", requires = "step_ms", value_parser = values::count)]
    batch_tokens: Option<u64>,
    /// Stop all steps for this long, as a garbage collector does
    #[arg(long, value_name = "MS", default_value = "0", requires = "step_ms", value_parser = values::millis)]
    pause_ms: Nanos,
    /// How often to pause
    #[arg(long, value_name = "MS", default_value = "2000", requires = "pause_ms", value_parser = values::millis)]
    pause_every_ms: Nanos,
    /// The time to write one event. A writer sends its events one after another
    #[arg(long, value_name = "MS", default_value = "0", requires = "step_ms", value_parser = values::millis)]
    write_ms: Nanos,
    /// The number of writers among which each replica deals out its streams
    #[arg(long, value_name = "N", default_value = "1", requires = "write_ms", value_parser = values::size)]
    writers: usize,
    /// Let a writer that is behind send a stream's waiting tokens in one event, as vLLM does
    #[arg(long, requires = "write_ms", conflicts_with_all = ["tokens_per_event", "events_per_write"])]
    merge_tokens: bool,
    /// Send a stream's first token at once, and then this many tokens in each event
    #[arg(long, value_name = "N", default_value = "1", requires = "step_ms", conflicts_with_all = ["tokens_per_event", "events_per_write"], value_parser = values::count)]
    stream_interval: u64,
    /// Serve /metrics, with vLLM's names. A mock without steps always does
    #[arg(long, requires = "step_ms")]
    metrics: bool,
    /// Write one JSON line for each step
    #[arg(long, value_name = "FILE", requires = "step_ms")]
    step_log: Option<PathBuf>,
}

/// A file of JSON lines, if its flag was given.
struct Log(Option<(File, PathBuf)>, &'static str);

impl Log {
    fn create(path: Option<&PathBuf>, flags: &'static str) -> Result<Self, OutputError> {
        let create = |path: &PathBuf| match File::create(path) {
            Ok(file) => Ok((file, path.clone())),
            Err(cause) => Err(OutputError::Unwritable { path: path.clone(), cause, flags }),
        };
        Ok(Self(path.map(create).transpose()?, flags))
    }

    fn add(&mut self, row: &impl Serialize) -> Result<(), OutputError> {
        let Self(Some((file, path)), flags) = self else { return Ok(()) };
        let line = serde_json::to_string(row).map_err(io::Error::from);
        let written = line.and_then(|line| file.write_all((line + "\n").as_bytes()));
        written.map_err(|cause| OutputError::Unwritable { path: path.clone(), cause, flags })
    }
}

impl MockFlags {
    pub fn run(&self) -> Result<(), Error> {
        let (mut options, port) = (self.options()?, self.port);
        let mut paths = Paths::default();
        self.log.iter().chain(&self.steps.step_log).try_for_each(|path| paths.add_output(path))?;
        let mut reply_log = Log::create(self.log.as_ref(), "--log")?;
        let mut step_log = Log::create(self.steps.step_log.as_ref(), "--step-log")?;
        let ((to_replies, replies), (to_steps, steps)) = (unbounded(), unbounded());
        options.step_log = Some(to_steps);
        let mock = Mock::start(options, self.log.as_ref().map(|_| to_replies), Vec::new());
        let mock = mock.map_err(|cause| Error::Mock { port, cause })?;
        show(format_args!("Serving the model \"{MODEL}\" at http://{}\n", mock.address));
        let replies = if self.log.is_some() { replies } else { never() };
        loop {
            select! {
                recv(replies) -> reply => match reply {
                    Ok(reply) => reply_log.add(&reply)?,
                    Err(_) => break,
                },
                recv(steps) -> step => match step {
                    Ok(step) => step_log.add(&step)?,
                    Err(_) => break,
                },
            }
        }
        mock.wait().map_err(|cause| Error::Mock { port, cause })
    }

    fn options(&self) -> Result<Options, Error> {
        if self.fault.iter().map(|(_, share)| share).sum::<f64>() > 1.0 + 1e-9 {
            return Err(Error::FaultShares);
        }
        let steps = &self.steps;
        let stepping = |step| Stepping {
            step,
            per_stream: steps.stream_ms,
            per_prompt_token: self.prefill_ms_per_token,
            per_context_token: steps.context_ms_per_token,
            wander: if steps.step_ms.len() > 1 { REPLICA_WANDER } else { 0.0 },
            batch_tokens: steps.batch_tokens.map(Tokens),
            slots: self.slots,
            kv_tokens: steps.kv_tokens.map(Tokens),
            separate_prefill: steps.separate_prefill,
            pause: steps.pause_ms,
            pause_every: steps.pause_every_ms,
            stream_interval: Tokens(steps.stream_interval),
            writers: steps.writers,
            per_write: steps.write_ms,
            merges_tokens: steps.merge_tokens,
        };
        let replica = |&(step, weight): &(Nanos, u64)| Replica { stepping: stepping(step), weight };
        Ok(Options {
            host: None,
            port: self.port,
            ttft: self.ttft_ms,
            itl: self.itl_ms,
            slots: self.slots,
            prefill_per_token: self.prefill_ms_per_token,
            replicas: steps.step_ms.iter().map(replica).collect(),
            has_replica_metrics: steps.metrics,
            step_log: None,
            has_nagle: self.nagle,
            prefix_cache: self.prefix_cache,
            tokens_per_event: self.tokens_per_event,
            events_per_write: self.events_per_write,
            sends_usage: !self.no_usage,
            faults: self.fault.clone(),
            closes_after_reply: self.close_after_reply,
            idle_close: self.idle_close_ms,
            seed: self.chaos.unwrap_or(self.seed),
            chaos: match self.chaos_features[..] {
                [] => self.chaos.map(|_| Choice::any()),
                _ => Some(Choice::Always(self.chaos_features.iter().copied().collect())),
            },
            numbers_tokens: false,
            logs_events: self.log_events,
        })
    }
}

/// Parses the fixed time of a replica's step and the replica's weight, such as `10:3`.
fn replica(text: &str) -> Result<(Nanos, u64), String> {
    let (step, weight) = text.split_once(':').unwrap_or((text, "1"));
    Ok((values::millis(step)?, values::count(weight)?))
}

/// Parses a fault and the share of the replies that have it, such as `reset:0.1`.
fn fault(text: &str) -> Result<(Fault, f64), String> {
    let (kind, share) = text.split_once(':').unwrap_or((text, "1"));
    let status = kind.strip_prefix("status-").and_then(|code| code.parse().ok());
    let expected = "give status-400 to status-599, error-event, malformed, truncate, early-end, reset or stall";
    let fault = match (kind, status) {
        (_, Some(code @ 400..600)) => Fault::Status(code),
        ("error-event", _) => Fault::ErrorEvent,
        ("malformed", _) => Fault::Malformed,
        ("truncate", _) => Fault::Truncate,
        ("early-end", _) => Fault::EarlyEnd,
        ("reset", _) => Fault::Reset,
        ("stall", _) => Fault::Stall,
        _ => return Err(expected.to_owned()),
    };
    Ok((fault, values::share(share)?))
}
