"""SmoothQuant: a tensor's largest channels are divided by factors, and the weights that read them are multiplied.

In FP32 that changes nothing, and in INT8 the other channels get finer steps. The division is folded into the norm or
the layer that gives the tensor. Where something else reads that too, as after BERT's norms, it is a Mul of its own.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from onnx import NodeProto

from optroute.families.mixed_precision.parts import channel_axis, input_axis, units_of
from optroute.families.mixed_precision.placement import Uses, uses_at
from optroute.families.mixed_precision.types import ACTIVATION, RESIDUAL, Calibration, Site, Smoothing
from optroute.onnx_graph.editing import Edit, Graph

_STRENGTHS = (0.5, 0.75, 0.9)
"""At full strength every channel ends at the limit, so unseen samples are clipped in all of them."""
_QUIET, _QUIET_IF_SPARSE = 0.5, 0.99
"""This share of the channels is left alone. An activation's are seldom on, so the samples miss their peaks."""
_WORTH_IT, _WORTH_A_PASS = 0.8, 0.33
"""The share of the noise that smoothing may leave, where it is free and where it takes a Mul after an activation."""
_PASSING = ("Relu", "MaxPool")
"""A factor passes through these, and what lies outside the range of their output makes no difference to it."""
_Constants = dict[tuple[str, int], int]
"""Constants by their node and position, each with the axis of its channels."""


class Channels(NamedTuple):
    """What each channel of a tensor holds on the samples."""

    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    variance: np.ndarray


def smoothings(graph: Graph, sites: Sequence[Site], channels: Mapping[str, Channels]) -> dict[str, Smoothing]:
    """For each tensor that gains from it, the strength that leaves the least noise in the layers that read it."""
    free = {node.output[0] for unit in units_of(graph) if unit.kind == "norm" for node in unit.nodes}
    free |= {name for site in sites if site.kind == RESIDUAL for name in uses_at(graph, site).values()}
    sparse = {graph.producers[site.node].input[0] for site in sites if site.kind == ACTIVATION}
    shared, found = _sharing_weights(graph), {}
    for name, held in channels.items():
        layers, axes = _layers_reading(graph, name), _axes(graph, name)
        is_folded = len(layers) == len(graph.readers[name]) and _source(graph, name, shared)
        has_place = is_folded or (name in free | sparse and 1 not in axes)
        if has_place and axes in ({1}, {-1}, set()) and shared.isdisjoint(layer.output[0] for layer in layers):
            found[name] = _best(held, [_by_channels(graph, layer) for layer in layers], name in sparse)
    return {name: smoothing for name, smoothing in found.items() if smoothing}


def smoothed(graph: Graph, uses: Uses, calibration: Calibration, tensors: Set[str]) -> tuple[Graph, Uses, Calibration]:
    """The graph with these tensors smoothed, and the uses and the calibration as they are in that graph."""
    edit, shared, uses = Edit(graph), _sharing_weights(graph), dict(uses)
    ranges, means = dict(calibration.ranges), dict(calibration.means)
    scaled: dict[tuple[str, int], list[tuple[np.ndarray, int]]] = {}
    inputs: dict[tuple[str, int], str] = {}
    for name in sorted(tensors):
        factors, limits = np.array(calibration.smoothings[name].factors, np.float32), calibration.smoothings[name][1:]
        layers = _layers_reading(graph, name)
        reads = [(node, at) for (node, at), tensor in uses.items() if tensor == name == graph.producers[node].input[at]]
        others = [use for use in reads if graph.producers[use[0]] not in layers]
        source = len(layers) + len(others) == len(graph.readers[name]) and _source(graph, name, shared)
        if source:
            new, (constants, passed) = name, source
            ranges |= dict.fromkeys(passed, limits)
            for place, axis in constants.items():
                scaled.setdefault(place, []).append((1 / factors, axis))
        else:
            new = edit.add("Mul", name, edit.constant(f"{name}/smoothing", 1 / factors))
        ranges[new], means[new] = limits, tuple(np.divide(means.get(name, 0), factors).tolist())
        for layer in layers:
            inputs[layer.output[0], 0] = new
            uses |= {use: new for use in [(layer.output[0], 0)] if use in uses}
            scaled.setdefault((layer.output[0], 1), []).append((factors, 1 - (channel_axis(graph, layer) or 0)))
        for use in others:  # Q/DQ goes between the two.
            inputs[use] = edit.add("Mul", new, edit.constant(f"{name}/restoring", factors))
            del uses[use]
            uses[inputs[use], 0] = new
    for (node, at), steps in scaled.items():
        value = graph.computed(name := graph.producers[node].input[at])
        assert value is not None
        for factors, axis in steps:
            value = value * factors.reshape(-1, *[1] * (value.ndim - 1 - axis % value.ndim))
        inputs[node, at] = edit.constant(f"{name}/smoothed", value)
    for old in graph.nodes:
        edit.keep(old).input[:] = [inputs.get((old.output[0], at), name) for at, name in enumerate(old.input)]
    return graph.edited(edit), uses, replace(calibration, ranges=ranges, means=means)


