"""An ONNX model as a small skeleton beside its weights, so that many edited copies share one set of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, external_data_helper, helper, inliner, numpy_helper, version_converter

from optroute.onnx_graph.data_flow import following_from
from optroute.onnx_graph.ordering import in_order, needed_for, reads, upstream
from optroute.onnx_graph.walking import SHAPE_READERS, bodies, graphs, nodes, stored_tensors

_LEAST_WEIGHT = 1024
"""Smaller tensors stay in the skeleton, where type inference can read them."""
_WEIGHT_TYPES = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.INT8, TensorProto.UINT8)
_ALIGNMENT = 4096
_NOT_FOLDED = ("Random", "Bernoulli", "Multinomial", "DequantizeLinear")
"""The starts of the names of operators that give another result each time, or weights that are quantised already."""
_NORM_BY_CHANNEL_OPSET = 21


class Graph:
    """A model to read and to edit.

    In the skeleton each weight is an input. A node is known by its first output, as it may have no name.
    """

    def __init__(self, skeleton: onnx.ModelProto, weights: Mapping[str, np.ndarray], is_external: bool) -> None:
        self.skeleton, self.weights, self._is_external = skeleton, dict(weights), is_external
        self.nodes = list(skeleton.graph.node)
        self.outputs = [value.name for value in skeleton.graph.output]
        self.producers = {name: node for node in self.nodes for name in node.output if name}
        self._small = {tensor.name: tensor for tensor in skeleton.graph.initializer}
        self._computed: dict[str, np.ndarray | None] = {}
        self.readers: dict[str, list[NodeProto]] = defaultdict(list)
        """The nodes that read each tensor's values."""
        for node in self.nodes:
            for name in () if node.op_type in SHAPE_READERS else dict.fromkeys(reads(node)):
                self.readers[name].append(node)

    @classmethod
    def load(cls, path: Path) -> Graph:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        is_external = any(external_data_helper.uses_external_data(tensor) for _, tensor in stored_tensors(model))
        weights = _take_weights(model, path.parent)
        for _, tensor in stored_tensors(model):
            if external_data_helper.uses_external_data(tensor):
                external_data_helper.load_external_data_for_tensor(tensor, str(path.parent))
        stored = {tensor.name for tensor in model.graph.initializer} | set(weights)
        inputs = [value for value in model.graph.input if value.name not in stored]
        _replace(model.graph.input, [*inputs, *(_as_input(name, array) for name, array in weights.items())])
        model.ir_version = max(model.ir_version, 4)  # Before that, every initialiser had to be an input too.
        skeleton = onnx.load_from_string(model.SerializeToString())  # Only a new message frees what was cleared.
        skeleton = inliner.inline_local_functions(skeleton) if skeleton.functions else skeleton
        for body in graphs(skeleton):
            _replace(body.node, in_order(list(body.node)))
        return cls(skeleton, weights, is_external)

    def with_skeleton(self, skeleton: onnx.ModelProto) -> Graph:
        return Graph(skeleton, self.weights, self._is_external)

    @property
    def opset(self) -> int:
        return next((entry.version for entry in self.skeleton.opset_import if entry.domain in ("", "ai.onnx")), 0)

    @cached_property
    def types(self) -> dict[str, int]:
        """The element type of each tensor, as far as ONNX can infer it."""
        found: dict[str, int] = {}
        for graph in reversed(list(graphs(self._inferred))):
            values = (*graph.input, *graph.value_info, *graph.output)
            found |= {value.name: value.type.tensor_type.elem_type for value in values}
            found |= {tensor.name: tensor.data_type for tensor in graph.initializer}
        return found

    @cached_property
    def shapes(self) -> dict[str, list[int]]:
        """The shapes that ONNX can infer in the main graph. A size that is dynamic or unknown is 0."""
        graph = self._inferred.graph
        tensors = {value.name: value.type.tensor_type for value in (*graph.input, *graph.value_info)}
        return {name: [n.dim_value for n in each.shape.dim] for name, each in tensors.items() if each.HasField("shape")}

    @cached_property
    def _inferred(self) -> onnx.ModelProto:
        return onnx.shape_inference.infer_shapes(self.skeleton)

    @cached_property
    def data(self) -> set[str]:
        """The tensors that depend on the inputs' values, and not only on weights and shapes."""
        return following_from({value.name for value in self.skeleton.graph.input} - set(self.weights), self.nodes)

    def floats(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if self.types.get(name) == TensorProto.FLOAT]

    def constant(self, name: str) -> np.ndarray | None:
        """A stored tensor's value, also where exporters share it through Identity or Transpose, or keep it in FP16."""
        if name in self.weights:
            return self.weights[name]
        if name in self._small:
            return numpy_helper.to_array(self._small[name])
        node = self.producers.get(name, NodeProto())
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            return numpy_helper.to_array(node.attribute[0].t)
        if node.op_type == "Constant" and node.attribute[0].name in ("value_float", "value_floats"):
            return np.array(helper.get_attribute_value(node.attribute[0]), np.float32)
        if node.op_type in ("Identity", "Transpose") and (value := self.constant(node.input[0])) is not None:
            return value if node.op_type == "Identity" else value.transpose(attribute(node, "perm"))
        is_widened = node.op_type == "Cast" and attribute(node, "to") == TensorProto.FLOAT
        if is_widened and (value := self.constant(node.input[0])) is not None:
            return value.astype(np.float32, copy=False)
        return None

    def computed(self, name: str) -> np.ndarray | None:
        """The value of a tensor that follows from stored ones alone, as a weight does behind a Split or a norm."""
        if (value := self.constant(name)) is not None or name not in self._fixed:
            return value
        if name not in self._computed:
            from onnx.reference import ReferenceEvaluator  # It is slow to import, and few models need it.

            steps = upstream(name, self.producers)
            stored = {source for node in steps for source in reads(node) if source and source not in self.producers}
            graph = helper.make_graph(steps, name, [], [onnx.ValueInfoProto(name=name)])
            try:
                evaluator = ReferenceEvaluator(graph, opsets={"": self.opset})
                results: Any = evaluator.run(None, {source: self.constant(source) for source in stored})
                self._computed[name] = results[0]
            except (IndexError, RuntimeError, TypeError, ValueError):  # It lacks an operator, or this use of one.
                self._computed[name] = None
        return self._computed[name]

    @cached_property
    def _fixed(self) -> set[str]:
        found = {*self.weights, *self._small}
        for node in self.nodes:
            if found.issuperset(filter(None, reads(node))) and not node.op_type.startswith(_NOT_FOLDED):
                found.update(filter(None, node.output))
        return found

    def sole_reader(self, name: str) -> NodeProto | None:
        return self.readers[name][0] if len(self.readers[name]) == 1 and name not in self.outputs else None

    def at_opset(self, least: int) -> Graph:
        """The graph at that opset or a later one. It stays at its own where ONNX cannot convert it."""
        if self.opset < least:
            with suppress(RuntimeError, version_converter.ConvertError):
                skeleton = _converted(self.skeleton, least, self.producers.keys() - set(self.outputs))
                needed = helper.find_min_ir_version_for([helper.make_opsetid("", least)])
                skeleton.ir_version = max(skeleton.ir_version, needed)
                graph = self.with_skeleton(skeleton)
                return _with_norms_by_channel(graph) if self.opset < _NORM_BY_CHANNEL_OPSET <= least else graph
        return self

    def edited(self, edit: Edit, outputs: Iterable[str] = ()) -> Graph:
        """The graph with the edit's nodes and with further outputs, less whatever no output needs."""
        skeleton = onnx.ModelProto()
        skeleton.CopyFrom(self.skeleton)
        graph = skeleton.graph
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        needed = {value.name for value in graph.output}
        _replace(graph.node, needed_for(needed, edit.nodes))
        needed.update(name for node in graph.node for name in reads(node))
        arrays = {name: array for name, array in (self.weights | edit.constants).items() if name in needed}
        weights = {name: array for name, array in arrays.items() if array.size >= _LEAST_WEIGHT}
        small = [numpy_helper.from_array(array, name) for name, array in arrays.items() if name not in weights]
        inputs = [value for value in graph.input if value.name not in self.weights]
        _replace(graph.initializer, [*(tensor for name, tensor in self._small.items() if name in needed), *small])
        _replace(graph.input, [*inputs, *(_as_input(name, array) for name, array in weights.items())])
        declared = needed - edit.reshaped
        _replace(graph.value_info, [value for value in graph.value_info if value.name in declared])
        return Graph(skeleton, weights, self._is_external)

    def save(self, path: Path) -> tuple[Path, ...]:
        """Write one weight at a time. Gives the external weight files, which it has if its original had any."""
        model = onnx.ModelProto()
        model.CopyFrom(self.skeleton)
        _replace(model.graph.input, [value for value in model.graph.input if value.name not in self.weights])
        data = path.with_name(f"{path.name}.data")
        if self._is_external and self.weights:
            with data.open("wb") as file:
                model.graph.initializer.extend(_stored_in(file, name, array) for name, array in self.weights.items())
            path.write_bytes(model.SerializeToString())
            return (data,)
        with path.open("wb") as file:
            file.write(model.SerializeToString())
            for name, array in self.weights.items():  # Protobuf merges messages that follow one another.
                further = onnx.ModelProto()
                further.graph.initializer.add(**_header(name, array), raw_data=array.tobytes())
                file.write(further.SerializeToString())
        return ()


