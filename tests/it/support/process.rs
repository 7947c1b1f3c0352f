//! A child process that cannot outlive its test or keep the test waiting for ever.

use std::io::Read;
use std::process::{Child, Command, ExitStatus};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

/// A started program. Dropping it kills the program, and its process group if it leads one.
pub struct Process {
    child: Child,
    command_line: String,
    stdout: Pipe,
    stderr: Pipe,
    /// Whether [`Self::finish`] has reaped the child, after which its id may be another process's.
    is_reaped: bool,
}

pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let words = [command.get_program()].into_iter().chain(command.get_args());
        let command_line = Vec::from_iter(words.map(|word| word.to_string_lossy())).join(" ");
        let mut child = match command.spawn() {
            Ok(child) => child,
            Err(error) => panic!("cannot start `{command_line}`: {error}"),
        };
        let (stdout, stderr) = (Pipe::new(child.stdout.take()), Pipe::new(child.stderr.take()));
        Self { child, command_line, stdout, stderr, is_reaped: false }
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    /// Waits for the first line on stdout.
    #[track_caller]
    pub fn first_line(&mut self, limit: Duration) -> String {
        self.stdout.read_until(Instant::now() + limit, |bytes| bytes.contains(&b'\n'));
        match self.stdout.text().split_once('\n') {
            Some((line, _)) => line.to_owned(),
            None => panic!("the program ended, or ran for {limit:?}, without printing a line"),
        }
    }

    /// Waits until the program has closed its pipes and exited.
    #[track_caller]
    pub fn finish(mut self, limit: Duration) -> Output {
        let deadline = Instant::now() + limit;
        let pipes_closed = self.stdout.read_to_end(deadline) && self.stderr.read_to_end(deadline);
        while pipes_closed && Instant::now() < deadline {
            if let Some(status) = self.child.try_wait().unwrap() {
                self.is_reaped = true;
                let [stdout, stderr] = [&mut self.stdout, &mut self.stderr]
                    .map(|pipe| String::from_utf8(std::mem::take(&mut pipe.bytes)).unwrap());
                return Output { status, stdout, stderr };
            }
            thread::sleep(Duration::from_millis(1));
        }
        panic!("`{}` did not end within {limit:?}, so it is killed", self.command_line);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.is_reaped {
            return;
        }
        // `killpg` fails harmlessly if the child leads no group.
        let _ = killpg(self.pid(), Signal::SIGKILL);
        let _ = self.child.kill();
        // SIGKILL cannot be ignored, so this wait needs no deadline.
        let _ = self.child.wait();
        if thread::panicking() {
            let soon = Instant::now() + Duration::from_secs(1);
            self.stdout.read_to_end(soon);
            self.stderr.read_to_end(soon);
            let (stdout, stderr) = (self.stdout.text(), self.stderr.text());
            eprintln!("`{}` had printed:\n{stdout}{stderr}", self.command_line);
        }
    }
}

/// One output stream of a child. A thread does the blocking reads, so that waits can time out.
struct Pipe {
    chunks: Receiver<Vec<u8>>,
    bytes: Vec<u8>,
}

impl Pipe {
    /// `source` is `None` if the test redirected the stream. The pipe then reads as empty.
    fn new(source: Option<impl Read + Send + 'static>) -> Self {
        let (sender, chunks) = crossbeam_channel::unbounded();
        if let Some(mut source) = source {
            thread::spawn(move || {
                let mut buffer = [0; 1 << 14];
                while let Ok(len @ 1..) = source.read(&mut buffer)
                    && sender.send(buffer[..len].to_vec()).is_ok()
                {}
            });
        }
        Self { chunks, bytes: Vec::new() }
    }

    /// Reads until `is_enough` or the end of the stream. Returns false if `deadline` came first.
    fn read_until(&mut self, deadline: Instant, is_enough: fn(&[u8]) -> bool) -> bool {
        while Instant::now() < deadline {
            if is_enough(&self.bytes) {
                return true;
            }
            match self.chunks.recv_deadline(deadline) {
                Ok(chunk) => self.bytes.extend(chunk),
                Err(error) => return error == RecvTimeoutError::Disconnected,
            }
        }
        false
    }

    fn read_to_end(&mut self, deadline: Instant) -> bool {
        self.read_until(deadline, |_| false)
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::CommandExt;
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::process::Stdio;

    use super::*;
    use crate::support::{DEADLINE, within_deadline};

    fn shell(script: &str, stderr: impl Into<Stdio>) -> Process {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", script]).process_group(0).stdout(Stdio::piped()).stderr(stderr);
        Process::start(&mut command)
    }

    #[test]
    fn a_hung_program_fails_its_test_and_is_killed_with_its_children() {
        for script in ["sleep 600 & echo started; wait", "echo started; exec sleep 600 >&-"] {
            let (reader, writer) = std::io::pipe().unwrap();
            let mut process = shell(script, writer);
            assert_eq!(process.first_line(DEADLINE), "started");
            let waited =
                catch_unwind(AssertUnwindSafe(|| process.finish(Duration::from_millis(50))));
            let message = waited.err().unwrap().downcast::<String>().unwrap();
            assert!(message.contains(script) && message.contains("did not end"), "{message}");
            // `sleep` holds the pipe open for as long as it lives.
            within_deadline("`sleep` to be killed", || std::io::read_to_string(reader)).unwrap();
        }
    }

    #[test]
    #[should_panic(expected = "without printing a line")]
    fn a_silent_program_fails_a_wait_for_its_first_line() {
        shell("sleep 600", Stdio::null()).first_line(Duration::from_millis(50));
    }
}
