#!/usr/bin/env python3
"""Sends many requests to the chaos mock, checks each against its log, and watches the client's memory and files."""

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

FAULTS = ["status-503", "error-event", "malformed", "truncate", "reset"]
Outcome = tuple[str, int, int]


def size_of(pid: int) -> tuple[float, int]:
    """The resident memory of a process in MiB, and its number of open files."""
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20, len(os.listdir(f"/proc/{pid}/fd"))


def outcomes(path: Path, name: str, failure: str) -> dict[int, Outcome]:
    """Reads each request's outcome from a JSON Lines file. `name` and `failure` are the keys of its index and error."""
    found: dict[int, Outcome] = {}
    with path.open(encoding="utf-8") as lines:
        for line in map(json.loads, lines):
            index = int(line[name])
            if index in found:
                raise SystemExit(f"request {index} is twice in {path.name}")
            if line[failure]:
                found[index] = (line[failure]["kind"], 0, 0)
            else:
                found[index] = ("ok", line["token_events"], line["output_tokens"])
    return found


def watch(client: subprocess.Popen[bytes]) -> list[tuple[float, int]]:
    sizes = []
    while client.poll() is None:
        sizes.append(size_of(client.pid))
        time.sleep(0.5)
    return [size for size in sizes if size[1]]


def soak(binary: str, requests: int, folder: Path) -> None:
    log, records = folder / "log", folder / "records"
    serve = [binary, "mock", "--port=0", "--chaos=1", "--ttft-ms=0", "--itl-ms=0", f"--log={log}"]
    serve += [f"--fault={fault}:0.01" for fault in FAULTS]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as mock:
        try:
            assert mock.stdout
            run = [binary, "run", f"--base-url={mock.stdout.readline().split()[-1]}"]
            run += ["--backend=openai-chat", "--input-len=8", "--output-len=4", "--timeout=60"]
            run += [f"--num-prompts={requests}", "--max-concurrency=64", "--request-id-prefix="]
            with subprocess.Popen([*run, f"--records={records}"]) as client:
                sizes = watch(client)
            time.sleep(1)
        finally:
            mock.kill()

    for quarter in range(1, 5):
        part = sizes[: max(1, len(sizes) * quarter // 4)]
        memory, files = (max(column) for column in zip(*part, strict=True))
        print(f"by {quarter}/4 of the run: at most {memory:.0f} MiB and {files} open files")
    ours, truth = outcomes(records, "index", "error"), outcomes(log, "request_id", "failure")
    wrong = [index for index in range(requests) if ours.get(index, ()) != truth.get(index)]
    print(dict(Counter(kind for kind, _, _ in ours.values())))
    print(f"{len(wrong)} of {requests} differ from the log")
    if wrong:
        raise SystemExit(f"request {wrong[0]}: {ours.get(wrong[0])}, not {truth.get(wrong[0])}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--requests", type=int, default=1_000_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        soak(arguments.binary, arguments.requests, Path(scratch))
