"""Where an artifact's time goes, from a runtime's profiler."""

from __future__ import annotations

import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from optroute.workload.model.attention import AttentionCount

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


def layer_profile(layers: Sequence[Layer], attention: AttentionCount) -> dict[str, Any]:
    """The record's `LayerProfile`, in which the launches of one name are added up."""
    totals: dict[tuple[str, str], float] = defaultdict(float)
    for name, kind, milliseconds in layers:
        totals[name, kind] += milliseconds
    slowest_first = sorted(totals.items(), key=lambda total: -total[1])
    return {
        "layers": [Layer(name, kind, round(total, 6))._asdict() for (name, kind), total in slowest_first],
        "attention": _fusion(layers, attention) if attention.layers else None,
    }


def _fusion(layers: Sequence[Layer], attention: AttentionCount) -> str:
    fused = sum(layer.kind.endswith("Attention") for layer in layers)
    if sum(layer.kind == "Softmax" for layer in layers) > attention.other_softmaxes:
        return "partly fused" if fused else "unfused"
    return "fused" if fused >= attention.layers else "unknown"
