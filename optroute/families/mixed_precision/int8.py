"""Layers in INT8, in the forms that each runtime turns into integer kernels. Weights have a scale for each channel."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Set
from functools import partial
from typing import Literal

import numpy as np
from onnx import NodeProto, TensorProto

from optroute.families.mixed_precision.biases import with_corrected_biases
from optroute.families.mixed_precision.parts import channel_axis
from optroute.families.mixed_precision.placement import Uses, shortcuts, sites_of, uses_at
from optroute.families.mixed_precision.smoothing import smoothed
from optroute.families.mixed_precision.types import ACTIVATION, ATTENTION, RESIDUAL, Calibration, Placement, Site
from optroute.onnx_graph.editing import Edit, Graph, attribute
from optroute.workload.model.saturation import LARGEST_SAFE_WEIGHT

_LEAST_SCALE = 2.0**-23
"""It must not round to zero in FP16."""
_LARGEST_BIAS = 2.0**30
"""It shares 32 bits with the sum of products."""
_ROW_ZERO = 128


def calibrated_tensors(graph: Graph, layers: Set[str], sites: Iterable[Site]) -> set[str]:
    """Those whose range any form below may ask for, also where the graph's attention is written another way."""
    found = set(shortcuts(graph, layers, every=True).values())
    for node in map(graph.producers.__getitem__, layers):
        found |= {node.input[0], _result(graph, node)}
    for site in sites:
        found.update(operands := uses_at(graph, site).values())
        for node in filter(None, map(graph.producers.get, operands)) if site.kind == ATTENTION else ():
            is_scale_or_guard = node.op_type in ("Mul", "Div", "Where")
            found.update(graph.data.intersection(graph.floats(node.input)) if is_scale_or_guard else ())
    return found


def with_qdq(
    graph: Graph,
    layers: Set[str],
    calibration: Calibration,
    placement: Placement,
    weights: Literal["copied", "shared", "rounded"],
) -> Graph:
    """TensorRT's form: symmetric Q/DQ pairs before each layer, on the shortcuts that join a convolution, and at sites.

    Each use has its own pair and the weights stay FP32, which is all that TensorRT 8.6 parses. Whether it takes
    shared weights is untested, so there they are copied for each use. Weights that are rounded here get no pair, which
    ONNX Runtime would compute again for every sample.
    """
    graph, uses, calibration = _prepared(graph, layers, calibration, placement, 127)
    edit, uses = Edit(graph), shortcuts(graph, layers) | uses

    def pair(name: str, scale: np.ndarray, **axis: int) -> str:
        zero = np.zeros(scale.shape, np.int8)
        return _pair(edit, name, edit.constant(f"{name}/scale", scale), edit.constant(f"{name}/zero", zero), **axis)

    for node in graph.nodes:
        inputs = list(node.input)
        for at, name in enumerate(node.input):
            if tensor := uses.get((node.output[0], at)):
                inputs[at] = pair(name, _scale(np.max(np.abs(calibration.ranges[tensor])), 127))
        if node.output[0] in layers:
            (values, axis), name = _weights(graph, node), f"{inputs[1]}/weights"
            if weights == "rounded":
                inputs[1] = edit.weights(name, _rounded(values, axis, 127))
            else:
                own = (edit.weights if weights == "shared" else edit.constant)(name, values)
                inputs[1] = pair(own, _channel_scales(values, axis, 127), axis=axis)
        edit.keep(node).input[:] = inputs
    return graph.edited(edit)


def _prepared(
    graph: Graph, layers: Set[str], calibration: Calibration, placement: Placement, largest_weight: int
) -> tuple[Graph, Uses, Calibration]:
    """The graph smoothed and with its biases corrected, with the inputs to quantise and their calibration."""
    uses = {(layer, 0): graph.producers[layer].input[0] for layer in layers}
    tensors = set(uses.values())
    for site in (site for site in sites_of(graph) if site.layer in layers):
        own = uses_at(graph, site)
        if site.kind in placement and all(name in calibration.ranges for name in own.values()):
            uses |= own
            tensors.update(own.values() if site.kind == RESIDUAL else ())
        elif site.kind == ACTIVATION:
            tensors.discard(uses[site.node, 0])
    if tensors := tensors.intersection(calibration.smoothings):
        graph, uses, calibration = smoothed(graph, uses, calibration, tensors)
    rounded = partial(_rounded, largest=largest_weight)
    return with_corrected_biases(graph, layers, calibration.means, rounded), uses, calibration


