#!/usr/bin/env python3
"""Plants a cause of slowness in the mock for each seed, and tabulates what `explain` finds."""

import argparse
import json
import math
import random
import signal
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, permutations
from pathlib import Path

# Each row of the table, with the cause that `explain` should name first. A healthy row has none.
ROWS = {
    "nothing": None,
    "own_time": None,
    "prefill": "prefill",
    "queue": "queue",
    "pause": "pause",
    "front_end": "front_end",
    "nagle": "nagle",
    "buffering": "buffering",
    "cache_miss": "cache_miss",
    "client": "client",
    "equal_replicas": None,
    "stream_interval": None,
    "long_context": None,
    "preemption": "preemption",
    "slow_replica": "imbalance",
    "unequal_share": "imbalance",
    "tail_queue": "queue",
    "merging_writers": "front_end",
    "separate_prefill": "prefill",
}


@dataclass
class Trial:
    name: str
    planted: str
    causes: list[str]
    # Whether the engine steps that `explain` found match the mock's log, or None if it found no steps.
    steps_are_right: bool | None

    @property
    def is_right(self) -> bool:
        return next(iter(self.causes), None) == ROWS[self.planted]

    @property
    def false_alarms(self) -> list[str]:
        # A prompt that misses the cache also stalls other streams, so "prefill" is no false alarm there.
        true = {ROWS[self.planted], "prefill" if self.planted == "cache_miss" else None}
        return [cause for cause in self.causes if cause not in true]


