"""`load`: a delivered model as a function of NumPy arrays."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from queue import LifoQueue
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from optroute.backends import model_backend
from optroute.backends.model import Runner
from optroute.backends.serving import batch_of, streams_of
from optroute.errors import InputError, MachineFault, RouteFailed
from optroute.record import ModelInfo, Record
from optroute.study.storage.delivered import DeliveredModel
from optroute.text import counted, suggestion
from optroute.workload.batches import joined, split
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
    backend, streams = model_backend(record.backend), streams_of(delivered.winner.route)
    try:
        runner = backend.load(delivered.file, backend.for_streams(details, streams), cuda_graph, libraries)
        with ExitStack() as on_failure:
            on_failure.callback(runner.close)
            runner.add_streams(streams)
            on_failure.pop_all()
    except RouteFailed as failure:
        raise MachineFault(f"{failure}. `optroute verify {study}` names what has changed since tuning.") from failure
    return TunedModel(runner, record, delivered.workload.model, batch_of(delivered.winner.route))


class TunedModel:
    """Call it with the inputs by name, in a mapping or in order. It gives a dict of the outputs by name.

    Inputs and outputs have the types of the original model. As many calls run at once as it has `streams`, and
    those of further threads wait. A call with more rows than its `batch` is run in batches of that size.
    """

    def __init__(self, runner: Runner, record: Record, model: ModelInfo, batch: int | None) -> None:
        self.record = record.to_json()
        self.batch, self.streams = batch, 1 + len(runner.others)
        self._runner: Runner | None = runner
        self._closing = threading.Lock()
        self._idle: LifoQueue[Runner] = LifoQueue()  # A lone caller keeps its stream, and so its CUDA graph.
        for stream in (*runner.others, runner):
            self._idle.put(stream)
        self._inputs = [TensorSpec(name, tensor.type, tensor.dims) for name, tensor in model.inputs.items()]
        self._output_types = {name: numpy_type(tensor.type) for name, tensor in model.outputs.items()}

    def __call__(self, /, *ordered: ArrayLike | Mapping[str, ArrayLike], **named: ArrayLike) -> dict[str, np.ndarray]:
        given = self._by_name(ordered, named)
        inputs = {spec.name: converted(np.asarray(given[spec.name]), spec.dtype, spec.name) for spec in self._inputs}
        check_shapes(self._inputs, {name: tensor.shape for name, tensor in inputs.items()})
        with self._stream() as stream:
            if self._runner is None:
                raise InputError("This model is closed. Load it again.")
            stream.enter_thread()
            outputs = joined([stream.run(batch) for batch in split(inputs, self.batch)])
        return {name: outputs[name].astype(dtype, copy=False) for name, dtype in self._output_types.items()}

    def close(self) -> None:
        """Free its memory."""
        with self._closing, ExitStack() as taken:
            for _ in range(self.streams):
                taken.enter_context(self._stream())
            if self._runner is not None:
                self._runner.enter_thread()
                self._runner.close()
            self._runner = None

    def __enter__(self) -> TunedModel:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @contextmanager
    def _stream(self) -> Iterator[Runner]:
        stream = self._idle.get()
        try:
            yield stream
        finally:
            self._idle.put(stream)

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