def _best(held: Channels, weights: Sequence[np.ndarray], is_sparse: bool) -> Smoothing | None:
    peaks = np.maximum(held.high, -held.low)
    if (floor := np.quantile(peaks, _QUIET_IF_SPARSE if is_sparse else _QUIET)) <= 0:
        return None
    sizes = [(np.abs(each).max(axis=2), each.shape[2]) for each in weights]
    gains = sum(np.einsum("oit,oit->i", each, each) for each in weights) if weights else 1.0

    def noise(factors: np.ndarray) -> float:
        """Rounding adds noise in proportion to the square of its step: the tensor's, and each output channel's."""
        own = np.sum(np.square((peaks / factors).max() * factors) * gains)
        steps = sum(taps * np.square((size * factors).max(axis=1)).sum() for size, taps in sizes)
        return own + steps * np.sum(held.variance / factors**2)

    # The study stores the factors, and exact ones could give a sample's values away.
    candidates = [np.exp2(np.rint(8 * power * np.log2(np.maximum(peaks / floor, 1))) / 8) for power in _STRENGTHS]
    best = min((each.round(2) for each in candidates), key=lambda each: noise(each.astype(np.float32)))
    if not noise(best) < (_WORTH_A_PASS if is_sparse else _WORTH_IT) * noise(np.ones_like(peaks)):
        return None
    low, high = (float(f"{limit:.3g}") for limit in ((held.low / best).min(), (held.high / best).max()))
    return Smoothing(tuple(round(factor, 2) for factor in best.tolist()), low, high)


def _by_channels(graph: Graph, layer: NodeProto) -> np.ndarray:
    """A layer's weights, by output channel, input channel and tap."""
    weights = graph.computed(layer.input[1])
    assert weights is not None
    weights = weights.T if channel_axis(graph, layer) else weights
    return weights.reshape(*weights.shape[:2], -1)


def _layers_reading(graph: Graph, name: str) -> list[NodeProto]:
    return [node for node in graph.readers[name] if node.input[0] == name and input_axis(graph, node)]


def _axes(graph: Graph, name: str) -> set[int | None]:
    """The axes that the layers which read a tensor take for its channels. None is for a layer that is not plain."""
    return {input_axis(graph, node) for node in graph.readers[name] if channel_axis(graph, node) is not None}


def _source(graph: Graph, name: str, shared: Set[str]) -> tuple[_Constants, list[str]] | None:
    """The constants that scale a tensor's channels and nothing else, with the tensors from there on."""
    constants: _Constants = {}
    passed: list[str] = []
    axis = 1 if 1 in _axes(graph, name) else -1
    while (node := graph.producers.get(name)) and name not in {*graph.outputs, *shared} and len(node.output) == 1:
        if passed and not graph.sole_reader(name):
            break
        passed.append(name)
        values = {at: graph.computed(each) for at, each in enumerate(node.input) if each and each not in graph.data}
        vectors = [at for at, value in values.items() if value is not None and value.ndim == 1 and value.size > 1]
        is_plain = len(vectors) == len(values) == len(list(filter(None, node.input))) - 1
        if (own := channel_axis(graph, node)) is not None:
            biases = [at for at, each in enumerate(node.input) if at > 1 and each]
            fits = node.op_type != "ConvTranspose" and (node.op_type == "Conv") == (axis == 1) and biases == vectors
            return (constants | {(name, 1): own} | {(name, at): 0 for at in biases}, passed) if fits else None
        if is_plain and node.op_type in (("BatchNormalization",) if axis == 1 else ("LayerNormalization", "Mul")):
            return constants | {(name, at): 0 for at in vectors[:2]}, passed
        if is_plain and node.op_type == "Add" and axis == -1:
            constants[name, vectors[0]], name = 0, node.input[1 - vectors[0]]
        elif node.op_type in _PASSING and (axis == 1 or node.op_type != "MaxPool"):
            name = node.input[0]
        else:
            break
    return None


def _sharing_weights(graph: Graph) -> set[str]:
    """The layers whose weights another layer has too. Smoothing would store them once for each."""

    def stored(name: str) -> str:
        node = graph.producers.get(name)
        return stored(node.input[0]) if node and node.op_type in ("Identity", "Transpose", "Cast") else name

    weights = {node.output[0]: stored(node.input[1]) for node in graph.nodes if channel_axis(graph, node) is not None}
    counts = Counter(weights.values())
    return {layer for layer, name in weights.items() if counts[name] > 1}
