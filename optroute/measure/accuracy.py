"""The accuracy gate: every output of every sample against its reference."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from optroute.errors import AccuracyFailed

Tensors = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class AccuracyGate:
    """Passes outputs whose worst row is within `threshold` of the reference, in relative L2."""

    threshold: float = 0.02

    def describe(self) -> dict[str, Any]:
        """The rules, for the record and for telling whether a resumed study still has the same ones."""
        return {"metric": "row-l2", "threshold": self.threshold}

    def judge(self, pairs: Iterable[tuple[Tensors, Tensors]]) -> dict[str, Any]:
        """The worst error of each output over (outputs, reference) pairs. Raises `AccuracyFailed` if one is too big."""
        worst: dict[str, float] = {}
        samples = 0
        for outputs, reference in pairs:
            samples += 1
            for name, expected in reference.items():
                worst[name] = max(worst.get(name, 0.0), _row_error(name, outputs.get(name), expected))
        results = {name: {**self.describe(), "error": error} for name, error in worst.items()}
        report = {"samples": samples, "outputs": results}
        for name, error in worst.items():
            if error > self.threshold:
                failure = AccuracyFailed(f"output {name!r} has an error of {error:.3g}, over {self.threshold:g}")
                failure.accuracy = report
                raise failure
        return report


def _row_error(name: str, actual: np.ndarray | None, expected: np.ndarray) -> float:
    if actual is None or actual.shape != expected.shape:
        raise AccuracyFailed(f"output {name!r} is missing, or its shape is not {expected.shape}")
    got, wanted = np.atleast_1d(actual).astype(np.float64), np.atleast_1d(expected).astype(np.float64)
    finite = np.isfinite(wanted)
    if not np.array_equal(np.where(np.isfinite(got), 0, got), np.where(finite, 0, wanted), equal_nan=True):
        raise AccuracyFailed(f"output {name!r} and its reference differ in where they hold NaN or infinity")
    if not wanted.size:
        return 0.0
    got, wanted = (np.where(finite, tensor, 0).reshape(len(wanted), -1) for tensor in (got, wanted))
    norms = np.linalg.norm(wanted, axis=1)
    return float(np.max(np.linalg.norm(got - wanted, axis=1) / np.maximum(norms, max(0.1 * norms.mean(), 1e-12))))
