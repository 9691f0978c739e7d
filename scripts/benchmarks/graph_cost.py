"""The time and memory that finding and writing the forms of a graph take, by its number of nodes.

    python -m scripts.benchmarks.graph_cost 500 5000

Each graph is a synthetic stack of masked attention layers with dynamic shapes. Memory is the peak of Python objects.
"""

from __future__ import annotations

import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import onnx

from optroute.families.graph.finding import find_sites
from optroute.families.graph.sites import OPSET_23, PLAIN
from optroute.families.graph.spelling import respelt
from optroute.onnx_graph.editing import Graph
from tests.support.attention import layer


def stack(path: Path, nodes: int) -> int:
    """Gives the number of layers."""
    model = onnx.load(layer(path, scale="from shape", mask="causal and padding"))
    one = list(model.graph.node)
    own, layers = {name for node in one for name in node.output}, round(nodes / len(one))
    del model.graph.node[:]
    for number in range(layers):
        names = {name: f"{name}_{number}" for name in own} | ({"x": f"y_{number - 1}"} if number else {})
        for node in one:
            copy = model.graph.node.add()
            copy.CopyFrom(node)
            copy.input[:], copy.output[:] = ([names.get(n, n) for n in side] for side in (node.input, node.output))
    model.graph.output[0].name = f"y_{layers - 1}"
    onnx.save(model, path)
    return layers


def cost(work: Callable[[], object]) -> str:
    """Tracing slows the work, so it runs once for its time and once for its memory."""
    started = time.process_time()
    work()
    seconds = time.process_time() - started
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{seconds:.2f} s and {peak / 2**20:.1f} MiB"


def main(sizes: list[int]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        model, rewritten = Path(folder, "model.onnx"), Path(folder, "rewritten.onnx")
        for nodes in sizes:
            layers = stack(model, nodes)
            found = find_sites(model).attention
            print(f"{nodes:,} nodes, {len(found)} of {layers} layers found: {cost(lambda: find_sites(model))}")
            for form in (PLAIN, OPSET_23):
                print(f"  {form}: {cost(lambda: respelt(Graph.load(model), found, form).save(rewritten))}")  # noqa: B023


if __name__ == "__main__":
    main(list(map(int, sys.argv[1:])) or [500, 5000])
