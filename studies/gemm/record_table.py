"""Record every route of a part of study.toml's space, as a table that `optroute compare` replays.

    python studies/gemm/record_table.py TABLE.csv

A study starts CUDA afresh for each route, which takes ten times as long as timing it. Here one process times them
all, in several rounds of shuffled order.
"""

import csv
import itertools
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from optroute.api import tune
from optroute.api.planning import set_up
from optroute.backends.command.results import read_metrics
from optroute.errors import RouteFailed
from optroute.study.events import Listener

HERE = Path(__file__).absolute().parent
PART = {
    "bm": [64, 128, 256],
    "bn": [64, 128],
    "bk": [8, 16, 32],
    "tm": [8, 16],
    "spare_registers": [40, 64, 128],
    "async_b": [0, 1],
    "ptxas.register-usage-level": [5, 10],
}
ROUNDS, SECONDS_A_ROUND = 3, 0.02


def build(backend, route, cubin):
    cubin.parent.mkdir()
    started, failure = time.monotonic(), ""
    try:
        backend.build(route, cubin)
    except RouteFailed as error:
        failure = error.failure
    return {"failure": failure, "build_seconds": round(time.monotonic() - started, 2)}


def time_all(cubins):
    """Each cubin with its line of output."""
    command = [HERE / "bench", str(SECONDS_A_ROUND), *cubins]
    lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    return zip(cubins, lines, strict=True)


def record(backend, default, scratch):
    parts = [dict(zip(PART, values, strict=True)) for values in itertools.product(*PART.values())]
    parts.sort(key=lambda part: default | part != default)
    cubins = [scratch / str(number) / backend.artifact_name for number in range(len(parts))]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        builds = threads.map(partial(build, backend), [default | part for part in parts], cubins)
        rows = dict(zip(cubins, builds, strict=True))
    latencies = {cubin: [] for cubin in cubins if not rows[cubin]["failure"]}
    for seed in range(ROUNDS):
        for cubin, line in time_all(random.Random(seed).sample(list(latencies), len(latencies))):
            try:
                latencies[cubin].append(read_metrics(line)["latency"])
            except RouteFailed as error:
                rows[cubin]["failure"] = error.failure
    for part, (cubin, row) in zip(parts, rows.items(), strict=True):
        value = "" if row["failure"] else statistics.median(latencies[cubin])
        yield {"value": value, **row, **{f"knob.{name}": setting for name, setting in part.items()}}


def main(table):
    settings = tune.settings_for(HERE / "study.toml", {})
    with set_up(settings, Listener()) as setup, tempfile.TemporaryDirectory() as scratch:
        rows = list(record(setup.backend, setup.description.space.default, Path(scratch)))
    with table.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    values = [row["value"] for row in rows if not row["failure"]]
    print(
        f"{len(rows)} routes, {len(rows) - len(values)} failed. Default {rows[0]['value']} ms, best {min(values)} ms."
    )


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
