"""What a model's tensors hold on the samples. The graph reduces each itself, so none is kept whole."""

from __future__ import annotations

import math
import threading
from collections import Counter
from collections.abc import Iterable, Mapping, Set

import numpy as np

from optroute.accuracy.comparison import Tensors
from optroute.families.mixed_precision.parts import channel_axis
from optroute.families.mixed_precision.simulation import Session
from optroute.families.mixed_precision.smoothing import Channels
from optroute.families.mixed_precision.types import Part
from optroute.onnx_graph.editing import Edit, Graph

_MASK_FILL = -1e8
"""A lower value only hides a position from a softmax, which it does as minus infinity too."""
_DRAWN = 2**16
_CLIPPED_SHARE = 2e-5
_LEAST_IN_A_CHANNEL = 32
"""Fewer values say little about a channel, and their mean, which the study stores, could give a sample away."""
_AXES_AS_INPUT = 18
_WORK_OF_ELEMENT = 30
"""Reading and writing one takes about as long as so many multiplications."""
_WORK_OF_CONVERTING = 250
"""The same for an element that enters or leaves INT8, going by one FP16 layer in an INT8 ResNet-18 on an H100."""


class Ranges:
    def __init__(self, graph: Graph, parts: Iterable[Part], calibrated: Set[str], axes: Mapping[str, int]) -> None:
        """`axes` has the tensors to follow channel by channel, each with 1 or -1."""
        self._graph, edit = graph, Edit(graph)
        nodes = [graph.producers[name] for part in parts for name in part.nodes]
        watched = {name for node in nodes for name in graph.floats([*node.input, *node.output])} | calibrated
        watched = {name for name in watched if graph.constant(name) is None}
        self._probes: dict[str, dict[str, str]] = {}
        """For each tensor, the outputs that tell of it."""
        for node in (None, *graph.nodes):
            names = edit.keep(node).output if node else sorted(watched - set(graph.producers))
            for name in filter(watched.__contains__, names):
                self._probes[name] = _probe(edit, name, graph.opset, name in calibrated, axes.get(name))
        self._session = Session(graph.edited(edit, [name for each in self._probes.values() for name in each.values()]))
        self._lock = threading.Lock()
        self._extremes: dict[str, tuple[float, float]] = {}
        self._shapes: dict[str, list[int]] = {}
        self._clipped: dict[str, list[np.ndarray]] = {name: [] for name in calibrated}
        self._channels: dict[str, list[np.ndarray]] = {name: [] for name in axes}
        self._in_a_channel: Counter[str] = Counter()

    def observe(self, inputs: Tensors) -> None:
        """It may be called from several threads."""
        outputs = self._session.run(inputs)
        with self._lock:
            for name, probe in self._probes.items():
                found = {key: outputs[output] for key, output in probe.items()}
                low, high = self._extremes.get(name, (0.0, 0.0))
                self._extremes[name] = (
                    float(_finite(found["low"]).min(initial=low)),
                    float(_finite(found["high"]).max(initial=high)),
                )
                self._shapes.setdefault(name, found["shape"].tolist())
                if "drawn" in found and (drawn := _finite(found["drawn"])).size:
                    self._clipped[name].append(np.quantile(drawn, [_CLIPPED_SHARE, 1 - _CLIPPED_SHARE]))
                if "mean" in found and found["shape"].all():
                    self._channels[name].append(np.array([found[key] for key in ("low", "high", "mean", "square")]))
                    self._in_a_channel[name] += found["shape"].prod() // found["mean"].size

    def largest(self, part: Part) -> float:
        nodes = map(self._graph.producers.__getitem__, part.nodes)
        extremes = (self._extremes.get(name, ()) for node in nodes for name in (*node.input, *node.output))
        return rounded(max((abs(value) for pair in extremes for value in pair if value > _MASK_FILL), default=0.0))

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
        """Ranges to quantise to: from the lowest to the highest value, and with the rarest ones clipped.

        Attention's weights are clipped in both, since one near 1 would round most of the others to 0.
        """
        whole = {name: self._extremes.get(name, (0.0, 0.0)) for name in self._clipped}
        clipped = {name: tuple(np.mean(seen, axis=0).tolist()) for name, seen in self._clipped.items() if seen}
        weights = {name: clipped[name] for name in clipped if self._is_from_softmax(name)}
        candidates = [whole | weights, whole | clipped]
        return [{name: (rounded(low), rounded(high)) for name, (low, high) in each.items()} for each in candidates]

    def channels(self) -> dict[str, Channels]:
        found = {}
        for name, seen in self._channels.items():
            if self._in_a_channel[name] >= _LEAST_IN_A_CHANNEL:
                low, high, mean, square = np.stack(seen, axis=1)
                variance = np.maximum(square.mean(axis=0) - mean.mean(axis=0) ** 2, 0)
                found[name] = Channels(low.min(axis=0), high.max(axis=0), mean.mean(axis=0), variance)
        return found

    def _is_from_softmax(self, name: str) -> bool:
        """Also behind a guard against NaN."""
        node = self._graph.producers.get(name)
        if node and node.op_type == "Where":
            return self._is_from_softmax(node.input[2])
        return node is not None and node.op_type == "Softmax"


def rounded(value: float) -> float:
    """The study stores it, and an exact one can be a sample's value."""
    return float(f"{value:.3g}")


def _finite(values: np.ndarray) -> np.ndarray:
    """Padding may hold NaN or an infinity. Neither has a scale, and a layer that needs them shows it in its error."""
    return values[np.isfinite(values)]


def _probe(edit: Edit, name: str, opset: int, draws: bool, axis: int | None) -> dict[str, str]:
    def whole(*values: int) -> str:
        return edit.constant(f"{name}/sizes", np.array(values, np.int64))

    def reduced(operator: str, tensor: str, axis: int) -> str:
        if opset < _AXES_AS_INPUT:
            return edit.add(operator, tensor, axes=[axis], keepdims=0)
        return edit.add(operator, tensor, whole(axis), keepdims=0)

    found = {"shape": edit.add("Shape", name)}
    if draws:  # The step is odd, so that it meets every channel.
        size = edit.add("Reshape", edit.add("Size", name), whole(1))
        step = edit.add("Add", edit.add("Mul", edit.add("Div", size, whole(2 * _DRAWN)), whole(2)), whole(1))
        found["drawn"] = edit.add("Slice", edit.add("Reshape", name, whole(-1)), whole(0), size, whole(0), step)
    if axis is None:  # Row by row, all cores share the work, and a row that is not finite can be left out afterwards.
        rows = edit.add("Unsqueeze", name, whole(0)) if opset >= 13 else edit.add("Unsqueeze", name, axes=[0])
        return found | {"low": reduced("ReduceMin", rows, -1), "high": reduced("ReduceMax", rows, -1)}
    zero, infinity = (edit.constant(f"{name}/{value}", np.array(value, np.float32)) for value in (0.0, np.inf))
    finite = edit.add("Where", edit.add("Less", edit.add("Abs", name), infinity), name, zero)
    # A convolution's input is reduced over its pixels, and then over its batch.
    values = edit.add("Reshape", finite, whole(0, 0, -1)) if axis == 1 else edit.add("Flatten", finite, axis=-1)
    squares = edit.add("Mul", values, values)
    steps = {"low": ("Min", values), "high": ("Max", values), "mean": ("Mean", values), "square": ("Mean", squares)}
    for key, (reduction, tensor) in steps.items():
        operator = f"Reduce{reduction}"
        found[key] = reduced(operator, reduced(operator, tensor, 2) if axis == 1 else tensor, 0)
    return found
