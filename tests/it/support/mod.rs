//! Helpers that run the binary, serve its requests and read the files that it writes.
//!
//! A typical test starts a [`Mock`] or a [`script::Server`], calls [`run`], and asserts on the
//! returned [`Ran`]. Every wait here fails the test after [`DEADLINE`]. A test that needs another
//! kind of wait uses [`wait_for`] or [`within_deadline`].

mod deadline;
mod process;
pub mod proxy;
pub mod script;
pub mod subjects;
pub mod tls;
pub mod tokenizer;

use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::{io, thread};

use nix::sys::signal::Signal;
use serde_json::Value;
use tempfile::TempDir;

pub use self::deadline::{DEADLINE, wait_for, with_timeouts, within_deadline};
use self::process::{Output, Process};

pub const BINARY: &str = env!("CARGO_BIN_EXE_tokenwire");
/// The flags that write `result.json` and `records.jsonl`.
const SAVE_FLAGS: &str =
    "--save-result --save-detailed --result-filename result.json --records records.jsonl";

/// One invocation of the binary, not yet started. It runs in a temporary folder and with a cleared
/// environment, so it sees none of the user's keys or caches.
pub struct Client {
    pub folder: TempDir,
    pub command: Command,
}

impl Client {
    /// Takes the arguments as one string, which is split at white space without any quoting.
    pub fn new(words: &str) -> Self {
        Self::isolated(Command::new(BINARY), words)
    }

    /// Runs the binary through `launcher`, such as a shell or `mpiexec`.
    ///
    /// The launcher gets a process group of its own, so that a timeout kills its children too. A
    /// plain client stays in the test's group, where Ctrl-C at the terminal reaches it.
    pub fn of(mut launcher: Command, words: &str) -> Self {
        launcher.process_group(0);
        Self::isolated(launcher, words)
    }

    fn isolated(mut command: Command, words: &str) -> Self {
        let folder = TempDir::new().unwrap();
        command
            .env_clear()
            .env("HOME", folder.path())
            .env("HF_HUB_OFFLINE", "1")
            .current_dir(&folder);
        command.args(words.split_whitespace());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Self { folder, command }
    }

    /// A study such as `sweep` or `capacity` that sends short requests and writes `result.json`.
    /// `flags` come last, so they override these settings.
    pub fn study(command: &str, url: &str, flags: &str) -> Self {
        Self::new(&format!(
            "{command} --base-url {url} --model mock --input-len 8 --output-len 4 --result-filename result.json {flags}"
        ))
    }

    /// A `tokenwire run` that sends short requests and saves its result and records. `flags` come
    /// last, so they override these settings.
    pub fn against(url: &str, flags: &str) -> Self {
        Self::new(&format!(
            "run --base-url {url} --model mock --random-input-len 8 --random-output-len 4 {SAVE_FLAGS} {flags}"
        ))
    }

    /// Wraps this invocation in a shell script, in which `"$@"` is the command. Only the arguments
    /// carry over, so call [`Self::with`] and [`Self::with_file`] afterwards.
    pub fn in_shell(self, script: &str) -> Self {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", script, "sh", BINARY]).args(self.command.get_args());
        Self::of(shell, "")
    }

    /// Writes a file into the invocation's folder.
    pub fn with_file(self, name: &str, text: &str) -> Self {
        std::fs::write(self.folder.path().join(name), text).unwrap();
        self
    }

    /// Adjusts the command, for example to set a variable or to redirect stdout.
    pub fn with(mut self, adjust: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        adjust(&mut self.command);
        self
    }

    #[track_caller]
    pub fn start(mut self) -> Running {
        Running { process: Process::start(&mut self.command), folder: self.folder }
    }

    #[track_caller]
    pub fn finish(self) -> Ran {
        self.start().finish()
    }
}

/// Runs [`Client::against`] to its end.
#[track_caller]
pub fn run(url: &str, flags: &str) -> Ran {
    Client::against(url, flags).finish()
}

/// Writes `rows` to a JSON Lines file, runs it as the dataset `name`, and saves the result and the
/// records.
pub fn replay(url: &str, name: &str, rows: &[Value], flags: &str) -> Ran {
    let words = format!(
        "run --base-url {url} --model mock --dataset-name {name} --dataset-path rows.jsonl {SAVE_FLAGS} {flags}"
    );
    let lines: String = rows.iter().map(|row| format!("{row}\n")).collect();
    Client::new(&words).with_file("rows.jsonl", &lines).finish()
}

/// An invocation that has started. Dropping it kills the program.
pub struct Running {
    process: Process,
    folder: TempDir,
}

impl Running {
    pub fn signal(&self, signal: Signal) {
        self.process.signal(signal);
    }

    #[track_caller]
    pub fn await_records(&self, count: usize) {
        self.await_lines("records.jsonl", count);
    }

    /// Waits until the file `name` has at least `count` whole lines.
    #[track_caller]
    pub fn await_lines(&self, name: &str, count: usize) {
        let written = || std::fs::read_to_string(self.folder.path().join(name));
        wait_for(&format!("{count} lines in {name}"), || {
            written().is_ok_and(|text| text.matches('\n').count() >= count)
        });
    }

    #[track_caller]
    pub fn finish(self) -> Ran {
        let Output { status, stdout, stderr } = self.process.finish(DEADLINE);
        let saved = std::fs::read(self.folder.path().join("result.json"));
        let result =
            saved.ok().and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
        Ran { status: status.code(), stdout, stderr, result, folder: self.folder }
    }
}

