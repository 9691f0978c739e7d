"""`verify`: whether a delivered result still holds, here and now. It writes nothing to the study."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from optroute.accuracy.gate import accuracy_text
from optroute.api.tune import stored_settings
from optroute.assembly.backends import probe
from optroute.assembly.former_rules import under_rules_of
from optroute.assembly.plan import set_up
from optroute.assembly.setup import Setup
from optroute.backends import MODEL_BACKENDS, model_backend
from optroute.backends.base import Check, Measurement, Request
from optroute.errors import AccuracyFailed, InputError, RouteFailed
from optroute.files import sha256
from optroute.measure.paired_test import sequential_paired_test
from optroute.measure.stats import NO_SPEEDUP, Speedup
from optroute.objective import Objective
from optroute.record import Artifact, MeasuredRoute, Record
from optroute.settings import DeviceSettings, Settings
from optroute.study.events import Listener
from optroute.study.storage.folder import StudyFolder
from optroute.workers.device import Job
from optroute.workers.local.device import LocalDevice

_MOST_ROUNDS = 24
_TIMEOUT_SECONDS = 1800.0
_SPARES = 2


@dataclass(frozen=True)
class Finding:
    check: str
    """`files`, `loads`, `accuracy`, `limits` or `speed`."""
    passed: bool
    message: str


@dataclass
class Verification:
    """It is true if every check passed.

    Attributes:
        findings: One for each check that was made. Those that depend on a failed one are not.
        changes: What has changed since tuning, each with its value then and now. A change alone fails nothing.
        speedup: Over the default, as timed now. None unless the verdict was `faster`.
    """

    findings: list[Finding] = field(default_factory=list)
    changes: dict[str, tuple[object, object]] = field(default_factory=dict)
    speedup: Speedup | None = None

    @property
    def passed(self) -> bool:
        return all(finding.passed for finding in self.findings)

    def __bool__(self) -> bool:
        return self.passed


def verify(study: str | Path, **settings: Any) -> Verification:
    """Check a study's delivered file on this machine: its hash, that it loads, its accuracy and its speed.

    The keyword arguments are the flags of `optroute verify`, such as `model` and `inputs` for files that have moved.
    """
    return verify_folder(StudyFolder(study), settings, Listener())


def verify_folder(folder: StudyFolder, given: dict[str, Any], listener: Listener) -> Verification:
    stored = stored_settings(folder, {})
    if (record := folder.read_record()) is None:
        raise InputError(f"The study in {folder.path} has delivered nothing yet. Run `optroute finish` first.")
    if not record.winner:
        return Verification([Finding("files", False, "No route was eligible, so nothing was delivered.")])
    winner, default = record.winner, record.default if record.verdict == "faster" else None
    result = Verification([_check_files(record.artifacts(), folder.best)])
    if not result.passed:  # A file that is not the one that was delivered is never loaded.
        return result
    settings = under_rules_of(record.study.identity, _settings_here(stored, given, record.backend))
    with ExitStack() as stack:
        try:
            setup = stack.enter_context(set_up(settings, listener))
        except InputError as error:
            if obstacle := _obstacle(record.backend):
                return Verification([*result.findings, Finding("loads", False, obstacle)])
            if _has_moved_files(record):
                raise InputError(f"{error}\nFor moved files, give --model, --inputs or --references.") from error
            raise
        result.changes = _changes(record, setup)
        checker = _Checker(setup, settings, record, folder.best)
        result.findings += checker.check(winner)
        if result.passed and default:
            result.speedup, finding = checker.compare(winner, default)
            result.findings.append(finding)
    return result


def _check_files(artifacts: list[Artifact], best: Path) -> Finding:
    hashes = [(best / artifact.path, artifact.sha256) for artifact in artifacts]
    hashes += [((best / each.path).parent / name, sha) for each in artifacts for name, sha in each.files.items()]
    for file, expected in dict.fromkeys(hashes):
        try:
            if (found := sha256(file)) != expected:
                return Finding("files", False, f"{file} has changed: its hash is {found[:12]}, not {expected[:12]}.")
        except OSError as error:
            return Finding("files", False, f"{file} cannot be read, so neither can its hash: {error.strerror}.")
    return Finding("files", True, "Every hash is the record's.")


def _settings_here(stored: Settings, given: dict[str, Any], backend: str) -> Settings:
    """The devices that tuned the study need not exist here."""
    kept = {name: value for name, value in stored.given().items() if name not in DeviceSettings.model_fields}
    if given.get("backend") not in (None, backend):
        raise InputError(f"The study's result is for {backend}, and runs nowhere else. Leave --backend out.")
    return Settings.read(kept).updated({**given, "backend": None if stored.command else backend})


def _obstacle(name: str) -> str | None:
    """Why the backend cannot run on this machine's GPU, if it needs one."""
    if name not in MODEL_BACKENDS or not (backend := model_backend(name)).on_gpu:
        return None
    with closing(LocalDevice()) as device:
        obstacle = probe(backend, device).obstacle
    return obstacle and f"{backend.title} cannot run: {obstacle}"


def _has_moved_files(record: Record) -> bool:
    workload = record.workload
    files = [workload.model, *workload.inputs, *workload.references] if workload else []
    return not all(Path(file.path).exists() for file in files)


def _changes(record: Record, setup: Setup) -> dict[str, tuple[object, object]]:
    sides = (
        (record.study.identity, {**setup.identity, **setup.description.identity}),
        (record.environment, setup.description.environment),
    )
    changes: dict[str, tuple[object, object]] = {}
    for then, now in sides:
        for name, value in now.items():
            if name in then and then[name] != value and (then[name], value) not in changes.values():
                changes[name] = then[name], value
    return changes


class _Checker:
    """Runs delivered files, each time in a fresh process."""

    def __init__(self, setup: Setup, settings: Settings, record: Record, best: Path) -> None:
        self._backend, self._device, self._settings, self._record = setup.backend, setup.devices[0], settings, record
        self._objective = Objective.parse(settings.objective, settings.limit)
        self._best, self._goal = best, record.confirmed_goal(self._objective)

    def check(self, winner: MeasuredRoute) -> Iterator[Finding]:
        loads = Finding("loads", True, "It loads and runs here.")
        try:
            measurement = self._measure(winner, "final")
        except AccuracyFailed as failure:
            yield from (loads, Finding("accuracy", False, f"It fails: {failure}."))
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
            yield Finding("limits", False, f"Now {failure}.")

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
        return now, Finding("speed", not test.is_won, f"{standing} the default: {now}. Tuned at {then:.3f}×.")

    def time(self, arm: MeasuredRoute) -> float:
        return self._objective.costs(self._measure(arm, "none").metrics)[self._goal]

    def timings_left(self) -> float:
        return math.inf

    def _measure(self, delivered: MeasuredRoute, check: Check) -> Measurement:
        assert delivered.artifact
        file, details = self._best / delivered.artifact.path, delivered.build.details
        call = partial(
            self._backend.measure, Request(delivered.route, file, check, self._objective.metrics, None, details)
        )
        return self._device.run(Job(call, "measure", self._settings.trial_timeout or _TIMEOUT_SECONDS)).value
