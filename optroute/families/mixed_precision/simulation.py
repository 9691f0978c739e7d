"""Running a form of the model on the CPU, with nothing written or built."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from optroute.accuracy.comparison import Mismatch, Tensors
from optroute.accuracy.gate import AccuracyGate, share_of_threshold
from optroute.accuracy.goal import SCORE, Scoring
from optroute.accuracy.metrics import is_floating
from optroute.evaluation.samples import pool_of, sample_of
from optroute.families.mixed_precision.planner import FAR
from optroute.hardware.host import usable_cores
from optroute.onnx_graph.editing import Graph
from optroute.workload.privacy import without_values
from optroute.workload.types import Case

_CORES_A_RUN, _MOST_RUNS = 4, 4
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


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
    of_goal: float = 0.0
    """The expected drop, as a share of the goal."""
    seconds: float = 0.0
    """How long the samples took, once the model was loaded."""

    @property
    def worst(self) -> float:
        return max(*self.shares, self.of_goal)


def errors_of(graph: Graph, cases: Sequence[Case], gate: AccuracyGate | None, scored: bool = False) -> Errors:
    """Without a gate, only the noise is measured. With `scored`, a goal's score is taken over all the cases."""
    session, pool, lock = Session(graph), pool_of(gate, cases) if gate else None, threading.Lock()
    scoring, started = Scoring(gate.goal, "search") if gate and gate.goal and scored else None, time.monotonic()

    def share_and_noise(case: Case) -> tuple[float, float]:
        sample = sample_of(session.run, case)
        noises = [_noise(sample.outputs[name], expected) for name, expected in sample.reference.items()]
        with lock, suppress(Mismatch):  # The gate finds it too.
            if scoring:
                scoring.compare(sample)
        return min(FAR, share_of_threshold(gate.report([sample], pool))) if gate else 0.0, float(np.mean(noises))

    shares, noises = zip(*in_parallel(share_and_noise, cases), strict=True)
    of_goal = share_of_threshold({"outputs": {SCORE: scoring.check()}}) if scoring and max(shares) < FAR else 0.0
    return Errors(list(shares), float(np.mean(noises)), min(FAR, of_goal), time.monotonic() - started)


def runs_at_once() -> int:
    """Rounding and judging use one core each, so a large host takes several runs at once."""
    return max(1, min(_MOST_RUNS, usable_cores() // _CORES_A_RUN))


def in_parallel(work: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    if (runs := runs_at_once()) < 2:
        return list(map(work, items))
    with ThreadPoolExecutor(runs) as threads:
        return list(threads.map(work, items))


def _noise(actual: np.ndarray, expected: np.ndarray) -> float:
    if actual.shape != expected.shape or not is_floating(expected.dtype.name):
        return float(not np.array_equal(actual, expected))
    finite = np.isfinite(expected)
    with np.errstate(all="ignore"):
        wanted = expected[finite].astype(np.float64)
        noise = np.square(actual[finite] - wanted).sum() / (np.square(wanted).sum() or 1)
    return float(noise) if noise < 1 else 1.0