def has_integer_product(node: NodeProto) -> bool:
    plain = {"alpha": 1.0, "beta": 1.0, "transA": 0}
    return node.op_type in ("MatMul", "Gemm") and all(attribute(node, key, to) == to for key, to in plain.items())


def with_integer_operators(graph: Graph, layers: Mapping[str, str], calibration: Calibration) -> Graph:
    """ONNX Runtime's form, as its own quantiser writes it. `layers` gives each layer's way of scaling its input."""
    graph, _, calibration = _prepared(graph, layers.keys(), calibration, frozenset([ACTIVATION]), LARGEST_SAFE_WEIGHT)
    writer = _IntegerWriter(graph, calibration)
    results = {_result(graph, graph.producers[name]) for name in layers if graph.producers[name].op_type == "Conv"}
    for node in graph.nodes:
        scaling = layers.get(node.output[0])
        if scaling and node.op_type != "Conv":
            writer.product(node, scaling)
            continue
        copy = writer.convolution(node) if scaling else writer.edit.keep(node)
        if node.output[0] in results:  # The integer convolution gives integers too.
            writer.quantise_result(copy)
    return graph.edited(writer.edit)


class _IntegerWriter:
    def __init__(self, graph: Graph, calibration: Calibration) -> None:
        self.edit, self._graph, self._calibration = Edit(graph), graph, calibration
        self._inputs: dict[tuple[str, str], tuple[str, str, str, str]] = {}

    def product(self, node: NodeProto, scaling: str) -> None:
        edit = self.edit
        integers, scale, zero, rows = self._input(node.input[0], scaling)
        weights, axis = _weights(self._graph, node)
        stored, scales, zeros = self._stored(node, weights if axis else weights.T, 1)
        sums = edit.add("Cast", edit.add("MatMulInteger", integers, stored, zero, zeros), to=TensorProto.FLOAT)
        result = edit.add("Mul", sums, edit.add("Mul", scale, scales))
        for operator, operand in (("Mul", rows), ("Add", "".join(node.input[2:]))):
            result = edit.add(operator, result, operand) if operand else result
        edit.nodes[-1].output[0] = node.output[0]

    def convolution(self, node: NodeProto) -> NodeProto:
        edit = self.edit
        integers, scale, zero, _ = self._input(node.input[0], "int8-static")
        bias = self._graph.computed("".join(node.input[2:]))
        # A channel that training has left with almost no weights needs a coarser scale, for its bias to fit.
        least = 0.0 if bias is None else np.abs(bias) / edit.constants[scale] / _LARGEST_BIAS
        stored, scales, zeros = self._stored(node, *_weights(self._graph, node), least)
        inputs = [
            edit.add("DequantizeLinear", integers, scale, zero),
            edit.add("DequantizeLinear", stored, scales, zeros, axis=0),
        ]
        if bias is not None:
            step = edit.constants[scale] * edit.constants[scales]
            whole = edit.constant(f"{node.input[2]}/int32", np.rint(bias / step).astype(np.int32))
            inputs.append(edit.add("DequantizeLinear", whole, edit.constant(f"{whole}/scale", step), axis=0))
        copy = edit.keep(node)
        copy.input[: len(inputs)] = inputs
        return copy

    def quantise_result(self, node: NodeProto) -> None:
        name, node.output[0] = node.output[0], self.edit.name(f"{node.output[0]}/exact")
        scale, zero = self._static(name)
        integers = self.edit.add("QuantizeLinear", node.output[0], scale, zero)
        self.edit.add("DequantizeLinear", integers, scale, zero, output=name)
        self._inputs[name, "int8-static"] = integers, scale, zero, ""

    def _input(self, name: str, scaling: str) -> tuple[str, str, str, str]:
        """The tensor as integers, their scale and zero point, and the further scale of each row, if any."""
        if (name, scaling) in self._inputs:
            return self._inputs[name, scaling]
        edit, rows = self.edit, ""
        if scaling == "int8":
            integers = edit.add("DynamicQuantizeLinear", name)
            scale, zero = edit.name(f"{name}/scale"), edit.name(f"{name}/zero")
            edit.nodes[-1].output.extend([scale, zero])
        elif scaling == "int8-row":
            rows = self._largest_of_rows(name)
            scale, zero = self._constants(name, _scale(1.0, 127), _ROW_ZERO)
            integers = edit.add("QuantizeLinear", edit.add("Div", name, rows), scale, zero)
        else:
            scale, zero = self._static(name)
            integers = edit.add("QuantizeLinear", name, scale, zero)
        return self._inputs.setdefault((name, scaling), (integers, scale, zero, rows))

    def _largest_of_rows(self, name: str) -> str:
        edit = self.edit
        sizes = edit.add("Abs", name)
        if self._graph.opset < 18:
            largest = edit.add("ReduceMax", sizes, axes=[-1])
        else:
            largest = edit.add("ReduceMax", sizes, edit.constant(f"{name}/axes", np.array([-1], np.int64)))
        return edit.add("Max", largest, edit.constant(f"{name}/least", np.array(1e-30, np.float32)))

    def _static(self, name: str) -> tuple[str, str]:
        low, high = self._calibration.ranges[name]
        scale = _scale(max(high, 0) - min(low, 0), 255)
        return self._constants(name, scale, round(-min(low, 0) / float(scale)))

    def _constants(self, name: str, scale: np.ndarray, zero: int) -> tuple[str, str]:
        return self.edit.constant(f"{name}/scale", scale), self.edit.constant(f"{name}/zero", np.array(zero, np.uint8))

    def _stored(
        self, node: NodeProto, weights: np.ndarray, axis: int, least: float | np.ndarray = 0
    ) -> tuple[str, ...]:
        """The weights as integers, their scales and their zero points. They suit any CPU that may serve the model."""
        scales = np.maximum(_channel_scales(weights, axis, LARGEST_SAFE_WEIGHT), least, dtype=np.float32)
        steps = np.expand_dims(scales, _other_axes(weights, axis))
        edit, name = self.edit, node.input[1]
        return (
            edit.weights(f"{name}/int8", np.rint(weights / steps).astype(np.int8)),
            edit.constant(f"{name}/scale", scales),
            edit.constant(f"{name}/zero", np.zeros_like(scales, np.int8)),
        )


