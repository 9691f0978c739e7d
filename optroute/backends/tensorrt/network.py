"""An ONNX file as a TensorRT network with its profiles."""

from __future__ import annotations

from collections.abc import Sequence, Set
from pathlib import Path
from typing import Any

import numpy as np

from optroute.backends.tensorrt import library
from optroute.backends.tensorrt.binding import type_name
from optroute.backends.tensorrt.profile import Profile
from optroute.errors import BuildFailed
from optroute.workload import tensors
from optroute.workload.types import Workload

_QDQ = ("QUANTIZE", "DEQUANTIZE")
_CASTS = ("CAST", "IDENTITY")


def has_precision_flags() -> bool:
    return hasattr(library.tensorrt().BuilderFlag, "FP16")


class Network:
    def __init__(self, model: Path) -> None:
        """Parse a model, weakly typed if it can be.

        TensorRT 10 parses some operators, such as Attention, only with types.
        """
        self._model = model
        try:
            self._parse(strongly_typed=False)
        except BuildFailed:
            if self.is_strongly_typed or not library.has_strong_typing():
                raise
            library.take_errors()
            self._parse(strongly_typed=True)

    def keep_own_types(self) -> dict[str, Any]:
        """Have every tensor built in its own type, as TensorRT 11 does unasked. Gives what the record says of it."""
        if not has_precision_flags():
            return {}
        if not self.is_strongly_typed:
            self._parse(strongly_typed=True)
        return {"strongly_typed": True}

    def keep_in_fp32(self, high: Set[str], others: Set[str]) -> list[str]:
        """Constrain the layers of some ONNX nodes, each given by its output. Gives the names of those layers.

        The parser names a tensor as ONNX does, and may spend further layers on a node, with tensors of its own.
        """
        fp32, wanted, constrained = library.tensorrt().float32, set(high), []
        for layer in reversed(self._constrainable()):
            if layer.get_output(0).name in wanted:
                layer.precision = fp32
                for index in range(layer.num_outputs):
                    layer.set_output_type(index, fp32)
                wanted.update(name for name in _input_names(layer) if name not in others)
                constrained.append(layer.name)
        return constrained[::-1]

    def _constrainable(self) -> list[Any]:
        """The layers that compute FP32 data. Constants, integers, shapes and quantised layers take no constraint."""
        fp32, found = library.tensorrt().float32, []
        data, dequantised = {tensor.name for tensor in self._inputs}, set()
        for layer in self._layers:
            kind, inputs, outputs = layer.type.name, _input_names(layer), _outputs(layer)
            if kind == "DEQUANTIZE":
                dequantised.add(outputs[0].name)
            if kind == "SHAPE" or data.isdisjoint(inputs):
                continue
            data.update(tensor.name for tensor in outputs)
            typed = [*outputs, layer.get_input(0)] if kind in _CASTS else outputs
            is_float = all(tensor.dtype == fp32 and not tensor.is_shape_tensor for tensor in typed)
            if outputs and is_float and kind not in _QDQ and dequantised.isdisjoint(inputs):
                found.append(layer)
        return found

    def _parse(self, strongly_typed: bool) -> None:
        model, self._parser = self._model, None  # An earlier parser goes before its network, and frees its weights.
        self.definition = library.new_network(strongly_typed)
        self.is_strongly_typed = strongly_typed or not has_precision_flags()
        # The parser owns the weights, so it must outlive the build.
        self._parser = library.tensorrt().OnnxParser(self.definition, library.logger())
        if not self._parser.parse_from_file(str(model)):
            errors = (str(self._parser.get_error(index)) for index in range(self._parser.num_errors))
            raise BuildFailed(f"TensorRT cannot parse {model.name}: {' '.join(errors)}")
        self._inputs = [self.definition.get_input(index) for index in range(self.definition.num_inputs)]
        self._outputs = [self.definition.get_output(index) for index in range(self.definition.num_outputs)]
        self._layers = [self.definition.get_layer(index) for index in range(self.definition.num_layers)]

    def signature(self) -> dict[str, Any]:
        """What a server must know of the engine's tensors, and cannot tell from the model. -1 is a dynamic size."""
        sides = {"inputs": self._inputs, "outputs": self._outputs}
        return {
            "tensor_types": {side: {t.name: type_name(t.dtype) for t in found} for side, found in sides.items()},
            "output_dims": {tensor.name: list(tensor.shape) for tensor in self._outputs},
            "shape_tensors": [tensor.name for tensor in self._inputs if tensor.is_shape_tensor],
        }

    def types(self) -> set[str]:
        """TensorRT's names for the types of all its tensors."""
        return {tensor.dtype.name for tensor in self._tensors()}

    def own_types(self) -> dict[str, str]:
        """NumPy's name for each tensor's type, which only a strongly typed network works out."""
        self.keep_own_types()
        return {tensor.name: type_name(tensor.dtype) for tensor in self._tensors()}

    def _tensors(self) -> list[Any]:
        return [*self._inputs, *(tensor for layer in self._layers for tensor in _outputs(layer))]

    def is_quantised(self) -> bool:
        return self.has_layer(*_QDQ)

    def has_layer(self, *kinds: str) -> bool:
        return any(layer.type.name in kinds for layer in self._layers)

    def add_profiles(self, config: Any, profiles: Sequence[Profile], workload: Workload) -> None:
        dynamic = [tensor for tensor in self._inputs if -1 in tuple(tensor.shape)]
        shape_values = {t.name: _value_range(t.name, workload) for t in self._inputs if t.is_shape_tensor}
        if not dynamic and self.has_layer("NON_ZERO", "NMS"):
            # TensorRT 8.6 cannot run data-dependent shapes without a profile, even if no input needs one.
            dynamic = [tensor for tensor in self._inputs if len(tensor.shape) and not tensor.is_shape_tensor]
        if not dynamic and not shape_values:
            return
        for profile in profiles:
            added = library.builder().create_optimization_profile()
            for name in (tensor.name for tensor in dynamic):
                added.set_shape(name, profile.smallest[name], profile.tuned_for[name], profile.largest[name])
            for name, values in shape_values.items():
                added.set_shape_input(name, *values)
            if config.add_optimization_profile(added) < 0:
                raise library.failure(BuildFailed, "TensorRT refused a profile")


def _outputs(layer: Any) -> list[Any]:
    return [tensor for tensor in map(layer.get_output, range(layer.num_outputs)) if tensor is not None]


def _input_names(layer: Any) -> list[str]:
    return [tensor.name for tensor in map(layer.get_input, range(layer.num_inputs)) if tensor is not None]


def _value_range(name: str, workload: Workload) -> tuple[list[int], list[int], list[int]]:
    """The least, usual and greatest values of a shape tensor, as the samples have them."""
    files = (workload.traffic[0].inputs, *(case.inputs for case in workload.cases))
    values = np.array([tensors.load(file)[name].reshape(-1) for file in files])
    return values.min(axis=0).tolist(), values[0].tolist(), values.max(axis=0).tolist()
