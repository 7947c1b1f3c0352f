#!/usr/bin/env python3
"""Measures the time to the first request and the peak memory of tokenwire and AIPerf on generated agent traces."""

import argparse
import json
import os
import signal
import subprocess
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

BLOCK = 64
REQUESTS = 60
MEAN_TOKENS = 100_000
NEW_BLOCKS = 8
EVENT = {"choices": [{"delta": {"content": "a"}, "finish_reason": "length"}]}
REPLY = f"data: {json.dumps(EVENT)}\n\ndata: [DONE]\n\n".encode()


class Sink(ThreadingHTTPServer):
    """A server that reads each request to its end, and answers with one token."""

    request_queue_size = 1024
    first_request: float | None = None
    requests = 0

    def handle_error(self, request: object, client_address: object) -> None:
        """Ignores errors, since a client that is killed drops its connections."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Sink

    def do_POST(self) -> None:
        self.server.first_request = self.server.first_request or time.monotonic()
        self.rfile.read(int(self.headers["content-length"]))
        self.server.requests += 1
        head = f"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ncontent-length: {len(REPLY)}"
        self.wfile.write(f"{head}\r\n\r\n".encode() + REPLY)

    def log_message(self, format: str, *args: object) -> None:
        pass


def write_traces(folder: Path, count: int) -> None:
    first = MEAN_TOKENS // BLOCK - NEW_BLOCKS * REQUESTS // 2
    requests = [
        {
            "t": nth * 1.01,
            "type": "n",
            "model": "m",
            "in": (first + nth * NEW_BLOCKS) * BLOCK + 17,
            "out": 200,
            "api_time": 1.0,
            "hash_ids": list(range(1, first + nth * NEW_BLOCKS + 1)),
        }
        for nth in range(REQUESTS)
    ]
    trace = {"models": ["m"], "block_size": BLOCK, "hash_id_scope": "local", "requests": requests}
    for nth in range(count):
        text = json.dumps({"id": f"trace_{nth}", **trace})
        (folder / f"trace_{nth:05}.json").write_text(text, encoding="utf-8")


def session_mib(session: int) -> float:
    """The memory of all processes in a Unix session. Shared pages count once, as this sums the PSS."""
    total = 0
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if os.getsid(int(process.name)) == session:
                lines = (process / "smaps_rollup").read_text(encoding="utf-8").splitlines()
                total += sum(int(line.split()[1]) for line in lines if line.startswith("Pss:"))
        except OSError:
            continue
    return total / 1024


def measure(name: str, command: list[str], folder: Path, timeout: float, to_end: bool) -> None:
    """Runs a client and prints its figures. `command` must end with the flag that takes the server's URL.

    Unless `to_end` is set, the client is killed at its first request.
    """
    with Sink(("127.0.0.1", 0), Handler) as sink, (folder / "log").open("w+b") as log:
        threading.Thread(target=sink.serve_forever, daemon=True).start()
        began, peak = time.monotonic(), 0.0
        client = subprocess.Popen(
            [*command, f"http://127.0.0.1:{sink.server_port}"],
            cwd=folder,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        while client.poll() is None:
            peak = max(peak, session_mib(client.pid))
            if time.monotonic() - began > timeout or (sink.first_request and not to_end):
                os.killpg(client.pid, signal.SIGKILL)
            time.sleep(0.05)
        sink.shutdown()
        took = time.monotonic() - began
        first = f"{sink.first_request - began:.2f} s" if sink.first_request else "never"
        print(f"{name}: first request {first}; {peak:.0f} MiB; {sink.requests} in {took:.0f} s")
        if client.returncode > 0:
            log.seek(0)
            print(log.read()[-2000:].decode(errors="replace"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokenwire", type=Path)
    parser.add_argument("--aiperf", type=Path, help="the AIPerf program, which is run until its first request")
    parser.add_argument("--traces", type=int, default=300)
    parser.add_argument("--concurrency", default="300")
    parser.add_argument("--tokenizer", default="openai-community/gpt2")
    parser.add_argument("--patience", type=float, default=600, help="seconds before a client is killed")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, count = Path(name), str(options.traces)
        (folder / "traces").mkdir()
        write_traces(folder / "traces", options.traces)
        shared = ["--model", "m", "--tokenizer", options.tokenizer]
        own = [str(options.tokenwire.resolve()), "run", *shared, "--backend", "openai-chat"]
        own += ["--dataset-name", "weka_trace", "--dataset-path", "traces"]
        own += ["--max-concurrency", options.concurrency, "--base-url"]
        measure("tokenwire", own, folder, options.patience, to_end=True)
        if options.aiperf:
            peer = [str(options.aiperf.absolute()), "profile", *shared, "--endpoint-type", "chat"]
            peer += ["--custom-dataset-type", "weka_trace", "--input-file", "traces", "--streaming"]
            peer += ["--no-fixed-schedule", "--num-conversations", count, "--ui", "none"]
            peer += ["--concurrency", options.concurrency, "--url"]
            measure("AIPerf", peer, folder, options.patience, to_end=False)


if __name__ == "__main__":
    main()
