"""The files that trtexec's users expect, written from the study as it runs."""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from optroute.backends.tensorrt.backend import ENGINE_NAME
from optroute.errors import InputError, MachineFault
from optroute.families.build_routes.channel import is_route_knob
from optroute.files import flush, sha256, to_json, write_atomically
from optroute.space.catalogue import Catalogue
from optroute.space.expression import route_text
from optroute.study.storage.folder import StudyFolder
from optroute.study.storage.reader import StoredStudy
from optroute.study.trial import Trial
from optroute.study.tuning_cache import OTHER_KNOBS, Row, TuningCache
from optroute.trtexec.command_line import CommandLine
from optroute.trtexec.translation import ALGORITHMS, tolerance
from optroute.version import VERSION
from optroute.workload.samples.sources import named_files

VERSION_KEY = "optroute"
"""A key of our own in the header of a cache that has a study beside it."""


class Outputs:
    def __init__(self, line: CommandLine, cache_path: Path | None, start: TuningCache) -> None:
        """`start` is the header, and the rows that came from trtexec."""
        self._line, self._cache_path = line, cache_path
        self._header, self._imported = {**start.header, VERSION_KEY: VERSION}, start.rows
        self._rows: dict[int, Row] = {}
        self._names_every_knob = bool(start.header.get("tuning_expr"))

    def add(self, trials: Iterable[Trial]) -> None:
        self._rows |= {trial.number: self._row(trial) for trial in trials}
        self._write_cache()

    def retract(self, trials: Iterable[Trial]) -> None:
        for trial in trials:
            del self._rows[trial.number]
            if engine := self._engine_of(trial):
                engine.unlink(missing_ok=True)
        self._write_cache()

    def keep_engine(self, trial: Trial, folder: Path) -> None:
        if engine := self._engine_of(trial):
            _copy(folder / ENGINE_NAME, engine, sha256(folder / ENGINE_NAME))

    def deliver(self, folder: StudyFolder) -> Path | None:
        """Gives where the winner was saved."""
        study = StoredStudy(folder.path)
        assert study.record and study.default
        winner = study.record.winner
        if file := self._line.path("--tuningResultFile"):
            outcome = {
                "gpu_time_ms": winner and winner.metrics["latency"],
                "accuracy_failed": not winner and study.default.failure == "accuracy",
                "accuracy_loss": _losses(winner.accuracy if winner else study.default.accuracy),
            }
            write_atomically(file, f"{to_json(outcome)}\n".encode())
        if winner and winner.artifact and (engine := self._line.path("--saveEngine")):
            _copy(folder.best / winner.artifact.path, engine, winner.artifact.sha256)
            return engine
        return None

    def _write_cache(self) -> None:
        if self._cache_path:
            TuningCache(self._header, [*self._imported, *self._rows.values()]).write(self._cache_path)

    def _iteration(self, trial: Trial) -> int:
        return len(self._imported) + trial.number

    def _engine_of(self, trial: Trial) -> Path | None:
        saves_all = "--saveAllEngines" in self._line
        return Path(f"{self._line.path('--saveEngine')}.iter{self._iteration(trial)}") if saves_all else None

    def _row(self, trial: Trial) -> Row:
        shown = trial.route if self._names_every_knob else trial.changes
        others = {name: value for name, value in trial.changes.items() if not is_route_knob(name)}
        return {
            "iter": self._iteration(trial),
            "build_route": route_text({name: value for name, value in shown.items() if is_route_knob(name)}),
            "crash": trial.failure in ("build", "crash", "timeout"),
            "error_message": f"{trial.failure}: {trial.message}" if trial.failure else "",
            "accuracy_loss": _losses(trial.accuracy),
            "gpu_time": trial.value,
            **({OTHER_KNOBS: others} if others else {}),
        }


def header_of(line: CommandLine, expression: str, catalogue: Catalogue | None) -> dict[str, Any]:
    arguments = ["trtexec", *line.to_arguments()]
    absolute, options = CommandLine.parse(arguments), catalogue.options if catalogue else {}
    files = {
        "onnx": absolute.get("--onnx"),
        "save_engine": absolute.get("--saveEngine"),
        "inputs": _first_pair(absolute, "--loadInputs"),
        "ref_outputs": _first_pair(absolute, "--loadRefOutputs"),
    }
    parameters = {"atol": "--atol", "rtol": "--rtol", "epsilon": "--accuracyThreshold"}
    return {
        "tuner_version": catalogue.version if catalogue else "",
        "accuracy_algorithm": ALGORITHMS[line.get("--accuracyAlgorithm", "l0")],
        "accuracy_parameter": {name: tolerance(line, flag) for name, flag in parameters.items()},
        "searching_algorithm": line.search,
        "command_line": shlex.join(arguments),
        "default_build_route": route_text({name: option.default for name, option in options.items()}),
        "tuning_expr": expression,
        "files": {name: given for name, given in files.items() if given},
        "argv": arguments,
    }


def check_targets(line: CommandLine, cache_path: Path | None) -> None:
    """Refuse before the search what would fail only after it."""
    targets = {flag: line.path(flag) for flag in ("--saveEngine", "--tuningResultFile")}
    taken = {Path(line.get("--onnx")).resolve(): "--onnx"}
    for flag, path in {**targets, "--tuningCacheFile": cache_path}.items():
        if path is None:
            continue
        if not _is_writable(path):
            raise InputError(f"Cannot write {path}, which {flag} names. Give a file in a folder that you can write to.")
        if (other := taken.setdefault(path.resolve(), flag)) != flag:
            raise InputError(f"{flag} and {other} both name {path}. Give each its own file.")


def _first_pair(line: CommandLine, flag: str) -> dict[str, str]:
    files = named_files(next(iter(line.by_pair(flag)), "")) or {}
    return {name: str(file) for name, file in files.items()}


def _is_writable(path: Path) -> bool:
    """A file is put in place by renaming, which must not replace a device such as /dev/null."""
    try:
        return (path.is_file() or not path.exists()) and path.parent.is_dir() and os.access(path.parent, os.W_OK)
    except OSError:
        return False


def _losses(accuracy: dict[str, Any] | None) -> dict[str, float] | None:
    """Each output's worst over all samples."""
    return {name: output["error"] for name, output in accuracy["outputs"].items()} if accuracy else None


def _copy(source: Path, target: Path, digest: str) -> None:
    partial = target.with_name(f".{target.name}.partial")
    try:
        shutil.copyfile(source, partial)
        flush(partial)
        if sha256(partial) != digest:
            raise MachineFault(f"{source} is not the engine that was timed, so it was not saved as {target}.")
        partial.replace(target)
    except OSError as error:
        raise MachineFault(f"Cannot save the engine as {target}: {error.strerror}.") from error
    finally:
        partial.unlink(missing_ok=True)