def _pair(edit: Edit, name: str, scale: str, zero: str, **axis: int) -> str:
    integers = edit.add("QuantizeLinear", name, scale, zero, **axis)  # type: ignore[arg-type]
    return edit.add("DequantizeLinear", integers, scale, zero, **axis)  # type: ignore[arg-type]


def _weights(graph: Graph, node: NodeProto) -> tuple[np.ndarray, int]:
    weights, axis = graph.computed(node.input[1]), channel_axis(graph, node)
    assert weights is not None
    assert axis is not None
    return weights, axis


def _other_axes(weights: np.ndarray, axis: int) -> tuple[int, ...]:
    return tuple(other for other in range(weights.ndim) if other != axis)


def _channel_scales(weights: np.ndarray, axis: int, largest: int) -> np.ndarray:
    return _scale(np.abs(weights).max(axis=_other_axes(weights, axis)), largest)


def _rounded(weights: np.ndarray, axis: int, largest: int) -> np.ndarray:
    steps = np.expand_dims(_channel_scales(weights, axis, largest), _other_axes(weights, axis))
    return np.rint(weights / steps) * steps


def _scale(span: float | np.ndarray, steps: int) -> np.ndarray:
    return np.asarray(np.maximum(np.divide(span, steps), _LEAST_SCALE), np.float32)


def _result(graph: Graph, node: NodeProto) -> str:
    """A layer's output, after the clipping activation that is fused with it."""
    reader = graph.sole_reader(node.output[0])
    return (reader if reader and reader.op_type in ("Relu", "Clip") else node).output[0]
