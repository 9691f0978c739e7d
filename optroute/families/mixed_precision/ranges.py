"""What a model's tensors hold on the samples. The graph reduces each itself, so none is kept whole."""

from __future__ import annotations

import math
from collections.abc import Iterable, Set
from dataclasses import dataclass

import numpy as np

from optroute.accuracy.comparison import Tensors
from optroute.families.mixed_precision.parts import channel_axis
from optroute.families.mixed_precision.simulation import Session
from optroute.families.mixed_precision.types import Part
from optroute.onnx_graph.editing import Edit, Graph

_MASK_FILL = -1e8
"""A lower value only hides a position from a softmax, which it does as minus infinity too."""
_DRAWN = 2**16
_CLIPPED_SHARES = (2e-5, 2e-4)
_WORK_OF_ELEMENT = 30
"""Reading and writing one takes about as long as so many multiplications."""
_WORK_OF_CONVERTING = 250
"""The same for an element that enters or leaves INT8, going by one FP16 layer in an INT8 ResNet-18 on an H100."""


@dataclass(frozen=True)
class _Probe:
    """The names of the outputs that tell of one tensor."""

    low: str
    high: str
    shape: str
    drawn: str


class Ranges:
    def __init__(self, graph: Graph, parts: Iterable[Part], calibrated: Set[str]) -> None:
        self._graph, edit = graph, Edit(graph)
        nodes = [graph.producers[name] for part in parts for name in part.nodes]
        watched = {name for node in nodes for name in graph.floats([*node.input, *node.output])} | calibrated
        watched = {name for name in watched if graph.constant(name) is None}
        self._probes = {name: _probe(edit, name, name in calibrated) for name in sorted(watched - set(graph.producers))}
        for node in graph.nodes:
            edit.keep(node)
            self._probes |= {name: _probe(edit, name, name in calibrated) for name in node.output if name in watched}
        outputs = [name for probe in self._probes.values() for name in vars(probe).values() if name]
        self._session = Session(graph.edited(edit, outputs))
        self._extremes: dict[str, tuple[float, float]] = {}
        self._shapes: dict[str, list[int]] = {}
        self._clipped: dict[str, list[np.ndarray]] = {name: [] for name in calibrated}

    def observe(self, inputs: Tensors) -> None:
        found = self._session.run(inputs)
        for name, probe in self._probes.items():
            low, high = self._extremes.get(name, (0.0, 0.0))
            self._extremes[name] = min(low, float(found[probe.low])), max(high, float(found[probe.high]))
            self._shapes.setdefault(name, found[probe.shape].tolist())
            if probe.drawn and (drawn := found[probe.drawn][np.isfinite(found[probe.drawn])]).size:
                self._clipped[name].append(np.quantile(drawn, [(s, 1 - s) for s in _CLIPPED_SHARES]))

    def largest(self, part: Part) -> float:
        nodes = map(self._graph.producers.__getitem__, part.nodes)
        extremes = (self._extremes.get(name, ()) for node in nodes for name in (*node.input, *node.output))
        return _rounded(max((abs(value) for pair in extremes for value in pair if value > _MASK_FILL), default=0.0))

    def work(self, part: Part) -> float:
        """About as many multiplications as take its time, on the first sample."""
        graph, total = self._graph, 1.0
        for node in map(graph.producers.__getitem__, part.nodes):
            weights = graph.computed(node.input[1]) if (axis := channel_axis(graph, node)) is not None else None
            each = _WORK_OF_ELEMENT if weights is None else weights.size // weights.shape[axis or 0]
            total += each * math.prod(self._shapes[node.output[0]])
        return total

    def borders(self, parts: Iterable[Part]) -> dict[tuple[str, str], float]:
        """For convolutions that follow one another, the work of converting the largest tensor between them."""
        graph, found = self._graph, {}
        part_of = {node: part.name for part in parts if part.kind == "conv" for node in part.nodes}
        latest: dict[str, tuple[int, str, int]] = {}
        """By tensor: the last convolution before it, by position and part, and the largest size since."""
        for position, node in enumerate(graph.nodes):
            name, before = node.output[0], max(filter(None, map(latest.get, node.input)), default=None)
            size = math.prod(self._shapes.get(name, [0]))
            if name in part_of and channel_axis(graph, node) is not None:
                latest[name] = position, part_of[name], size
                if before and before[1] != part_of[name]:
                    found[before[1], part_of[name]] = float(_WORK_OF_CONVERTING * before[2])
            elif before and name in graph.data:
                latest[name] = (*before[:2], max(before[2], size))
        return found

    def candidates(self) -> list[dict[str, tuple[float, float]]]:
        """Ranges to quantise to: from the lowest to the highest value, and then with the rarest ones clipped."""
        whole = {name: self._extremes.get(name, (0.0, 0.0)) for name in self._clipped}
        means = {name: np.mean(seen, axis=0).tolist() for name, seen in self._clipped.items() if seen}
        clipped = ({name: tuple(mean[at]) for name, mean in means.items()} for at in range(len(_CLIPPED_SHARES)))
        candidates = [whole, *(whole | ranges for ranges in clipped)]
        return [{name: (_rounded(low), _rounded(high)) for name, (low, high) in each.items()} for each in candidates]


def _rounded(value: float) -> float:
    """The study stores it, and an exact one can be a sample's value."""
    return float(f"{value:.3g}")


def _probe(edit: Edit, name: str, draws: bool) -> _Probe:
    def whole(value: int) -> str:
        return edit.constant(f"{name}/{value}", np.array([value], np.int64))

    drawn = ""
    if draws:  # The step is odd, so that it meets every channel.
        size = edit.add("Reshape", edit.add("Size", name), whole(1))
        step = edit.add("Add", edit.add("Mul", edit.add("Div", size, whole(2 * _DRAWN)), whole(2)), whole(1))
        drawn = edit.add("Slice", edit.add("Reshape", name, whole(-1)), whole(0), size, whole(0), step)
    # Padding may hold NaN or an infinity. Neither has a scale, and the sensitivities show whether a layer needs them.
    zero, infinity = (edit.constant(f"{name}/{value}", np.array(value, np.float32)) for value in (0.0, np.inf))
    finite = edit.add("Where", edit.add("Less", edit.add("Abs", name), infinity), name, zero)
    low, high = (edit.add(reduction, finite, keepdims=0) for reduction in ("ReduceMin", "ReduceMax"))
    return _Probe(low, high, edit.add("Shape", name), drawn)
