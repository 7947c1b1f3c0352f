#!/usr/bin/env python3
"""Plants a cause of slowness in the mock for each seed, and tabulates what `explain` finds."""

import argparse
import json
import random
import signal
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

CAUSES = ["prefill", "queue", "pause", "front_end", "nagle", "buffering", "cache_miss", "client"]
HEALTHY = ["nothing", "own_time"]
SECONDS = 3


@dataclass
class Trial:
    causes: list[str]
    # Whether the engine steps that `explain` found match the mock's log, or None if it found no steps.
    steps_are_right: bool | None


def draw_flags(planted: str, seed: int) -> tuple[str, str]:
    """Draws random settings with the cause `planted`. Returns the flags of the mock and the flags of the run."""
    draw = random.Random(seed)
    step, streams = draw.uniform(4, 30), draw.choice([4, 8, 16, 32])
    output, prompt = min(draw.choice([24, 48, 96]), int(700 / step)), draw.choice([8, 16, 32])
    per_token, is_open, extra = draw.choice([0, 0.005, 0.01]), draw.random() < 0.35, ""
    lengths = f"--random-range-ratio {draw.choice([0.25, 0.5])}"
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
    timing = f"--step-ms {step:.2f} --step-log steps.jsonl"
    if planted == "own_time":
        timing = f"--itl-ms {step:.2f} --ttft-ms {draw.randint(10, 100)}"
    rate = streams / (output * step / 1000)
    load = f"--request-rate {rate:.2f}" if is_open else f"--max-concurrency {streams}"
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


def run_trial(binary: Path, planted: str, seed: int, folder: Path) -> Trial:
    mock_flags, run_flags = draw_flags(planted, seed)
    command = [str(binary), "mock", "--port", "0", *mock_flags.split()]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as mock:
        try:
            assert mock.stdout
            url = mock.stdout.readline().split()[-1]
            run_flags += f" --base-url {url} --duration {SECONDS} --records records.jsonl"
            command = [str(binary), "run", "--skip-tokenizer-init", *run_flags.split()]
            quiet = subprocess.DEVNULL
            with subprocess.Popen(command, cwd=folder, stdout=quiet, stderr=quiet) as client:
                if planted == "client":
                    starve(client)
        finally:
            mock.kill()
    command = [str(binary), "explain", "records.jsonl", "--json", "found.json"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    found = json.loads((folder / "found.json").read_text(encoding="utf-8"))
    causes, steps = [finding["cause"] for finding in found["findings"]], found["steps"]
    if steps is None or planted == "own_time":
        return Trial(causes, None if steps is None else False)
    lines = (folder / "steps.jsonl").read_text(encoding="utf-8").splitlines()
    ends = [json.loads(line)["unix_ns"] for line in lines]
    ends = [end for end in ends if end > found["tokenwire"]["run_unix_ns"]]
    median = statistics.median(b - a for a, b in pairwise(ends)) / 1e6
    errors = steps["count"] / len(ends) - 1, steps["median_ms"] / median - 1
    return Trial(causes, all(abs(error) <= 0.02 for error in errors))


def row(planted: str, trials: list[Trial]) -> str:
    first = Counter(trial.causes[0] if trial.causes else "nothing" for trial in trials)
    # A prompt that misses the cache also stalls other streams, so "prefill" is no false alarm there.
    true = {planted, "prefill"} if planted == "cache_miss" else {planted}
    alarms = Counter(cause for trial in trials for cause in trial.causes if cause not in true)
    steps = Counter(trial.steps_are_right for trial in trials)
    cells = [
        planted,
        f"{sum(planted in trial.causes for trial in trials)}" if planted in CAUSES else "",
        *(", ".join(f"{name} {n}" for name, n in it.most_common()) or "0" for it in (first, alarms)),
        f"{steps[True]} / {steps[False]} / {steps[None]}",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--each", type=int, default=12, help="settings for each row")
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--keep", type=Path, help="a folder for each setting's files")
    options = parser.parse_args()
    print("| Planted | Found | First finding | False alarms | Steps within 2% / off / null |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for nth, planted in enumerate(HEALTHY + CAUSES):
            trials = []
            for seed in range(options.seed + nth * options.each, options.seed + (nth + 1) * options.each):
                folder = (options.keep or Path(scratch)) / f"{seed}-{planted}"
                folder.mkdir(parents=True)
                trials.append(run_trial(options.binary.resolve(), planted, seed, folder))
            print(row(planted, trials), flush=True)


if __name__ == "__main__":
    main()
