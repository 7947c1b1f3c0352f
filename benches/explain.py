#!/usr/bin/env python3
"""Measures the time and the peak memory of `explain` and of `report` on generated records."""

import argparse
import json
import os
import random
import subprocess
import tempfile
import time
from itertools import accumulate, pairwise
from pathlib import Path

TEMPLATE = Path(__file__).parent.parent / "tests/steps/closed-loop.jsonl"
STREAMS = 200
STEP_NS = 10_000_000
WRITE_NS = 5_000


def write_records(path: Path, events: int, length: int) -> int:
    """Writes a closed-loop run of `events` token events, `length` to a request. Returns the number of engine steps."""
    draw, steps = random.Random(0), events // STREAMS
    ends = list(accumulate(STEP_NS + draw.randrange(500_000) for _ in range(steps + 1)))
    spans = []
    for slot in range(STREAMS):
        cuts = [0, *range(1 + slot % length, steps, length), steps]
        spans += [(last, first, slot) for first, last in pairwise(cuts)]
    template = json.loads(TEMPLATE.read_text(encoding="utf-8").splitlines()[1])
    with path.open("w", encoding="utf-8") as out:
        for index, (last, first, slot) in enumerate(sorted(spans)):
            times = [end + slot * WRITE_NS for end in ends[first : last + 1]]
            ttft, count = times[1] - times[0], last - first
            record = template | {"index": index, "sample": index, "uncertain": []}
            record |= {"due_ns": times[0], "start_ns": times[0], "end_ns": times[-1]}
            record |= {"send_lag_ns": 0, "e2el_ns": times[-1] - times[0], "first_byte_ns": 0}
            record |= dict.fromkeys(["first_event_ns", "ttft_ns", "first_answer_ns"], ttft)
            record |= dict.fromkeys(["asked_output_tokens", "output_tokens", "token_events"], count)
            record["itl_ns"] = [b - a for a, b in pairwise(times[1:])]
            print(json.dumps(record, separators=(",", ":")), file=out)
    return steps


def measure(command: list[str | Path]) -> str:
    began = time.monotonic()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{command[1]} failed")
    return f"{time.monotonic() - began:.1f} s, {usage.ru_maxrss / 1024:.0f} MiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--events", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--length", type=int, default=200, help="events in a request")
    options = parser.parse_args()
    print("| Token events | Steps found / made | `explain` | `report` |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        records, found = Path(folder, "records.jsonl"), Path(folder, "found.json")
        for events in options.events:
            made = write_records(records, events, options.length)
            explain = measure([options.binary, "explain", records, "--json", found])
            report = measure([options.binary, "report", records])
            steps = json.loads(found.read_text(encoding="utf-8"))["steps"]["count"]
            print(f"| {events:,} | {steps:,} / {made:,} | {explain} | {report} |", flush=True)


if __name__ == "__main__":
    main()
