//! Runs a client's adapter, which gets a JSON line for each request and answers with one.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::thread;

use crossbeam_channel::{Receiver, RecvTimeoutError, bounded};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::{Value, json};
use strum::VariantArray;

use super::answer::{Answer, Content, OptionalKey, ToolCall};
use super::judge::Reason;
use super::patience::{POLL, Patience};
use super::upstream::Exchange;
use crate::record::Nanos;
use crate::sys;

/// A new adapter has this long to load its libraries and to send its first request.
const START_TIME: Nanos = Nanos::from_secs(20);
const MAX_LINE_BYTES: u64 = 64 << 20;
/// So many of the last lines of an adapter's stderr are kept, to say why it ended.
const KEPT_LINES: usize = 3;
const LAST_WORDS_TIME: Nanos = Nanos::from_millis(200);

pub struct Adapter {
    command: Vec<OsString>,
    base_url: String,
    /// It is `None` from a hang or a death until the next request.
    process: Option<Process>,
    /// The optional keys that any answer has had.
    reported: Vec<OptionalKey>,
}

/// Dropping this ends the adapter, and whatever it has started.
struct Process {
    child: Child,
    lines: Receiver<Vec<u8>>,
    last_words: Receiver<String>,
    is_new: bool,
}

impl Adapter {
    pub fn start(command: &[OsString], base_url: String) -> io::Result<Self> {
        let process = Some(Process::start(command)?);
        Ok(Self { command: command.to_vec(), base_url, process, reported: Vec::new() })
    }

    pub fn ask(&mut self, exchange: &Exchange, patience: Patience<'_>) -> Result<Answer, Reason> {
        let mut process = match self.process.take() {
            Some(process) => process,
            None => {
                Process::start(&self.command).map_err(|error| Reason::Died(error.to_string()))?
            }
        };
        let job = json!({"base_url": self.base_url, "prompt": exchange.prompt, "backend": exchange.stream.api});
        let line = process.ask(&job, exchange, patience)?;
        let answer = self.read(&line);
        let answer = answer.ok_or_else(|| {
            Reason::BadAnswer(String::from_utf8_lossy(line.trim_ascii()).into_owned())
        })?;
        self.process = Some(process);
        Ok(answer)
    }

    fn read(&mut self, line: &[u8]) -> Option<Answer> {
        let fields: Value = serde_json::from_slice(line).ok()?;
        fields.get("text").or(fields.get("error"))?;
        let is_new = |key: &OptionalKey| {
            fields.get(key.to_string()).is_some() && !self.reported.contains(key)
        };
        self.reported.extend(Vec::from_iter(OptionalKey::VARIANTS.iter().copied().filter(is_new)));
        // Languages without a null write an empty text or `false` for "none".
        let text = |value: &Value| match value {
            Value::Null | Value::Bool(false) => None,
            Value::String(text) => Some(text.clone()).filter(|text| !text.is_empty()),
            other => Some(other.to_string()),
        };
        let call = |call: &Value| {
            let [name, arguments] =
                ["name", "arguments"].map(|key| text(&call[key]).unwrap_or_default());
            ToolCall { name, arguments }
        };
        let content = Content {
            text: text(&fields["text"]).unwrap_or_default(),
            finish: text(&fields["finish"]),
            usage: serde_json::from_value(fields["usage"].clone()).ok(),
            reasoning: text(&fields["reasoning"]).unwrap_or_default(),
            tool_calls: fields["tool_calls"].as_array().into_iter().flatten().map(call).collect(),
        };
        let missing = OptionalKey::VARIANTS.iter().filter(|key| !self.reported.contains(key));
        Some(Answer {
            content,
            error: text(&fields["error"]),
            missing_keys: missing.copied().collect(),
            wire: None,
        })
    }
}

impl Process {
    fn start(command: &[OsString]) -> io::Result<Self> {
        let (program, arguments) = command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let mut command = Command::new(program);
        // The upstream is on this machine, where a proxy would not find it.
        command.args(arguments).envs(["no_proxy", "NO_PROXY"].map(|name| (name, "*")));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let ((to_lines, lines), (to_last_words, last_words)) = (bounded(1), bounded(1));
        // In a group of its own, an adapter that a launcher has started ends with that launcher.
        let mut process =
            Self { child: command.process_group(0).spawn()?, lines, last_words, is_new: true };
        let (stdout, stderr) = (process.child.stdout.take(), process.child.stderr.take());
        thread::Builder::new().spawn(move || {
            stdout.into_iter().flat_map(lines_of).try_for_each(|line| to_lines.send(line))
        })?;
        thread::Builder::new().spawn(move || {
            let mut kept = Vec::new();
            for line in stderr.into_iter().flat_map(lines_of) {
                kept.drain(..kept.len().saturating_sub(KEPT_LINES - 1));
                kept.push(String::from_utf8_lossy(line.trim_ascii()).into_owned());
            }
            to_last_words.send(kept.join(" "))
        })?;
        Ok(process)
    }

    fn ask(
        &mut self,
        job: &Value,
        exchange: &Exchange,
        patience: Patience<'_>,
    ) -> Result<Vec<u8>, Reason> {
        if let Some(stdin) = &mut self.child.stdin {
            // If the adapter has ended, the wait below will say so.
            let _ = stdin.write_all(format!("{job}\n").as_bytes());
        }
        let (began, is_new) = (sys::now(), std::mem::take(&mut self.is_new));
        loop {
            match self.lines.recv_timeout(POLL.into()) {
                Ok(line) => return Ok(line),
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Reason::Died(self.cause_of_end()));
                }
                Err(RecvTimeoutError::Timeout) => {}
            }
            let requested_at = exchange.log().active_at;
            match requested_at.filter(|_| is_new) {
                Some(at) => patience.check(exchange, at, at)?,
                None if is_new => Patience { limit: patience.limit.max(START_TIME), ..patience }
                    .check(exchange, began, began)?,
                None => patience.check(exchange, began, began)?,
            }
        }
    }

    /// Says how the adapter ended.
    fn cause_of_end(&mut self) -> String {
        let words = self.last_words.recv_timeout(LAST_WORDS_TIME.into()).unwrap_or_default();
        let status =
            self.stop().map_or_else(|error| error.to_string(), |status| status.to_string());
        if words.is_empty() { status } else { format!("{status}, after `{words}`") }
    }

    fn stop(&mut self) -> io::Result<std::process::ExitStatus> {
        // Once the child has been waited for, its id may be another process's.
        if self.child.stdin.take().is_some() {
            let _ = killpg(Pid::from_raw(self.child.id().cast_signed()), Signal::SIGKILL);
        }
        self.child.wait()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}

/// Returns the lines that are not blank. One that is too long comes in parts.
fn lines_of(pipe: impl Read) -> impl Iterator<Item = Vec<u8>> {
    let mut reader = BufReader::new(pipe);
    let lines = std::iter::from_fn(move || {
        let mut line = Vec::new();
        (reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).ok()? > 0)
            .then_some(line)
    });
    lines.filter(|line| !line.trim_ascii().is_empty())
}
