"""Running a form of the model on the CPU, with nothing written or built."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from optroute.accuracy.gate import AccuracyGate, Tensors, share_of_threshold
from optroute.accuracy.metrics import is_floating
from optroute.backends.checking import sample_of
from optroute.families.mixed_precision.graph import Graph
from optroute.families.mixed_precision.planner import FAR
from optroute.hardware.host import usable_cores
from optroute.workload.privacy import without_values
from optroute.workload.types import Case


class CannotRun(Exception):
    """What ONNX Runtime said. Its own exceptions share no base."""


class Session:
    """The weights are fed as inputs, so it starts at once and copies none."""

    def __init__(self, graph: Graph) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED  # As written, which frees tensors early.
        options.intra_op_num_threads, options.log_severity_level = usable_cores(), 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._outputs = graph.outputs
        self._weights = {name: np.ascontiguousarray(array) for name, array in graph.weights.items()}
        try:
            self._session = onnxruntime.InferenceSession(
                graph.skeleton.SerializeToString(), options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:
            raise CannotRun(str(error)) from error

    def run(self, inputs: Tensors) -> dict[str, np.ndarray]:
        try:
            return dict(zip(self._outputs, self._session.run(self._outputs, {**inputs, **self._weights}), strict=True))
        except Exception as error:
            raise CannotRun(without_values(error)) from None


@dataclass(frozen=True)
class Errors:
    shares: list[float]
    """Of the threshold, by the study's rules, for each sample."""
    noise: float
    """The mean squared relative error of the outputs. It is smooth even where the rules count disagreements."""

    @property
    def worst(self) -> float:
        return max(self.shares)


def errors_of(graph: Graph, cases: Sequence[Case], gate: AccuracyGate) -> Errors:
    session, shares, noises = Session(graph), [], []
    for case in cases:
        sample = sample_of(session.run, case)
        shares.append(min(FAR, share_of_threshold(gate.report([sample]))))
        noises += [_noise(sample.outputs[name], expected) for name, expected in sample.reference.items()]
    return Errors(shares, float(np.mean(noises)))


def _noise(actual: np.ndarray, expected: np.ndarray) -> float:
    if actual.shape != expected.shape or not is_floating(expected.dtype.name):
        return float(not np.array_equal(actual, expected))
    finite = np.isfinite(expected)
    with np.errstate(all="ignore"):
        wanted = expected[finite].astype(np.float64)
        noise = np.square(actual[finite] - wanted).sum() / (np.square(wanted).sum() or 1)
    return float(noise) if noise < 1 else 1.0
