"""A copy of a graph with its constants folded and its shapes worked out. It is only read, and never built."""

from __future__ import annotations

import logging

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass
from onnx_shape_inference import infer_symbolic_shapes
from onnxscript.optimizer import fold_constants

from optroute.families.graph.sites import Dims
from optroute.onnx_graph.editing import Graph

for _library in ("onnxscript", "onnx_ir", "onnx_shape_inference"):  # They warn of each node that they pass over.
    logging.getLogger(_library).addHandler(logging.NullHandler())


def folded(graph: Graph) -> ir.Model:
    """A tensor that has the name of one in `graph` is equal to it. Folding a branch or a sequence adds other names."""
    model = ir.from_proto(graph.skeleton)
    for node in model.graph.all_nodes():  # What a file declares may be stale.
        for value in node.outputs:
            value.shape = None
    names: dict[object, str] = {}
    for value in model.graph.inputs:  # Inference would believe a name such as `past + 1`, which exporters do not mean.
        if value.shape is not None:
            sizes = (size if isinstance(size, int) else size.value or object() for size in value.shape)
            value.shape = ir.Shape(n if isinstance(n, int) else names.setdefault(n, f"n{len(names)}") for n in sizes)
    # Folding gives the targets of reshapes, and their shapes then give a scale that is computed from a size.
    fold_constants(model, onnx_shape_inference=True)
    infer_symbolic_shapes(model)
    fold_constants(model, onnx_shape_inference=True)
    RemoveUnusedNodesPass()(model)
    return model


def constant(value: ir.Value | None) -> np.ndarray | None:
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def scalar(value: ir.Value | None) -> float | None:
    """The value of a constant that has one element, and adds no axis to what it is combined with."""
    array = constant(value)
    return float(array.item()) if array is not None and array.size == 1 and array.ndim <= 1 else None


def dims(value: ir.Value | None) -> Dims:
    """Empty for a scalar, and where even the rank is unknown."""
    shape = None if value is None else value.shape
    sizes = (size if isinstance(size, int) else size.value for size in shape or ())
    return tuple(int(size) if isinstance(size, str) and size.isdigit() else size for size in sizes)


def is_known(size: int | str | None) -> bool:
    """Inference makes a name up for a size that it cannot work out."""
    return size is not None and not str(size).startswith(("_d", "unk__"))


def operator_of(value: ir.Value | None) -> tuple[str, list[ir.Value | None]]:
    """The standard operator that gives the value, with its inputs. The name is empty if there is none."""
    node = None if value is None else value.producer()
    return (node.op_type, list(node.inputs)) if node is not None and node.domain == "" else ("", [])
