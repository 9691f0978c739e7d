"""One ONNX Runtime session."""

from __future__ import annotations

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from optroute.accuracy.comparison import Tensors
from optroute.backends.layers import Layer, profiled_runs
from optroute.backends.model import Runner, Timer
from optroute.backends.onnxruntime import resident
from optroute.backends.onnxruntime.denormals import flushing_denormals
from optroute.backends.onnxruntime.profiler import typical_nodes
from optroute.hardware.host import available_memory
from optroute.measure.timing import TimingOptions
from optroute.workers.scratch import private_folder
from optroute.workload import ort_session

PROVIDERS = ["CPUExecutionProvider"]
DENORMALS_ENTRY = "session.set_denormal_as_zero"
DISABLED_ENTRY = "optimization.disable_specified_optimizers"
SESSION_ATTRIBUTES = ("intra_op_num_threads", "inter_op_num_threads", "enable_mem_pattern", "enable_cpu_mem_arena")


class SessionRunner(Runner):
    def __init__(self, model: Path, settings: dict[str, Any]) -> None:
        self._options, self._model, self._settings = _session_options(settings), model, settings
        self._resident_before = resident.now()
        self._mode = partial(flushing_denormals, settings["config_entries"].get(DENORMALS_ENTRY) == "1")
        self._load()
        self._outputs = [output.name for output in self._session.get_outputs()]
        self._types = {given.name: ort_session.numpy_type_of(given) for given in self._session.get_inputs()}

    def run(self, inputs: Tensors) -> dict[str, np.ndarray]:
        feed = self._feed(inputs)
        with self._mode():
            return ort_session.run(self._session, self._outputs, feed)

    def timer(self, inputs: Tensors, options: TimingOptions) -> Timer:
        run = ort_session.prepared_run(self._session, self._outputs, self._feed(inputs))

        def once() -> float:
            started = time.perf_counter()
            run()
            return (time.perf_counter() - started) * 1000

        def launch(runs: int) -> list[float]:
            with self._mode():
                return [once() for _ in range(runs)]

        return Timer(launch, {"method": "wall clock"})

    def another(self) -> Runner:
        """A session of its own, as each of a server's instances has."""
        if self.memory() / (1 + len(self.others)) > available_memory():
            raise MemoryError  # Linux would kill the process before an allocation fails.
        stream = SessionRunner(self._model, self._settings)
        resident.forget_peak()
        return stream

    def time_layers(self, inputs: Tensors) -> Sequence[Layer]:
        """Only a new session can have the profiler on."""
        self.close()
        with private_folder() as folder:
            self._options.enable_profiling, self._options.profile_file_prefix = True, str(folder / "profile")
            self._load()
            for _ in profiled_runs():
                self.run(inputs)
            return typical_nodes(Path(self._session.end_profiling()))

    def memory(self) -> int:
        return resident.peak() - self._resident_before

    def release(self) -> None:
        self._session: Any = None

    def _load(self) -> None:
        import onnxruntime

        with self._mode():
            self._session = onnxruntime.InferenceSession(str(self._model), self._options, providers=PROVIDERS)

    def _feed(self, inputs: Tensors) -> dict[str, np.ndarray]:
        """A variant may take narrower types than the model that the samples are for."""
        return {name: inputs[name].astype(dtype, copy=False) for name, dtype in self._types.items()}


def _session_options(settings: dict[str, Any]) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, settings["graph_optimization_level"])
    options.log_severity_level = 4  # Its errors are raised too, and their log would quote a sample's values.
    options.execution_mode = getattr(onnxruntime.ExecutionMode, settings["execution_mode"])
    for name in settings.keys() & SESSION_ATTRIBUTES:
        setattr(options, name, settings[name])
    for entry, value in settings["config_entries"].items():
        options.add_session_config_entry(entry, value)
    return options


def runs_a_model() -> str:
    """Run the smallest model, and give ONNX Runtime's version."""
    import onnxruntime
    from onnx import parser

    model = parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17]> g (float[1] x) => (float[1] y) { y = Relu(x) }'
    )
    onnxruntime.InferenceSession(model.SerializeToString(), providers=PROVIDERS).run(
        None, {"x": np.ones(1, np.float32)}
    )
    return onnxruntime.__version__
