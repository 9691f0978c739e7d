"""Where a model's time goes, and whether its attention is fused."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from optroute.backends.layers import Layer
from optroute.backends.model import Runner
from optroute.backends.serving import batch_of
from optroute.evaluation.base import Evaluation, Measurement, Request
from optroute.workers.device import Exclusive
from optroute.workload.batches import inputs_for
from optroute.workload.model.attention import AttentionCount, count_attention
from optroute.workload.types import Workload


@dataclass(frozen=True)
class LayerProfiling(Evaluation):
    """At the heaviest shape of the traffic. It spoils the runner for timing, so it gets a job of its own."""

    workload: Workload

    def evaluate(self, runner: Runner, request: Request, exclusive: Exclusive) -> Measurement:
        with exclusive():
            layers = runner.time_layers(inputs_for(self.workload.traffic[0], batch_of(request.route)))
        return Measurement(details=layer_profile(layers, count_attention(self.workload.model)))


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
