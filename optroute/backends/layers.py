"""What a runtime's profiler gives: the time of each layer in a typical run."""

from __future__ import annotations

import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_LEAST_RUNS, _MOST_RUNS = 2, 30
_SECONDS = 0.3


class Layer(NamedTuple):
    """One launch of a layer, a fused region or a kernel."""

    name: str
    kind: str
    """`Softmax` for a softmax on its own, and a name that ends in `Attention` for a whole fused attention."""
    milliseconds: float


def profiled_runs() -> Iterator[int]:
    """Run once for each of these."""
    started = time.monotonic()
    for run in range(_MOST_RUNS):
        if run >= _LEAST_RUNS and time.monotonic() - started > _SECONDS:
            return
        yield run


def typical_run(runs: Sequence[Sequence[Layer]]) -> Sequence[Layer]:
    """Each launch with the median of its times. The first run only warms up."""
    times = defaultdict(list)
    for run in runs[1:]:
        launches: Counter[str] = Counter()
        for name, kind, milliseconds in run:
            launches[name] += 1
            times[name, kind, launches[name]].append(milliseconds)
    return [Layer(name, kind, statistics.median_low(each)) for (name, kind, _), each in times.items()]
