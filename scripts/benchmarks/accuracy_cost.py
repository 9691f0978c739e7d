"""The processor time and memory that the default accuracy rule takes for one output, on synthetic values.

python scripts/benchmarks/accuracy_cost.py
"""

from __future__ import annotations

import time
import tracemalloc

import numpy as np

from optroute.accuracy.comparison import Sample
from optroute.accuracy.metrics import DEFAULT_METRIC, difference

SHAPES = [(32, 1000), (8, 128, 384), (1, 84, 8400), (4_000_000,), (8, 3, 512, 512), (1, 512, 50257)]

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    tracemalloc.start()
    for shape in SHAPES:
        reference = rng.standard_normal(shape, np.float32)
        sample = Sample({"y": reference + 1e-3 * rng.standard_normal(shape, np.float32)}, {"y": reference})
        tracemalloc.reset_peak()
        held, started = tracemalloc.get_traced_memory()[0], time.process_time()
        difference(DEFAULT_METRIC, "y", sample)
        seconds, peak = time.process_time() - started, tracemalloc.get_traced_memory()[1] - held
        print(f"{shape!s:20}{seconds:6.2f} s{peak / 2**20:8.0f} MiB")
