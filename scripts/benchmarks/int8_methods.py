"""What smoothing, bias correction and clipping each save of INT8's error, simulated on the CPU.

    python -m scripts.benchmarks.int8_methods [NAME...]

The models are those that `python -m scripts.benchmarks.int8_models --steps export` leaves. One batch calibrates, and
the error is the relative L2 of the next one's logits, with every layer that TensorRT is offered in INT8.
"""

from __future__ import annotations

import sys
from dataclasses import replace

import numpy as np

from optroute.families.mixed_precision import forms
from optroute.families.mixed_precision.calibration import calibrations, ranges_for
from optroute.families.mixed_precision.guide import placements
from optroute.families.mixed_precision.offer import gains_on_a_gpu
from optroute.families.mixed_precision.parts import channel_axis
from optroute.families.mixed_precision.placement import sites_of
from optroute.families.mixed_precision.simulation import Session
from optroute.onnx_graph.editing import Graph
from scripts.benchmarks.int8_models import MODELS, OUT

COLUMNS = ("Model", "None", "Clipping", "Smoothing", "Smoothing and biases", "All three")


def errors(name: str) -> list[float]:
    stem = OUT / "models" / name
    graph, expected = Graph.load(stem.with_suffix(".onnx")), np.load(f"{stem}-references/001.npz")["logits"]
    seen, unseen = (dict(np.load(f"{stem}-samples/{number:03}.npz")) for number in range(2))
    weighted = (node for node in graph.nodes if channel_axis(graph, node) is not None)
    plan, sites = {node.output[0]: "int8" for node in weighted if gains_on_a_gpu(graph, node)}, sites_of(graph)
    ranges = ranges_for(graph, [], plan.keys(), sites)
    ranges.observe(seen)
    whole, clipped = calibrations(graph, ranges)
    bare = [replace(each, means={}, smoothings={}) for each in (whole, clipped)]
    placement = placements(site.kind for site in sites)[0]
    graphs = (
        forms.simulated(graph, plan, each, placement) for each in (*bare, replace(whole, means={}), whole, clipped)
    )
    return [
        np.linalg.norm(Session(each).run(unseen)["logits"] - expected) / np.linalg.norm(expected) for each in graphs
    ]


if __name__ == "__main__":
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    for model in sys.argv[1:] or MODELS:
        print(f"| {model} | {' | '.join(f'{error:.3f}' for error in errors(model))} |", flush=True)
