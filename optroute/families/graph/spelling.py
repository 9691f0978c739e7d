"""Attention written again, in each of the forms that a backend may fuse.

A guard that turns the NaN of a wholly masked row into zeros keeps a compiler from fusing the layer. Where it is known
what such a row gives, it is left unmasked here, and a flag that is computed once for each mask restores its result.
The flag zeroes the queries for uniform weights. For zeros it multiplies the values if all queries have one mask, and
otherwise the result. Anywhere later, it costs TensorRT the fusion of the residual addition with the norm. Where nothing
is known, the guard moves to the result.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from onnx import TensorProto, helper

from optroute.errors import BuildFailed
from optroute.families.graph.sites import ABSORBING, MULTI_HEAD, OPSET_23, PLAIN, Attention
from optroute.onnx_graph.editing import Edit, Graph

_OPERATOR_OPSET, _AXES_AS_INPUT = 23, 18
_LOWEST = float(np.finfo(np.float32).min)
_RUNTIME_DOMAIN = "com.microsoft"
_SWAP_HEADS_AND_TOKENS, _SWAP_LAST = [0, 2, 1, 3], [0, 1, 3, 2]


def respelt(graph: Graph, layers: Sequence[Attention], form: str) -> Graph:
    """A layer that the form's operator does not take is written plainly."""
    graph = graph.at_opset(_OPERATOR_OPSET) if form == OPSET_23 else graph
    if form == OPSET_23 and graph.opset < _OPERATOR_OPSET:
        raise BuildFailed(f"ONNX cannot convert the model to opset {_OPERATOR_OPSET}, which has the operator Attention")
    writer, by_output = _Writer(graph), {layer.output: layer for layer in layers}
    replaced = {layer.weights for layer in layers}
    for node in graph.nodes:
        if layer := by_output.get(node.output[0]):
            writer.write(layer, form if layer.takes(form) else PLAIN)
        elif node.output[0] not in replaced:
            writer.edit.keep(node)
    edited = graph.edited(writer.edit)
    if form == MULTI_HEAD and all(entry.domain != _RUNTIME_DOMAIN for entry in edited.skeleton.opset_import):
        edited.skeleton.opset_import.append(helper.make_opsetid(_RUNTIME_DOMAIN, 1))
    return edited


class _Writer:
    def __init__(self, graph: Graph) -> None:
        self.edit, self._opset = Edit(graph), graph.opset
        # Layers share their mask and all that follows from it.
        self._shared, self._constant = cache(self.edit.add), cache(self._new_constant)

    def write(self, layer: Attention, form: str) -> None:
        add = self.edit.add
        core = {PLAIN: self._plain, OPSET_23: self._standard_operator, MULTI_HEAD: self._runtime_operator}[form]
        if layer.masked_rows in ("zeros", "uniform") and (layer.has_guard or form == OPSET_23):
            mask, flags = self._unmasked_rows(layer)
            if layer.masked_rows == "uniform":
                core(replace(layer, queries=add("Mul", layer.queries, flags)), mask)
            elif layer.masks_by_key:
                core(replace(layer, values=add("Mul", layer.values, flags)), mask)
            else:
                add("Mul", core(layer, mask), flags)
        else:
            # Beside a key that is kept, the lowest number hides as infinity does. That form was measured fastest.
            is_finite = layer.masked_rows == "none" and layer.is_fp32
            result = core(layer, self._additive(layer, _LOWEST if is_finite else None))
            if layer.needs_guard:
                add("Where", add("IsNaN", result), self._constant(0.0, layer.element_type), result)
        self.edit.nodes[-1].output[0] = layer.output

    def _plain(self, layer: Attention, mask: str) -> str:
        add = self.edit.add
        scores = add("MatMul", layer.queries, layer.keys)
        if layer.scale != 1:
            scores = add("Mul", scores, self._constant(layer.scale, layer.element_type))
        scores = add("Add", scores, mask) if mask else scores
        return add("MatMul", add("Softmax", scores, axis=layer.rank - 1, output=layer.weights), layer.values)

    def _standard_operator(self, layer: Attention, mask: str) -> str:
        keys, masks = self.edit.add("Transpose", layer.keys, perm=_SWAP_LAST), self._spread(layer, mask)
        return self.edit.add("Attention", layer.queries, keys, layer.values, *masks, scale=layer.scale)

    def _runtime_operator(self, layer: Attention, mask: str) -> str:
        """ONNX Runtime's takes the queries, and gives the result, with their heads merged."""
        assert layer.heads
        add = self.edit.add
        queries = add("Reshape", add("Transpose", layer.queries, perm=_SWAP_HEADS_AND_TOKENS), self._integers(0, 0, -1))
        keys, masks = add("Transpose", layer.keys, perm=_SWAP_LAST), self._spread(layer, mask)
        inputs = [queries, keys, layer.values, *(["", "", *masks] if masks else [])]
        merged = add("MultiHeadAttention", *inputs, domain=_RUNTIME_DOMAIN, num_heads=layer.heads, scale=layer.scale)
        apart = add("Reshape", merged, self._integers(0, 0, layer.heads, -1))
        return add("Transpose", apart, perm=_SWAP_HEADS_AND_TOKENS)

    def _additive(self, layer: Attention, fill: float | None) -> str:
        """What is added to the scores, if anything is. `fill` takes the place of a number that hides a key."""
        if layer.mask is None or layer.mask.choice is None:
            return layer.mask.tensor if layer.mask else ""
        numbers = (fill if fill and each <= ABSORBING else each for each in layer.mask.choice)
        return self._shared("Where", layer.mask.tensor, *(self._constant(n, layer.element_type) for n in numbers))

    def _unmasked_rows(self, layer: Attention) -> tuple[str, str]:
        """The mask with its wholly masked rows unmasked, and flags that are zero for those rows and one for others."""
        additive = self._additive(layer, -np.inf)
        if self._opset < _AXES_AS_INPUT:
            largest = self._shared("ReduceMax", additive, axes=(-1,))
        else:
            largest = self._shared("ReduceMax", additive, self._integers(-1))
        keeps_a_key = self._shared("Greater", largest, self._constant(-np.inf, layer.element_type))
        mask = self._shared("Where", keeps_a_key, additive, self._constant(0.0, layer.element_type))
        return mask, self._shared("Cast", keeps_a_key, to=layer.element_type)

    def _spread(self, layer: Attention, mask: str) -> list[str]:
        """The mask, if there is one, with four axes and a value for each query and key, as fused operators want it."""
        if not mask:
            return []
        add = self.edit.add
        queries = add("Gather", add("Shape", layer.queries), self._integers(2))
        keys = add("Gather", add("Shape", layer.keys), self._integers(3))
        return [add("Expand", mask, add("Concat", self._integers(1, 1), queries, keys, axis=0))]

    def _integers(self, *values: int) -> str:
        return self._constant(values, TensorProto.INT64)

    def _new_constant(self, value: float | tuple[int, ...], element_type: int) -> str:
        array = np.array(value, helper.tensor_dtype_to_np_dtype(element_type))
        return self.edit.constant(f"attention/constant_{len(self.edit.constants)}", array)
