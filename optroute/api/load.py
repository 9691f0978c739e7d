"""`load`: a delivered model as a function of NumPy arrays."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from optroute.backends import model_backend
from optroute.backends.model import Runner
from optroute.errors import InputError, MachineFault, RouteFailed
from optroute.record import ModelInfo, Record
from optroute.study.storage.delivered import DeliveredModel
from optroute.text import counted, suggestion
from optroute.workload.shapes.resolve import check_shapes
from optroute.workload.tensors import converted, numpy_type
from optroute.workload.types import TensorSpec


def load(study: str | Path, *, plugins: Sequence[str | Path] = ()) -> TunedModel:
    """The model that a study delivered, run as it was timed. `study` is its folder, or a copy of its `best/`.

    `plugins` gives TensorRT's plugin libraries where they have moved since.
    """
    delivered = DeliveredModel.read(study)
    record = delivered.record
    libraries = [Path(plugins)] if isinstance(plugins, str | Path) else list(map(Path, plugins))
    details, cuda_graph = delivered.winner.build.details, bool(record.method and record.method.cuda_graph)
    try:
        runner = model_backend(record.backend).load(delivered.file, details, cuda_graph, libraries)
    except RouteFailed as failure:
        raise MachineFault(f"{failure}. `optroute verify {study}` names what has changed since tuning.") from failure
    return TunedModel(runner, record, delivered.workload.model)


class TunedModel:
    """Call it with the inputs by name, in a mapping or in order. It gives a dict of the outputs by name.

    Inputs and outputs have the types of the original model. Calls from several threads take turns.
    """

    def __init__(self, runner: Runner, record: Record, model: ModelInfo) -> None:
        self.record = record.to_json()
        self._runner: Runner | None = runner
        self._lock = threading.Lock()
        self._inputs = [TensorSpec(name, tensor.type, tensor.dims) for name, tensor in model.inputs.items()]
        self._output_types = {name: numpy_type(tensor.type) for name, tensor in model.outputs.items()}

    def __call__(self, /, *ordered: ArrayLike | Mapping[str, ArrayLike], **named: ArrayLike) -> dict[str, np.ndarray]:
        given = self._by_name(ordered, named)
        inputs = {spec.name: converted(np.asarray(given[spec.name]), spec.dtype, spec.name) for spec in self._inputs}
        check_shapes(self._inputs, {name: tensor.shape for name, tensor in inputs.items()})
        with self._lock:
            if self._runner is None:
                raise InputError("This model is closed. Load it again.")
            self._runner.enter_thread()
            outputs = self._runner.run(inputs)
        return {name: outputs[name].astype(dtype, copy=False) for name, dtype in self._output_types.items()}

    def close(self) -> None:
        """Free its memory."""
        with self._lock:
            if self._runner is not None:
                self._runner.enter_thread()
                self._runner.close()
            self._runner = None

    def __enter__(self) -> TunedModel:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _by_name(self, ordered: tuple[Any, ...], named: Mapping[str, Any]) -> dict[str, Any]:
        names = [spec.name for spec in self._inputs]
        if len(ordered) > len(names):
            raise InputError(f"The model takes {counted(len(names), 'input')}, not {len(ordered)}: {', '.join(names)}.")
        is_mapping = len(ordered) == 1 and isinstance(ordered[0], Mapping)
        given = dict(ordered[0] if is_mapping else zip(names, ordered, strict=False))
        if twice := given.keys() & named:
            raise InputError(f"The input {min(twice)!r} is given twice. Give it once.")
        given |= named
        if unknown := [name for name in given if name not in names]:
            raise InputError(f"The model has no input {unknown[0]!r}. {suggestion(str(unknown[0]), names)}")
        if missing := [name for name in names if name not in given]:
            raise InputError(f"The input {missing[0]!r} is missing. The model takes {', '.join(names)}.")
        return given
