"""Times `tokenwire predict` on a grid of 100 points.

Usage: predict.py BINARY RECORDS...

It prints the time of the fit with one point, that of the whole grid, and how long the grid's runs would take.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COMMON = "--output-len 128 --random-range-ratio 0.5 --num-prompts 1000"
ONE_POINT = "--input-len 128 --max-concurrency 1"
GRID = "--input-len 128,256,512,768,1024,1536,2048,2560,3072,4096 --max-concurrency 1,2,4,8,12,16,24,32,48,64"


def predict(binary: str, records: list[str], flags: str) -> tuple[float, list[dict[str, float]]]:
    """Returns the seconds that the command took, and its points."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "predicted.json"
        began = time.monotonic()
        command = [binary, "predict", *records, *f"{COMMON} {flags}".split(), "--json", str(output)]
        subprocess.run(command, check=True, capture_output=True)
        return time.monotonic() - began, json.loads(output.read_text(encoding="utf-8"))["points"]


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    binary, *records = sys.argv[1:]
    one, _ = predict(binary, records, ONE_POINT)
    whole, points = predict(binary, records, GRID)
    running = sum(point["duration"] for point in points)
    print(f"The fit and one point: {one:.2f} s. The fit and {len(points)} points: {whole:.2f} s.")
    print(f"Running them would take {running / 3600:.1f} h, which is {running / whole:.0f} times as long.")


if __name__ == "__main__":
    main()
