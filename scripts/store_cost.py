"""What the store costs as a study grows, how the parent's memory moves, and how long `show` takes at the end.

    python scripts/store_cost.py --knobs 215 --trials 2000

The objective is synthetic and the sampler draws at random, so nearly all the time is the loop's and the store's.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[1]
sys.path.insert(1, str(ROOT))

import optroute  # noqa: E402 (the checkout need not be installed)

REPORTS = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--knobs", type=int, default=215)
    parser.add_argument("--trials", type=int, default=2000)
    arguments = parser.parse_args()
    space = optroute.Space(optroute.Knob(f"knob_{number}", [0, 1, 2]) for number in range(arguments.knobs))
    stride, calls, since = max(1, arguments.trials // REPORTS), 0, (0.0, 0.0)

    def objective(route: Mapping[str, int]) -> float:
        nonlocal calls, since
        calls += 1
        if calls == 1 or calls % stride == 0:
            now, memory = (time.monotonic(), time.process_time()), psutil.Process().memory_info().rss / 2**20
            if calls > 1:
                wall, cpu = (1000 * (new - old) / stride for new, old in zip(now, since, strict=True))
                print(f"{calls:6} trials: {wall:5.1f} ms a trial, {cpu:5.1f} ms of CPU, {memory:.1f} MiB", flush=True)
            since = now
        return 1 + sum(route.values())

    with tempfile.TemporaryDirectory() as folder:
        optroute.minimize(objective, space, "random", arguments.trials, 0, study=folder)
        print(f"study.db: {Path(folder, 'study.db').stat().st_size / 2**20:.0f} MiB")
        for flags in ([], ["--json"]):
            started, used = time.monotonic(), sum(os.times()[2:4])
            command = [sys.executable, "-m", "optroute", "show", folder, *flags]
            subprocess.run(command, cwd=ROOT, capture_output=True, check=True)
            wall, cpu = time.monotonic() - started, sum(os.times()[2:4]) - used
            print(f"{' '.join(['show', *flags])}: {wall:.2f} s, {cpu:.2f} s of CPU")


if __name__ == "__main__":
    main()
