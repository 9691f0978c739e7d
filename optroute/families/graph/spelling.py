"""Attention written again, in each of the forms that a backend may fuse.

Where a row of the mask can hide every key, the original's guard turns that row's NaN into zeros, and keeps a compiler
from fusing the layer. Here such a row is left unmasked instead, and a flag that is computed once for each mask zeroes
it. The flag multiplies the values where all queries have one mask, and otherwise the result. Anywhere later, such as
after the output projection, it costs TensorRT the fusion of the residual addition with the norm.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from onnx import TensorProto, helper

from optroute.families.editing import Edit, Graph
from optroute.families.graph.sites import MULTI_HEAD, OPSET_23, PLAIN, Attention, Mask

_OPERATOR_OPSET, _AXES_AS_INPUT = 23, 18
_RUNTIME_DOMAIN = "com.microsoft"
_SWAP_HEADS_AND_TOKENS, _SWAP_LAST = [0, 2, 1, 3], [0, 1, 3, 2]


def respelt(graph: Graph, layers: Sequence[Attention], form: str) -> Graph:
    """A layer that the form's operator does not take is written plainly."""
    graph = graph.at_opset(_OPERATOR_OPSET) if form == OPSET_23 else graph
    writer, by_output = _Writer(graph), {layer.output: layer for layer in layers}
    for node in graph.nodes:
        if layer := by_output.get(node.output[0]):
            writer.write(layer, form if layer.takes(form) else PLAIN)
        else:
            writer.edit.keep(node)
    edited = graph.edited(writer.edit)
    if form == MULTI_HEAD and all(entry.domain != _RUNTIME_DOMAIN for entry in edited.skeleton.opset_import):
        edited.skeleton.opset_import.append(helper.make_opsetid(_RUNTIME_DOMAIN, 1))
    return edited


class _Writer:
    """What layers share, such as a mask, is added once."""

    def __init__(self, graph: Graph) -> None:
        self.edit, self._opset = Edit(graph), graph.opset
        self._once, self._constant = cache(self.edit.add), cache(self._new_constant)

    def write(self, layer: Attention, form: str) -> None:
        core = {PLAIN: self._plain, OPSET_23: self._standard_operator, MULTI_HEAD: self._runtime_operator}[form]
        if not layer.needs_guard:
            core(layer)
        elif layer.masks_by_key:
            core(replace(layer, values=self.edit.add("Mul", layer.values, self._flags(layer))))
        else:
            flags = self._flags(layer)
            self.edit.add("Mul", core(layer), flags)
        self.edit.nodes[-1].output[0] = layer.output

    def _plain(self, layer: Attention) -> str:
        add = self.edit.add
        scores = add("MatMul", layer.queries, layer.keys)
        if layer.scale != 1:
            scores = add("Mul", scores, self._constant(layer.scale, layer.element_type))
        if layer.mask:
            scores = add("Add", scores, self._safe_mask(layer, layer.mask))
        return add("MatMul", add("Softmax", scores, axis=layer.rank - 1), layer.values)

    def _standard_operator(self, layer: Attention) -> str:
        keys = self.edit.add("Transpose", layer.keys, perm=_SWAP_LAST)
        return self.edit.add("Attention", layer.queries, keys, layer.values, *self._full_mask(layer), scale=layer.scale)

    def _runtime_operator(self, layer: Attention) -> str:
        """ONNX Runtime's takes the queries, and gives the result, with their heads merged."""
        add = self.edit.add
        queries = add("Reshape", add("Transpose", layer.queries, perm=_SWAP_HEADS_AND_TOKENS), self._integers(0, 0, -1))
        keys, masks = add("Transpose", layer.keys, perm=_SWAP_LAST), self._full_mask(layer)
        inputs = [queries, keys, layer.values, *(["", "", *masks] if masks else [])]
        merged = add("MultiHeadAttention", *inputs, domain=_RUNTIME_DOMAIN, num_heads=layer.heads, scale=layer.scale)
        apart = add("Reshape", merged, self._integers(0, 0, layer.heads or 0, -1))
        return add("Transpose", apart, perm=_SWAP_HEADS_AND_TOKENS)

    def _flags(self, layer: Attention) -> str:
        """One for each row that keeps a key, and zero for the others."""
        assert layer.mask
        return self._once("Cast", self._is_live(layer, layer.mask), to=layer.element_type)

    def _additive(self, layer: Attention, mask: Mask) -> str:
        if mask.choice is None:
            return mask.tensor
        # Beside a key that is kept, the lowest number hides as infinity does. It is the form that was measured fastest.
        lowest = float(np.finfo(np.float32).min) if layer.keeps_a_key and layer.is_fp32 else -np.inf
        numbers = (self._constant(max(each, lowest), layer.element_type) for each in mask.choice)
        return self._once("Where", mask.tensor, *numbers)

    def _is_live(self, layer: Attention, mask: Mask) -> str:
        additive = self._additive(layer, mask)
        if self._opset < _AXES_AS_INPUT:
            largest = self._once("ReduceMax", additive, axes=(-1,))
        else:
            largest = self._once("ReduceMax", additive, self._integers(-1))
        return self._once("Greater", largest, self._constant(-np.inf, layer.element_type))

    def _safe_mask(self, layer: Attention, mask: Mask) -> str:
        additive = self._additive(layer, mask)
        if not layer.needs_guard:
            return additive
        return self._once("Where", self._is_live(layer, mask), additive, self._constant(0.0, layer.element_type))

    def _full_mask(self, layer: Attention) -> list[str]:
        """The mask, if there is one, with four axes and a value for each query and key, as fused operators want it."""
        if layer.mask is None:
            return []
        add = self.edit.add
        queries = add("Gather", add("Shape", layer.queries), self._integers(2))
        keys = add("Gather", add("Shape", layer.keys), self._integers(3))
        shape = add("Concat", self._integers(1, 1), queries, keys, axis=0)
        return [add("Expand", self._safe_mask(layer, layer.mask), shape)]

    def _integers(self, *values: int) -> str:
        return self._constant(values, TensorProto.INT64)

    def _new_constant(self, value: float | tuple[int, ...], element_type: int) -> str:
        array = np.array(value, helper.tensor_dtype_to_np_dtype(element_type))
        return self.edit.constant(f"attention/constant_{len(self.edit.constants)}", array)
