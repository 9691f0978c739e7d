"""Whether TensorRT can parse a model at all."""

from __future__ import annotations

import re
from typing import Any

from optroute.backends.tensorrt import library
from optroute.workload.tensors import bits, numpy_type
from optroute.workload.types import Model

_MOST_ERRORS = 3
_OTHERWISE = "or use --backend onnxruntime"
_TYPES = ("float32", "float16", "bfloat16", "float64", "float8_e4m3fn", "int64", "int32", "int8", "uint8", "bool")
FOR_LACKING_OPERATORS = (
    "Export the model without those operators, which ONNX Runtime's optimiser and quantiser often put in, "
    "or give a TensorRT plugin library for them with --plugins."
)


def refusal(model: Model) -> str | None:
    """Its own reason, and a cure. Plugins must have been loaded."""
    for spec in (*model.inputs, *model.outputs):
        if bits(numpy_type(spec.dtype)) < 8:
            return (
                f"{spec.name!r} is {spec.dtype}, and optroute cannot pass values of under 8 bits to an engine. "
                f"Export the model with wider inputs and outputs, {_OTHERWISE}."
            )
    # Some operators parse only with strong typing, and a study may choose either kind.
    for is_strong in (True, False) if library.has_strong_typing() else (False,):
        network = library.new_network(strongly_typed=is_strong)
        parser = library.tensorrt().OnnxParser(network, library.logger())
        if parser.parse_from_file(str(model.path)):
            return None
    library.take_errors()
    for spec in (spec for spec in (*model.inputs, *model.outputs) if spec.dtype not in _TYPES):
        return (
            f"It has no type {spec.dtype}, which {spec.name!r} has. Export the model with another type, {_OTHERWISE}."
        )
    errors = [parser.get_error(index) for index in range(parser.num_errors)]
    text = " ".join(map(str, errors))
    reasons = "; ".join(list(dict.fromkeys(map(_reason, errors)))[:_MOST_ERRORS]) or "nothing"
    # The parser's list has neither plugins nor a model's own functions, so it counts only where the parser complains.
    if lacking := sorted(name for name in model.operators if name in text and not parser.supports_operator(name)):
        return f"Its parser has no operator {', '.join(lacking)}, and found no plugin. {FOR_LACKING_OPERATORS}"
    return f"Its parser says: {reasons}. Correct that and export the model again, {_OTHERWISE}."


def _reason(error: Any) -> str:
    """TensorRT 8.6 does not name the operator."""
    operator = getattr(error, "node_operator", str)()
    # An assertion's own words follow its C++ condition.
    words = re.sub(r'.*&& "(.*)"', r"\1", error.desc()).strip().rstrip(".")
    return f"{words} (in {operator})" if operator else words
