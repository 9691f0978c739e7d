"""The checks that `verify` makes of a delivered file."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from optroute.accuracy.gate import accuracy_text
from optroute.errors import AccuracyFailed, InputError, RouteFailed
from optroute.evaluation.base import Check, Evaluation, Measurement, Request, measure
from optroute.files import sha256
from optroute.measure.paired_test import sequential_paired_test
from optroute.measure.stats import NO_SPEEDUP, Speedup
from optroute.record import Artifact, MeasuredRoute, Record
from optroute.settings import Settings
from optroute.study.setup import Setup
from optroute.workers.device import Job

_MOST_ROUNDS = 24
_TIMEOUT_SECONDS = 1800.0
_SPARES = 2


@dataclass(frozen=True)
class Finding:
    check: str
    """`files`, `loads`, `accuracy`, `limits` or `speed`."""
    passed: bool
    message: str


def check_files(artifacts: list[Artifact], best: Path) -> Finding:
    hashes = [(best / artifact.path, artifact.sha256) for artifact in artifacts]
    hashes += [((best / each.path).parent / name, sha) for each in artifacts for name, sha in each.files.items()]
    for file, expected in dict.fromkeys(hashes):
        try:
            if (found := sha256(file)) != expected:
                return Finding(
                    "files", False, f"{file} has changed since delivery: its hash is {found[:12]}, not {expected[:12]}."
                )
        except OSError as error:
            return Finding("files", False, f"{file} cannot be read, so its hash cannot be checked: {error.strerror}.")
    return Finding("files", True, "The delivered files have the hashes that the record gives.")


class Checker:
    """Runs delivered files, each time in a fresh process."""

    def __init__(self, setup: Setup, settings: Settings, record: Record, best: Path) -> None:
        self._backend, self._device, self._settings, self._record = setup.backend, setup.devices[0], settings, record
        self._objective = settings.full_objective()
        self._evaluations = setup.evaluations
        setup.require_metrics(self._objective.metrics)
        self._best, self._goal = best, record.confirmed_goal(self._objective)

    def check(self, winner: MeasuredRoute) -> Iterator[Finding]:
        loads = Finding("loads", True, "It loads and runs here.")
        try:
            measurement = self._measure(winner, "final", self._evaluations)
        except AccuracyFailed as failure:
            yield from (loads, Finding("accuracy", False, f"Its outputs are wrong: {failure}."))
            return
        except (RouteFailed, InputError) as failure:  # The second is a shape that the engine does not accept.
            yield Finding("loads", False, f"It does not run here: {failure}")
            return
        yield loads
        if measurement.accuracy and "outputs" in measurement.accuracy:
            yield Finding("accuracy", True, f"It passes: {accuracy_text(measurement.accuracy)}.")
        elif self._settings.command and self._settings.command.check:
            yield Finding("accuracy", True, "The check command passes.")
        try:
            self._objective.check_limits(measurement.metrics)
        except RouteFailed as failure:
            yield Finding("limits", False, f"Measured here, {failure}.")
        else:
            if limits := self._objective.limits:
                held = "; ".join(limit.held(measurement.metrics) for limit in limits)
                yield Finding("limits", True, f"Measured here, {held}.")

    def opens(self, delivered: MeasuredRoute) -> bool:
        """Whether a model loads, without running it."""
        try:
            self._measure(delivered, "none", ())
        except (RouteFailed, InputError):
            return False
        return True

    def compare(self, winner: MeasuredRoute, default: MeasuredRoute) -> tuple[Speedup | None, Finding]:
        """The burden of proof is turned round: the winner stands unless the default is shown to beat it."""
        self._device.keep_ready("measure", self._backend.warm_up_for("measure"), _SPARES)
        tuned = self._record.confirmation.default
        try:
            test = sequential_paired_test([winner, default], self, _MOST_ROUNDS, repeats_exactly=len(set(tuned)) == 1)
        except (RouteFailed, InputError) as failure:
            return None, Finding("speed", False, f"It cannot be timed beside the default: {failure}")
        now, then = test.speedup(0, over=1), (self._record.speedup or NO_SPEEDUP).estimate
        standing = "Slower than" if test.is_won else "Faster than" if now.low > 1 else "Within noise of"
        return now, Finding("speed", not test.is_won, f"{standing} the default: {now}. The study measured {then:.3f}×.")

    def time(self, arm: MeasuredRoute) -> float:
        return self._objective.costs(self._measure(arm, "none", self._evaluations).metrics)[self._goal]

    def timings_left(self) -> float:
        return math.inf

    def _measure(self, delivered: MeasuredRoute, check: Check, evaluations: Sequence[Evaluation]) -> Measurement:
        assert delivered.artifact
        file = self._best / delivered.artifact.path
        request = Request(delivered.route, file, check, self._objective.metrics, details=delivered.build.details)
        call = partial(measure, request, self._backend, evaluations)
        return self._device.run(Job(call, "measure", self._settings.trial_timeout or _TIMEOUT_SECONDS)).value