class Edit:
    """The nodes of a graph's next form, in order, and the constants that they add."""

    def __init__(self, graph: Graph) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: dict[str, np.ndarray] = {}
        self.reshaped: set[str] = set()
        """The tensors that keep their name and change their shape."""
        self._taken = {name for node in nodes(graph.skeleton) for name in (node.name, *node.input, *node.output)}
        self._alike: dict[tuple[Any, ...], list[str]] = defaultdict(list)

    def name(self, wanted: str) -> str:
        while wanted in self._taken:
            wanted += "_"
        self._taken.add(wanted)
        return wanted

    def constant(self, wanted: str, value: np.ndarray) -> str:
        self.constants[name := self.name(wanted)] = value
        return name

    def weights(self, wanted: str, value: np.ndarray) -> str:
        """A constant that is stored once if it is large, however many layers ask for it."""
        alike = self._alike[value.dtype, value.shape, value.flat[:_LEAST_WEIGHT].tobytes()]
        for name in alike if value.size >= _LEAST_WEIGHT else ():
            if np.array_equal(self.constants[name], value):
                return name
        alike.append(self.constant(wanted, value))
        return alike[-1]

    def add(self, operator: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        """Add a node, and give its output."""
        name = self.name(f"{inputs[0]}/{operator}")
        self.nodes.append(helper.make_node(operator, inputs, [output or name], name, **attributes))
        return output or name

    def keep(self, node: NodeProto) -> NodeProto:
        """Add a copy of a node, which the caller may change."""
        self.nodes.append(copy := NodeProto())
        copy.CopyFrom(node)
        return copy

    def rewrite_bodies(self, node: NodeProto, write: Callable[[Sequence[NodeProto]], None]) -> None:
        """Give each branch or loop of a kept node the nodes that `write` adds for its present ones."""
        outer = self.nodes
        for body in bodies(node):
            self.nodes = []
            write(body.node)
            _replace(body.node, needed_for((value.name for value in body.output), self.nodes))
        self.nodes = outer


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    return next((helper.get_attribute_value(found) for found in node.attribute if found.name == name), default)


def _converted(model: onnx.ModelProto, opset: int, inner: Iterable[str]) -> onnx.ModelProto:
    """The model at another opset, with its tensors' names kept.

    Where ONNX replaces an operator, it renames the result unless that is an output. So all are, for the while.
    """
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner)
    converted = version_converter.convert_version(exposed, opset)
    before, after = ([len(value.type.tensor_type.shape.dim) for value in m.graph.input] for m in (model, converted))
    if before != after:  # It drops the batch axis from what a Scan of opset 8 reads.
        raise version_converter.ConvertError("The model's inputs would change.")
    _replace(converted.graph.output, model.graph.output)
    _replace(converted.graph.value_info, model.graph.value_info)
    return converted


