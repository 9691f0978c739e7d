"""Where an artifact's time goes, from a runtime's profiler."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from optroute.workload.model.attention import AttentionCount

_LEAST_RUNS, _MOST_RUNS = 2, 30
_SECONDS = 0.2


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
    """The one of median length. The first run only warms up."""
    by_length = sorted(runs[1:], key=lambda run: sum(layer.milliseconds for layer in run))
    return by_length[(len(by_length) - 1) // 2]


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
