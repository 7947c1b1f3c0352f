#!/usr/bin/env python3
"""Checks tokenwire's timestamps on a slow and lossy network that records when it delivered each token.

    far.py BINARY [--delay-ms MS] [--loss SHARE] [--streams N] [--nagle]

The client and the server each get a network namespace. Their veth pairs meet in a third namespace,
where this program delays or drops frames. A token's true time is the moment when it and all earlier
bytes had been delivered to the client. A token was held back if TCP had not sent it
when the server's write returned. The program needs root, util-linux, iproute2 and ethtool.
"""

import argparse
import contextlib
import fcntl
import heapq
import itertools
import json
import os
import random
import re
import select
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

SERVER, CLIENT, PORT = "10.0.0.1", "10.0.0.2", 8000
TOKEN = re.compile(rb"#\d+\.\d+")
EVERY_PROTOCOL = socket.htons(3)
SEQUENCES = 1 << 32
# The ioctl that gives the bytes which a socket has not sent yet.
SIOCOUTQNSD = 0x894B


def answer_requests(connection: socket.socket, serials: Iterator[int], uses_nagle: bool) -> None:
    def send(data: str) -> None:
        connection.sendall(f"{len(data) + 8:x}\r\ndata: {data}\n\n\r\n".encode())

    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, not uses_nagle)
    with contextlib.suppress(OSError), connection, connection.makefile("rb") as reader:
        while head := b"\n".join(iter(lambda: reader.readline().strip(), b"")):
            length = re.search(rb"content-length: ([1-9]\d*)", head)
            if not length:
                connection.sendall(b"HTTP/1.1 404 No\r\ncontent-length: 0\r\n\r\n")
                continue
            tokens, serial = json.loads(reader.read(int(length[1])))["max_tokens"], next(serials)
            connection.sendall(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")
            for nth in range(tokens):
                time.sleep(0.02 if nth else 0.1)
                send(json.dumps({"choices": [{"text": f" #{serial}.{nth}"}]}))
                if any(fcntl.ioctl(connection, SIOCOUTQNSD, bytes(4))):
                    os.write(sys.stdout.fileno(), b"h")
            send("[DONE]")
            connection.sendall(b"0\r\n\r\n")


def serve(uses_nagle: bool) -> None:
    """Prints an empty line when it is ready, and then one byte for each token that is held back."""
    serials = itertools.count()
    with socket.create_server((SERVER, PORT)) as listener:
        print(flush=True)
        while True:
            arguments = [listener.accept()[0], serials, uses_nagle]
            threading.Thread(target=answer_requests, args=arguments, daemon=True).start()


class Truth:
    """When each token became readable, as the instants just before and just after the delivery of a frame."""

    def __init__(self) -> None:
        self.times: dict[str, tuple[float, float]] = {}
        self.next_sequence: dict[int, int] = {}
        self.pending: dict[int, dict[int, bytes]] = {}

    def handle_frame(self, frame: bytes, span: tuple[float, float]) -> None:
        if frame[12:14] != b"\x08\x00" or frame[23] != socket.IPPROTO_TCP:
            return
        port, sequence = struct.unpack_from("!HI", frame, 36)
        if frame[47] & 2:
            self.next_sequence[port], self.pending[port] = (sequence + 1) % SEQUENCES, {}
        pending = self.pending[port]
        pending[sequence] = max(pending.get(sequence, b""), frame[34 + (frame[46] >> 4) * 4 :], key=len)
        while reached := [at for at in pending if (self.next_sequence[port] - at) % SEQUENCES < SEQUENCES // 2]:
            for at in reached:
                data = pending.pop(at)
                fresh = max(0, len(data) - (self.next_sequence[port] - at) % SEQUENCES)
                self.next_sequence[port] = (self.next_sequence[port] + fresh) % SEQUENCES
                for token in TOKEN.findall(data):
                    self.times.setdefault(token.decode(), span)


def relay(delay: float, loss: float, truth: Truth) -> None:
    to_client, to_server = ends = [socket.socket(socket.AF_PACKET, socket.SOCK_RAW, EVERY_PROTOCOL) for _ in range(2)]
    to_client.bind(("client", 0))
    to_server.bind(("server", 0))
    chance = random.Random(0)
    frames: list[tuple[float, bool, bytes]] = []
    while True:
        for end in select.select(ends, [], [], max(0, frames[0][0] - time.monotonic()) if frames else None)[0]:
            frame = end.recv(1 << 16)
            if chance.random() >= loss:
                heapq.heappush(frames, (time.monotonic() + delay, end is to_server, frame))
        while frames and frames[0][0] <= (before := time.monotonic()):
            _, is_for_client, frame = heapq.heappop(frames)
            (to_client if is_for_client else to_server).send(frame)
            if is_for_client:
                truth.handle_frame(frame, (before, time.monotonic()))


@contextlib.contextmanager
def namespace(name: str, address: str) -> Iterator[list[str]]:
    """Creates a network namespace, and yields the prefix that runs a command in it."""
    holder = ["unshare", "-n", "sh", "-c", "echo; cat"]
    with subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as held:
        assert held.stdout
        held.stdout.readline()
        inside = f"nsenter -n -t {held.pid}"
        for command in (
            f"ip link add {name} up type veth peer name eth0 netns {held.pid}",
            f"{inside} ip address add {address}/24 dev eth0",
            f"{inside} ip link set eth0 up",
            f"{inside} ip link set lo up",
            # Frames must be whole and have their checksums when the relay reads them.
            f"{inside} ethtool -K eth0 tx off tso off gso off",
        ):
            subprocess.run(command.split(), check=True, stdout=subprocess.DEVNULL)
        yield inside.split()


def measure(program: list[str], clock: str, streams: int, is_stalled: bool, truth: Truth) -> str:
    with tempfile.TemporaryDirectory() as folder:
        flags = f"""run --base-url http://{SERVER}:{PORT} --model far --skip-tokenizer-init --input-len 500
            --output-len 100 --num-prompts {4 * streams} --max-concurrency {streams} --save-detailed
            --records records.jsonl --save-result --result-filename result.json --disable-tqdm --clock {clock}"""
        words = program + flags.split()
        with subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL, env={"PATH": os.environ["PATH"]}) as child:
            while is_stalled and child.poll() is None:
                for pause, next_state in ((0.025, signal.SIGSTOP), (0.075, signal.SIGCONT)):
                    time.sleep(pause)
                    child.send_signal(next_state)
        result = json.loads(Path(folder, "result.json").read_text())
        records = sorted(
            map(json.loads, Path(folder, "records.jsonl").read_text().splitlines()), key=lambda r: r["index"]
        )
    errors, unmarked = [], 0
    for record, start, text in zip(records, result["start_times"], result["generated_texts"], strict=True):
        bounds = {at + nth: by for at, count, by in record["uncertain"] for nth in range(count)}
        afters = itertools.accumulate([record["ttft_ns"], *record["itl_ns"]])
        for nth, (token, after) in enumerate(zip(text.split(), afters, strict=True)):
            (earliest, latest), said = truth.times[token], start + after / 1e9
            errors.append(max(earliest - said, said - latest, 0) * 1e6)
            unmarked += max(earliest - said, said - latest - bounds.get(nth, 0) / 1e9) > 1e-3
    errors.sort()
    own = result["tokenwire"]
    figures = {
        "tokens": len(errors),
        "reads": sum(record["network"]["reads"] for record in records),
        "err_p99_us": round(errors[len(errors) * 99 // 100]),
        "err_max_us": round(errors[-1]),
        "off_beyond_bound": unmarked,
        "uncertain": own["audit"]["uncertain_events"],
        "figures_exact": own["figures_exact"],
    }
    return " ".join(f"{key}={value}" for key, value in (figures | own["network"]).items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--delay-ms", type=float, default=10, help="the delay in each direction")
    parser.add_argument("--loss", type=float, default=0.01, help="the share of frames to drop in each direction")
    parser.add_argument("--streams", type=int, default=16, help="over 100 make the packet clock read lazily")
    parser.add_argument("--nagle", action="store_true", help="make the server use Nagle's algorithm")
    parser.add_argument("--role", choices=["relay", "server"], help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.role == "server":
        return serve(args.nagle)
    itself = [sys.executable, *sys.argv, "--role"]
    if not args.role:
        os.execvp("unshare", ["unshare", "-n", *itself, "relay"])
    truth = Truth()
    with namespace("client", CLIENT) as on_client, namespace("server", SERVER) as on_server:
        threading.Thread(target=relay, args=[args.delay_ms / 1e3, args.loss, truth], daemon=True).start()
        with subprocess.Popen([*on_server, *itself, "server"], stdout=subprocess.PIPE) as server:
            try:
                assert server.stdout
                server.stdout.readline()
                os.set_blocking(server.stdout.fileno(), False)
                for is_stalled, clock in itertools.product([False, True], ["kernel", "packet"]):
                    figures = measure([*on_client, str(args.binary.resolve())], clock, args.streams, is_stalled, truth)
                    held = len(server.stdout.read() or b"")
                    print("stalled" if is_stalled else "free", clock, f"held_back={held}", figures, flush=True)
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