def _with_norms_by_channel(graph: Graph) -> Graph:
    """GroupNormalization's scale and bias were by group and are now by channel, which ONNX's converter overlooks."""
    edit = Edit(graph)

    def integers(*values: int) -> str:
        return edit.constant("sizes", np.array(values, np.int64))

    def write(old: Sequence[NodeProto]) -> None:
        for node in old:
            inputs = list(node.input)
            if node.op_type == "GroupNormalization":
                groups = attribute(node, "num_groups")
                each = edit.add("Div", edit.add("Shape", inputs[0], start=1, end=2), integers(groups))
                columns = [edit.add("Reshape", name, integers(groups, -1)) for name in inputs[1:]]
                inputs[1:] = (edit.add("Reshape", edit.add("Expand", name, each), integers(-1)) for name in columns)
            copy = edit.keep(node)
            copy.input[:] = inputs
            edit.rewrite_bodies(copy, write)

    write(graph.nodes)
    return graph.edited(edit) if edit.constants else graph


def _take_weights(model: onnx.ModelProto, folder: Path) -> dict[str, np.ndarray]:
    """Remove the large weights from the model. External ones are mapped, and read only when they are used."""
    graph = model.graph
    in_nodes = {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant" and n.attribute}
    weights: dict[str, np.ndarray] = {}
    for name, tensor in (*((tensor.name, tensor) for tensor in graph.initializer), *in_nodes.items()):
        if tensor.data_type not in _WEIGHT_TYPES or np.prod(tensor.dims) < _LEAST_WEIGHT:
            continue
        if external_data_helper.uses_external_data(tensor):
            place = external_data_helper.ExternalDataInfo(tensor)
            dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
            weights[name] = np.memmap(folder / place.location, dtype, "r", place.offset or 0, tuple(tensor.dims))
        else:
            weights[name] = numpy_helper.to_array(tensor)
    _replace(graph.initializer, [tensor for tensor in graph.initializer if tensor.name not in weights])
    _replace(graph.node, [node for node in graph.node if weights.keys().isdisjoint(node.output)])
    return weights


def _replace(field: Any, messages: Iterable[Any]) -> None:
    del field[:]
    field.extend(messages)


def _as_input(name: str, array: np.ndarray) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def _header(name: str, array: np.ndarray) -> dict[str, Any]:
    return {"name": name, "dims": array.shape, "data_type": helper.np_dtype_to_tensor_dtype(array.dtype)}


def _stored_in(file: BinaryIO, name: str, array: np.ndarray) -> TensorProto:
    file.write(bytes(-file.tell() % _ALIGNMENT))
    place = {"location": Path(file.name).name, "offset": file.tell(), "length": file.write(array.tobytes())}
    entries = [onnx.StringStringEntryProto(key=key, value=str(value)) for key, value in place.items()]
    return TensorProto(**_header(name, array), data_location=TensorProto.EXTERNAL, external_data=entries)