/// An invocation that has ended, with its output and its folder.
#[derive(Debug)]
pub struct Ran {
    /// The exit status, or `None` if a signal killed the program.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    /// The contents of `result.json`, or null if it is missing or not JSON.
    pub result: Value,
    pub folder: TempDir,
}

impl Ran {
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The number in the result at a path such as `tokenwire/replays`.
    #[track_caller]
    pub fn number(&self, path: &str) -> f64 {
        let found = self.result.pointer(&format!("/{path}")).and_then(Value::as_f64);
        found.unwrap_or_else(|| panic!("no {path}\n{}{}", self.stdout, self.stderr))
    }

    pub fn text(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// Runs the binary again in this invocation's folder. Read the files that it writes through
    /// `self`: the returned value has only its exit status and console output.
    pub fn then(&self, words: &str) -> Self {
        Client::new(words).with(|command| command.current_dir(self.folder.path())).finish()
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.text(name)).unwrap()
    }

    /// The array at a top-level key of the result.
    pub fn list(&self, key: &str) -> &[Value] {
        self.result[key].as_array().unwrap()
    }

    /// The lines of `records.jsonl`, in the order in which they were written.
    pub fn records(&self) -> Vec<Value> {
        let lines = std::fs::read_to_string(self.path("records.jsonl")).unwrap();
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// One field of each record, in the order of the schedule.
    pub fn column(&self, name: &str) -> Value {
        let mut records = self.records();
        records.sort_by_key(|record| record["index"].as_u64());
        records.iter().map(|record| record[name].clone()).collect()
    }

    /// The milliseconds from the end of request `after` until request `before` was due. Due times
    /// are computed, so the machine's speed does not affect this gap.
    pub fn pause(&self, after: usize, before: usize) -> i64 {
        let [end, due] = [("end_ns", after), ("due_ns", before)]
            .map(|(name, nth)| self.column(name)[nth].as_f64().unwrap());
        ((due - end) / 1e6).round() as i64
    }

    #[track_caller]
    pub fn assert_counts(&self, completed: u32, failed: u32) -> &Self {
        let counts = (self.number("completed"), self.number("failed"));
        assert_eq!(counts, (completed.into(), failed.into()), "{}{}", self.stdout, self.stderr);
        self
    }

    /// Each request's kind of failure, or "ok", in the order of the schedule. Also asserts that
    /// every request has exactly one record.
    #[track_caller]
    pub fn outcomes(&self) -> Vec<String> {
        let mut records = self.records();
        records.sort_by_key(|record| record["index"].as_u64());
        assert!(records.iter().zip(0..).all(|(record, index)| record["index"] == index));
        assert_eq!(
            records.len() as f64,
            self.number("completed") + self.number("failed") + self.number("tokenwire/interrupted")
        );
        records
            .iter()
            .map(|record| record["error"]["kind"].as_str().unwrap_or("ok").to_owned())
            .collect()
    }

    /// Asserts that stdout or stderr contains `words`.
    #[track_caller]
    pub fn assert_says(&self, words: &str) -> &Self {
        let said = format!("{}{}", self.stdout, self.stderr);
        assert!(said.contains(words), "no {words:?} in:\n{said}");
        self
    }

    #[track_caller]
    pub fn assert_status(&self, status: i32) -> &Self {
        assert_eq!(self.status, Some(status), "{}{}", self.stdout, self.stderr);
        self
    }
}

/// A `tokenwire mock` process on a free port. Dropping this value kills it.
pub struct Mock {
    pub url: String,
    running: Running,
}

impl Mock {
    #[track_caller]
    pub fn start(flags: &str) -> Self {
        let mut running = Client::new(&format!("mock --port 0 {flags}")).start();
        let line = running.process.first_line(DEADLINE);
        Self { url: line.split_whitespace().last().unwrap().to_owned(), running }
    }

    /// Waits for `count` lines in the log of a mock started with `--log log`, and returns them all.
    #[track_caller]
    pub fn log(&self, count: usize) -> Vec<Value> {
        self.running.await_lines("log", count);
        let text = std::fs::read_to_string(self.running.folder.path().join("log")).unwrap();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Starts a mock that sends every token without delay.
    pub fn instant(flags: &str) -> Self {
        Self::start(&format!("--ttft-ms 0 --itl-ms 0 {flags}"))
    }

    /// Opens a connection to the mock, for a test that speaks HTTP itself.
    pub fn connect(&self) -> TcpStream {
        connect(self.url.trim_start_matches("http://"))
    }
}

/// Connects to `address`, a host and a port. Reads and writes on the socket time out.
pub fn connect(address: &str) -> TcpStream {
    with_timeouts(TcpStream::connect(address).unwrap())
}

/// Accepts connections in the background, and calls `handle` on a new thread for each, with the
/// connection's number from 0. Reads and writes on the sockets time out.
///
/// Nothing waits for these threads, so `accept` cannot hold a test up. They end with the process.
pub fn serve(
    listener: TcpListener,
    handle: impl Fn(usize, TcpStream) -> io::Result<()> + Send + Sync + 'static,
) {
    let handle = Arc::new(handle);
    thread::spawn(move || {
        for (connection, socket) in listener.incoming().flatten().enumerate() {
            let handle = Arc::clone(&handle);
            thread::spawn(move || handle(connection, with_timeouts(socket)));
        }
    });
}

/// A loopback port on which nothing listened a moment ago.
pub fn unused_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}
