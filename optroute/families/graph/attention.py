"""Finding attention by its structure, whatever an exporter has named it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import onnx_ir as ir
from onnxscript.rewriter import pattern

from optroute.families.graph.bounds import TRUE, ZERO, Prover, Range, range_of_choice
from optroute.families.graph.folding import dims, is_known, operator_of, scalar
from optroute.families.graph.sites import (
    ABSORBING,
    MULTI_HEAD,
    OPSET_23,
    PLAIN,
    Attention,
    Choice,
    Dims,
    Mask,
    MaskedRows,
)
from optroute.onnx_graph.editing import Graph

_LEAST_KEPT = -(2.0**15)
"""A row counts as masked below this, since an engine in FP16 may take such a score as minus infinity."""


def _layer(op: Any, queries: Any, keys: Any, values: Any) -> Any:
    factor, divisor, added, hidden, kept, fill, zero = map(
        pattern.Var, ("factor", "divisor", "added", "hidden", "kept", "fill", "zero")
    )
    product = op.MatMul(queries, keys, _outputs=["product"])
    scaled = pattern.OrValue([op.Mul(product, factor), op.Mul(factor, product), op.Div(product, divisor), product])
    masks = [op.Add(scaled, added), op.Add(added, scaled), op.Where(hidden, fill, scaled), op.Where(kept, scaled, fill)]
    weights = op.Softmax(pattern.OrValue([*masks, scaled]), _outputs=["weights"])
    return op.MatMul(pattern.OrValue([op.Where(op.IsNaN(weights), zero, weights), weights]), values)


def find_attention(graph: Graph, model: ir.Model) -> Iterator[Attention]:
    """`model` is the folded copy. The matcher passes over a layer whose inner tensors something else reads."""
    layer, prover = pattern.Pattern(_layer), Prover(graph.weights)
    names = {*graph.producers, *graph.readers}
    for node in model.graph:
        match = layer.match(model, model.graph, node) if node.op_type == "MatMul" else None
        found = _Match(graph.opset, prover, node.outputs[0], match.bindings).described() if match else None
        if found and any(map(found.takes, (PLAIN, OPSET_23, MULTI_HEAD))):
            masks = [found.mask.tensor] if found.mask else []
            if names.issuperset([found.output, found.queries, found.keys, found.values, found.weights, *masks]):
                yield found


class _Match:
    def __init__(self, opset: int, prover: Prover, output: ir.Value, bound: Mapping[str, Any]) -> None:
        self._opset, self._prover, self._output, self._bound = opset, prover, output, bound
        self._scores = dims(bound["product"])

    def described(self) -> Attention | None:
        """None where the match is not attention after all, or where too little is known of it."""
        bound, dtype = self._bound, self._output.dtype
        (queries, query_scale), (keys, key_scale) = _unscaled(bound["queries"]), _unscaled(bound["keys"])
        scale = query_scale * key_scale * self._scale_of_product()
        has_guard = bound.get("zero") is not None
        if not 0 < scale < math.inf or dtype is None or not self._normalises_rows():
            return None
        if (has_guard and scalar(bound["zero"]) != 0) or not self._is_additive():
            return None
        source, choice = self._mask()
        whole, first_column = self._ranges(source, choice)
        is_enlarged = source is not None and self._may_be_enlarged_by(source)
        adds_zeros = source is not None and whole == ZERO and not is_enlarged
        return Attention(
            output=str(self._output.name),
            queries=str(queries.name),
            keys=str(keys.name),
            values=bound["values"].name,
            weights=bound["weights"].name,
            scale=scale,
            mask=None if source is None or adds_zeros else Mask(str(source.name), choice),
            element_type=int(dtype),
            rank=len(dims(bound["weights"])),
            heads=None if is_enlarged else _heads(dims(queries), dims(keys), dims(bound["values"])),
            scales_first=queries is not bound["queries"] or keys is not bound["keys"],
            adds_zeros=adds_zeros,
            has_guard=has_guard,
            masked_rows=_masked_rows(first_column, choice if dims(source) else None, has_guard),
            masks_by_key=dims(source)[-2:-1] == (1,),
        )

    def _scale_of_product(self) -> float:
        """NaN where it is no constant."""
        if (factor := self._bound.get("factor")) is not None:
            return scalar(factor) or math.nan
        divisor = self._bound.get("divisor")
        return 1.0 if divisor is None else 1 / (scalar(divisor) or math.nan)

    def _normalises_rows(self) -> bool:
        default = -1 if self._opset >= 13 else 1
        axis = self._bound["weights"].producer().attributes.get_int("axis", default)
        rank = len(dims(self._bound["weights"]))
        is_of_matrices = all(len(dims(self._bound[name])) >= 2 for name in ("queries", "keys", "values"))
        return is_of_matrices and rank >= 2 and axis in (-1, rank - 1)

    def _is_additive(self) -> bool:
        """Whether adding a mask can stand in for any fill that takes the place of scores."""
        fill = self._bound.get("fill")
        return fill is None or (scalar(fill) or 0) <= ABSORBING

    def _mask(self) -> tuple[ir.Value | None, Choice | None]:
        """The fields of a `Mask`, whose tensor is None where the layer has none."""
        bound = self._bound
        if fill := scalar(bound.get("fill")):
            hides = bound.get("hidden") is not None
            return self._by_key(bound["hidden" if hides else "kept"]), (fill, 0.0) if hides else (0.0, fill)
        operator, inputs = operator_of(bound.get("added"))
        if operator == "Where":
            if_true, if_false = map(scalar, inputs[1:])
            if if_true is not None and if_false is not None:
                return self._by_key(inputs[0]), (if_true, if_false)
        return self._by_key(bound.get("added")), None

    def _by_key(self, mask: ir.Value | None) -> ir.Value | None:
        """A mask that hides the same keys from every query, before it was spread over them. Any other stays whole."""
        narrow = mask
        while dims(narrow)[-2:-1] != (1,):
            operator, inputs = operator_of(narrow)
            if operator == "And":
                inputs = [each for each in inputs if self._prover.bounds(each).whole != TRUE]
            is_spread = operator == "Expand" or (operator, len(inputs)) == ("And", 1)
            if not is_spread or self._may_be_enlarged_by(narrow) or len(dims(inputs[0])) != len(self._scores):
                return mask
            narrow = inputs[0]
        return narrow

    def _may_be_enlarged_by(self, mask: ir.Value | None) -> bool:
        """Whether the scores may be broadcast to the mask, as when one sequence is tried under several masks."""
        if mask is None or mask.shape is None or len(mask.shape) > len(self._scores):
            return True
        pairs = list(zip(reversed(self._scores), reversed(dims(mask)), strict=False))
        differing = [(own, other) for own, other in pairs[2:] if other not in (1, own)]
        has_own_batch = any(isinstance(own, str) and is_known(own) and is_known(other) for own, other in differing)
        return has_own_batch or any(own == 1 != other for own, other in pairs)

    def _ranges(self, source: ir.Value | None, choice: Choice | None) -> tuple[Range, ...]:
        """Of all that is added to the scores, and of its first column."""
        if source is None:
            return ZERO, ZERO
        bounds = self._prover.bounds(source)
        return tuple(range_of_choice(each, *(Range(n, n) for n in choice)) for each in bounds) if choice else bounds


def _masked_rows(first_column: Range, choice: Choice | None, has_guard: bool) -> MaskedRows:
    if first_column.low >= _LEAST_KEPT:
        return "none"
    if choice is None or max(choice) != 0 or min(choice) > ABSORBING:
        return "unknown"
    return "uniform" if math.isfinite(min(choice)) else "zeros" if has_guard else "unknown"


def _unscaled(value: ir.Value) -> tuple[ir.Value, float]:
    """The tensor that this one is a constant multiple of, and the constant."""
    operator, inputs = operator_of(value)
    for tensor, number in {"Mul": (inputs, inputs[::-1]), "Div": (inputs,)}.get(operator, ()):
        if tensor is not None and (scale := scalar(number)):
            return tensor, scale if operator == "Mul" else 1 / scale
    return value, 1.0


def _heads(queries: Dims, keys: Dims, values: Dims) -> int | None:
    """A fused operator broadcasts nothing, where a product would spread one batch or one head over many."""
    if not len(queries) == len(keys) == len(values) == 4 or not isinstance(heads := queries[1], int):
        return None
    is_alike = queries[:2] == keys[:2] == values[:2] and isinstance(queries[3], int) and queries[3] == values[3]
    return heads if is_alike and queries[0] is not None else None