def draw_flags(planted: str, seed: int) -> tuple[str, str]:
    """Draws random settings with the cause `planted`. Returns the flags of the mock and the flags of the run."""
    draw = random.Random(seed)
    step, streams = draw.uniform(4, 30), draw.choice([4, 8, 16, 32])
    output, prompt = min(draw.choice([24, 48, 96]), int(700 / step)), draw.choice([8, 16, 32])
    per_token, is_open, extra = draw.choice([0, 0.005, 0.01]), draw.random() < 0.35, ""
    lengths = f"--random-range-ratio {draw.choice([0.25, 0.5])}"
    seconds, replicas = 3, ""
    if planted in ("prefill", "cache_miss"):
        per_token, is_open = draw.choice([0.04, 0.1]), False
        prompt = int(draw.uniform(0.5, 2) * step * output / streams / per_token)
        extra = f"--batch-tokens {draw.choice([8192, max(64, prompt // 3)])}"
    if planted == "cache_miss":
        lengths += f" --random-prefix-len {max(64, prompt)}"
        prompt = max(8, prompt // 8)
    elif planted == "queue":
        extra, is_open = f"--slots {max(2, int(streams * draw.uniform(0.25, 0.7)))}", False
    elif planted == "pause":
        extra = f"--pause-ms {draw.randint(60, 300)} --pause-every-ms {draw.randint(600, 1200)}"
    elif planted == "front_end":
        streams, is_open = draw.choice([16, 32, 64]), False
        extra = f"--write-ms {step / streams * draw.uniform(0.6, 2):.4f}"
    elif planted == "nagle":
        # Nagle's algorithm delays a token only if the token is ready within 40 ms, which is rare with long steps.
        extra, streams, is_open = "--nagle", max(streams, 16), is_open or step > 15
    elif planted == "client":
        # The packet clock would stay exact in a starved client, and leave nothing to find.
        lengths += " --clock kernel"
    elif planted == "buffering":
        extra = f"--events-per-write {draw.randint(3, 12)}"
    elif planted in ("equal_replicas", "slow_replica", "unequal_share"):
        steps = [f"{step:.2f}"] * draw.choice([2, 2, 3, 4])
        streams, seconds, odd = len(steps) * draw.choice([4, 8, 16]), 6, draw.randrange(len(steps))
        if planted == "slow_replica":
            steps[odd] = f"{step * draw.uniform(1.5, 3):.2f}"
        elif planted == "unequal_share":
            # The larger share does harm only if each stream adds much to a step.
            steps[odd] += f":{draw.randint(3, 6)}"
            extra, is_open = f"--stream-ms {step / streams * draw.uniform(0.5, 1.5):.4f}", False
        replicas = ",".join(steps)
    elif planted == "stream_interval":
        interval = draw.choice([5, 10, 20, 50])
        step, output = draw.uniform(4, min(30, 400 / interval)), int(interval * draw.uniform(4, 6))
        lengths = f"--random-range-ratio {draw.choice([0, 0.1, 0.5])}"
        extra, seconds = f"--stream-interval {interval}", 6
    elif planted == "long_context":
        # Prompts cost nothing here, since prefill would otherwise be a true cause.
        prompt, per_token, is_open, seconds = draw.randint(500, 4000), 0, False, 5
        extra = f"--context-ms-per-token {step / streams / prompt * draw.uniform(0.3, 1.5):.6f}"
    elif planted == "preemption":
        # On average, a stream holds its prompt and half of its output. The cache is too small for that.
        step, streams, is_open, seconds = draw.uniform(4, 15), max(streams, 8), False, 6
        output, prompt = draw.randint(64, 128), draw.choice([16, 32, 64, 128])
        extra = f"--kv-tokens {int(streams * (prompt + output / 2) * draw.uniform(0.5, 0.85))}"
    elif planted == "tail_queue":
        # With these spare slots, about one in five Poisson arrivals finds them all taken.
        step, streams, is_open, seconds = draw.uniform(4, 8), draw.randint(4, 10), True, 12
        output = draw.randint(40, 64)
        # Streams add nothing to a step here, since the load would otherwise exceed `streams`.
        extra = f"--stream-ms 0 --slots {round(streams + math.sqrt(streams) * draw.uniform(1.2, 1.6))}"
    elif planted == "merging_writers":
        writers, streams, is_open = draw.choice([1, 2, 4]), draw.choice([32, 64]), False
        write = step * writers / streams * draw.uniform(1.5, 3)
        extra = f"--merge-tokens --writers {writers} --write-ms {write:.4f}"
    elif planted == "separate_prefill":
        # The worker needs longer for a prompt of each stream than a stream needs for its output.
        step, streams, is_open, seconds = draw.uniform(4, 15), draw.choice([8, 16]), False, 6
        output, prompt = draw.randint(40, 64), draw.randint(200, 1000)
        per_token = round(step * output / streams * draw.uniform(1.3, 2.5) / prompt, 6)
        extra = "--separate-prefill"
    timing = f"--step-ms {replicas or f'{step:.2f}'} --step-log steps.jsonl"
    if planted == "own_time":
        timing = f"--itl-ms {step:.2f} --ttft-ms {draw.randint(10, 100)}"
    rate = streams / (output * step / 1000)
    load = f"--request-rate {rate:.2f}" if is_open else f"--max-concurrency {streams}"
    load += f" --duration {seconds}"
    return (
        f"{timing} --prefill-ms-per-token {per_token} {extra}",
        f"{load} --input-len {prompt} --output-len {output} {lengths} --seed {seed}",
    )


def starve(client: subprocess.Popen[bytes]) -> None:
    """Stops the client for 80 ms of every 100 ms, as a container's CPU limit would."""
    while client.poll() is None:
        for sent, seconds in (signal.SIGSTOP, 0.08), (signal.SIGCONT, 0.02):
            client.send_signal(sent)
            time.sleep(seconds)


def record(binary: Path, planted: str, seed: int, folder: Path) -> None:
    """Runs a load against the mock, and leaves the flags, the records and the mock's steps in `folder`."""
    mock_flags, run_flags = draw_flags(planted, seed)
    folder.mkdir(parents=True)
    (folder / "flags.txt").write_text(f"mock {mock_flags}\nrun {run_flags}\n", encoding="utf-8")
    command = [str(binary), "mock", "--port", "0", *mock_flags.split()]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as mock:
        try:
            assert mock.stdout
            url = mock.stdout.readline().split()[-1]
            run_flags += f" --base-url {url} --records records.jsonl"
            command = [str(binary), "run", "--skip-tokenizer-init", *run_flags.split()]
            quiet = subprocess.DEVNULL
            with subprocess.Popen(command, cwd=folder, stdout=quiet, stderr=quiet) as client:
                if planted == "client":
                    starve(client)
        finally:
            mock.kill()


def logged_steps(folder: Path, since_unix_ns: int) -> list[tuple[int, float]]:
    """Returns the number of steps and their median time in milliseconds, for each of the mock's replicas."""
    ends: dict[int, list[int]] = {}
    for step in map(json.loads, (folder / "steps.jsonl").read_text(encoding="utf-8").splitlines()):
        if step["unix_ns"] > since_unix_ns:
            ends.setdefault(step["replica"], []).append(step["unix_ns"])
    return [(len(it), statistics.median(b - a for a, b in pairwise(it)) / 1e6) for it in ends.values()]


def explain(binary: Path, planted: str, folder: Path) -> Trial:
    command = [str(binary), "explain", "records.jsonl", "--json", "found.json"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    found = json.loads((folder / "found.json").read_text(encoding="utf-8"))
    causes = [finding["cause"] for finding in found["findings"]]
    engines = [found] if found["steps"] else found.get("per_engine", [])
    steps = [(it["steps"]["count"], it["steps"]["median_ms"]) for it in engines if it["steps"]]
    if not steps or planted == "own_time":
        return Trial(folder.name, planted, causes, False if steps else None)
    logged = logged_steps(folder, found["tokenwire"]["run_unix_ns"])
    # `explain` numbers the engines in its own way, so any pairing with the replicas may be the right one.
    are_right = len(steps) == len(logged) and any(
        all(abs(a / b - 1) <= 0.02 for pair in zip(steps, order, strict=True) for a, b in zip(*pair, strict=True))
        for order in permutations(logged)
    )
    return Trial(folder.name, planted, causes, are_right)


def row(planted: str, trials: list[Trial]) -> str:
    first = Counter(trial.causes[0] if trial.causes else "nothing" for trial in trials)
    alarms = Counter(cause for trial in trials for cause in trial.false_alarms)
    steps = Counter(trial.steps_are_right for trial in trials)
    cells = [
        planted,
        f"{sum(ROWS[planted] in trial.causes for trial in trials)}" if ROWS[planted] else "",
        *(", ".join(f"{name} {n}" for name, n in it.most_common()) or "0" for it in (first, alarms)),
        f"{steps[True]} / {steps[False]} / {steps[None]}",
    ]
    return f"| {' | '.join(cells)} |"


def print_summary(trials: list[Trial]) -> None:
    print()
    for trial in trials:
        if not trial.is_right or trial.false_alarms:
            print(f"{trial.name}: found {', '.join(trial.causes) or 'nothing'}")
    for label, outcomes in [
        ("Right first finding, where a cause was planted", [it.is_right for it in trials if ROWS[it.planted]]),
        ("Runs with a false alarm", [bool(it.false_alarms) for it in trials]),
    ]:
        if outcomes:
            print(f"{label}: {sum(outcomes)} of {len(outcomes)} ({statistics.mean(outcomes):.1%})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--each", type=int, default=12, help="settings for each row")
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS), metavar="ROW", help="only these rows")
    parser.add_argument("--jobs", type=int, default=1, help="trials at once; too many disturb each other's timing")
    files = parser.add_mutually_exclusive_group()
    files.add_argument("--keep", type=Path, help="a folder for each setting's files")
    files.add_argument("--kept", type=Path, help="explain all records in this folder from --keep, and run nothing")
    options = parser.parse_args()
    if options.kept and not any(options.kept.glob("*/records.jsonl")):
        parser.error(f"{options.kept} holds no records from --keep")
    binary, trials = options.binary.resolve(), []
    print("| Planted | Found | First finding | False alarms | Steps within 2% / off / null |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:
        for planted in options.rows:
            if options.kept:
                folders = sorted(options.kept.glob(f"*-{planted}"))
            else:
                first = options.seed + list(ROWS).index(planted) * options.each
                seeds = range(first, first + options.each)
                folders = [(options.keep or Path(scratch)) / f"{seed}-{planted}" for seed in seeds]
                list(pool.map(partial(record, binary, planted), seeds, folders))
            found = list(pool.map(partial(explain, binary, planted), folders))
            print(row(planted, found), flush=True)
            trials += found
    print_summary(trials)


if __name__ == "__main__":
    main()
