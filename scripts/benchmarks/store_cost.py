"""What the store costs as a study grows, how the parent's memory moves, and how long `show` takes at the end.

    python scripts/benchmarks/store_cost.py --knobs 215 --trials 2000

The objective is synthetic, and the sampler draws at random.
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

ROOT = Path(__file__).parents[2]
sys.path.insert(1, str(ROOT))

import optroute  # noqa: E402 (the checkout need not be installed)
from optroute.study.storage.sqlite import Database  # noqa: E402

REPORTS = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--knobs", type=int, default=215)
    parser.add_argument("--trials", type=int, default=2000)
    arguments = parser.parse_args()
    space = optroute.Space(optroute.Knob(f"knob_{number}", [0, 1, 2]) for number in range(arguments.knobs))
    stride, seconds, add = max(1, arguments.trials // REPORTS), [], Database.add

    def timed_add(store: Database, *trial: Any) -> None:
        started = time.monotonic(), time.process_time()
        add(store, *trial)
        seconds.append((time.monotonic() - started[0], time.process_time() - started[1]))
        if len(seconds) % stride == 0:
            wall, cpu = (1000 * statistics.mean(times) for times in zip(*seconds[-stride:], strict=True))
            memory = psutil.Process().memory_info().rss / 2**20
            print(f"{len(seconds):6} trials: {wall:4.1f} ms to store one, {cpu:.1f} ms of CPU, {memory:.1f} MiB")

    with tempfile.TemporaryDirectory() as folder, mock.patch.object(Database, "add", timed_add):
        optroute.minimize(lambda route: 1 + sum(route.values()), space, "random", arguments.trials, 0, study=folder)
        print(f"study.db: {Path(folder, 'study.db').stat().st_size / 2**20:.0f} MiB")
        for flags in ([], ["--json"]):
            started, used = time.monotonic(), sum(os.times()[2:4])
            command = [sys.executable, "-m", "optroute", "show", folder, *flags]
            subprocess.run(command, cwd=ROOT, capture_output=True, check=True)
            wall, cpu = time.monotonic() - started, sum(os.times()[2:4]) - used
            print(f"{' '.join(['show', *flags])}: {wall:.2f} s, {cpu:.2f} s of CPU")


if __name__ == "__main__":
    main()
