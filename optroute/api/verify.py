"""`verify`: whether a delivered result still holds, here and now. It writes nothing to the study."""

from __future__ import annotations

from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from optroute.accuracy.vacuous import vacuous_text
from optroute.api.checks import Checker, Finding, check_files
from optroute.api.planning import set_up
from optroute.api.without_model import set_up_without_model
from optroute.backends import MODEL_BACKENDS, model_backend
from optroute.backends.choice import probe
from optroute.backends.model import ModelBackend
from optroute.errors import InputError
from optroute.evaluation.samples import SampleCheck
from optroute.measure.stats import Speedup
from optroute.precisions import is_int8
from optroute.record import Record
from optroute.settings import AccuracySettings, CommandSettings, Settings, TimingSettings, flag_of
from optroute.settings.earlier import EarlierStudy
from optroute.settings.model import not_stored
from optroute.settings.study_file import read_study_file
from optroute.study.events import Listener
from optroute.study.setup import Setup
from optroute.study.storage.delivered import find_best, require_record
from optroute.study.storage.folder import StudyFolder
from optroute.workers.local.device import LocalDevice
from optroute.workload.samples.sources import NOT_STORED

_SHAPES = ("shapes", "min_shapes", "max_shapes")
APPLICABLE = frozenset(
    {"model", "inputs", "references", "labels", *_SHAPES, "plugins", "devices", "ray"}
    | {"study_file", "objective", "limit", "trial_timeout"}
    | {name for section in (AccuracySettings, TimingSettings, CommandSettings) for name in section.model_fields}
)
"""The settings that bear on running a file that is built already. All others are for the search."""
_OF_THE_WINNER = frozenset({"batches", "streams"})
"""They bear on it too, but cannot be changed: it is run with the winner's own values."""
_WITHOUT = {
    "model": ("accuracy", "It needs the original model."),
    "accuracy_function": ("accuracy", "It needs the study's accuracy function."),
    "score": ("accuracy", "It needs the study's score."),
    "inputs": ("samples", "Synthetic inputs stood in for the study's samples."),
    "references": ("references", "ONNX Runtime's outputs stood in for the study's references."),
    "labels": ("labels", "The study's labels were not used."),
}
"""The check that cannot be made without each kind of file."""


@dataclass
class Verification:
    """It is true if every check that was made passed.

    Attributes:
        findings: One for each check that was made. Those that depend on a failed one are not.
        changes: What has changed since tuning, each with its value then and now. A change alone fails nothing.
        speedup: Over the default, as timed now. None unless the verdict was `faster`.
        skipped: The checks that could not be made or that prove nothing, each with the reason.
    """

    findings: list[Finding] = field(default_factory=list)
    changes: dict[str, tuple[object, object]] = field(default_factory=dict)
    speedup: Speedup | None = None
    skipped: dict[str, str] = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        return all(finding.passed for finding in self.findings)

    def __bool__(self) -> bool:
        return self.passed


def verify(study: str | Path, **settings: Any) -> Verification:
    """Check a study's delivered file on this machine: its hash, that it loads, its accuracy, limits and speed.

    `study` is the study's folder, or a copy of its `best/`. For a copy, the checks that need a file that is not here
    are listed under `skipped`. The keyword arguments are the flags of `optroute verify`, such as `model` and `inputs`
    for files that have moved.
    """
    return verify_folder(StudyFolder(study), settings, Listener())


def verify_folder(folder: StudyFolder, given: dict[str, Any], listener: Listener) -> Verification:
    record, best, earlier = require_record(folder), find_best(folder), EarlierStudy.read(folder)
    if record.backend == "function":
        raise InputError(f"The study in {folder.path} tunes a Python function, so it has no file to verify.")
    if not record.winner:
        return Verification([Finding("files", False, "The study delivered no file, because every route failed.")])
    result = Verification([check_files(record.artifacts(), best)])
    if not result.passed:  # A file that is not the one that was delivered is never loaded.
        return result
    given = {name: value for name, value in given.items() if value is not None}
    missing = {name: file for name, file in earlier.missing_files().items() if name in APPLICABLE - given.keys()}
    if record.workload:
        missing.pop("study_file", None)
    if missing and folder.exists():
        raise _moved(missing, best)
    if "study_file" in missing:
        result.skipped = {"loads": f"Running it takes the commands in {missing['study_file']}, which is not here."}
        return result
    if "plugins" in missing:
        raise InputError(f"The engine needs the plugin library {missing['plugins']}. Give its new path with --plugins.")
    if "model" in missing and (shapes := [name for name in _SHAPES if name in given]):
        raise InputError(
            f"{flag_of(shapes[0])} needs the original model, and {missing['model']} is not here. Give --model."
        )
    settings = _settings_here(earlier, given, missing)
    result.skipped = _for_lack_of(missing)
    with ExitStack() as stack:
        try:
            if "model" in missing:
                setup = set_up_without_model(stack, settings, record, listener)
            else:
                setup = stack.enter_context(set_up(settings, listener))
        except InputError:
            if obstacle := _obstacle(record.backend):
                return Verification([*result.findings, Finding("loads", False, obstacle)])
            raise
        result.changes = _changes(record, setup, has_stand_ins=bool(missing))
        checker = Checker(setup, settings, record, best)
        result.findings += checker.check(record.winner)
        if result.passed:
            result.skipped = _unproven(setup, settings, record) | result.skipped
        if "model" in missing and result.findings[-1].check == "loads" and not result and checker.opens(record.winner):
            result.findings[-1] = Finding("loads", True, "It loads here.")
            result.skipped["runs"] = "It does not run on synthetic inputs. Give --model and --inputs."
        elif result.passed and record.verdict == "faster" and record.default:
            result.speedup, finding = checker.compare(record.winner, record.default)
            result.findings.append(finding)
    return result


def _moved(missing: dict[str, Path], best: Path) -> InputError:
    """In a whole study, a file that has moved is more likely a mistake than a wish to check less."""
    name, file = next(iter(missing.items()))
    if str(file) == NOT_STORED:
        return not_stored(name)
    if name == "study_file":
        return InputError(f"The study file {file} is missing, and the commands run in its folder. Put it back.")
    return InputError(
        f"The study used {file}, which is missing. For files that have moved, give --model, --inputs, --references, "
        f"--labels, --score, --plugins or --accuracy-function. "
        f"To make only the checks that need none of them, verify {best}."
    )


def _settings_here(earlier: EarlierStudy, given: dict[str, Any], missing: dict[str, Path]) -> Settings:
    if given.get("backend") not in (None, earlier.backend):
        raise InputError(f"The study's result is for {earlier.backend}, and runs nowhere else. Leave --backend out.")
    if fixed := sorted(_OF_THE_WINNER & given.keys()):
        raise InputError(f"The result is verified at its own batch size and streams. Leave {flag_of(fixed[0])} out.")
    stored = earlier.settings
    if earlier.backend not in MODEL_BACKENDS and not stored.command:
        assert stored.study_file
        stored = read_study_file(stored.study_file).updated(stored.given())
    kept = {
        name: value for name, value in stored.given().items() if name in (APPLICABLE | _OF_THE_WINNER) - missing.keys()
    }
    if "inputs" in missing or ("inputs" in given and "inputs" not in earlier.missing_files()):
        kept.pop("labels", None)  # They belong to the study's own samples.
    if "inputs" in missing:
        kept.pop("references", None)
        kept |= earlier.shapes_of_samples()
    if "accuracy_function" in missing or (stored.max_drop and missing.keys() & {"inputs", "labels", "score"}):
        kept = {
            name: value
            for name, value in kept.items()
            if name not in {"references", "labels", *AccuracySettings.model_fields}
        }
        kept["check_against"] = "nothing"
    return Settings.read(kept).updated({**given, "backend": None if stored.command else earlier.backend})


def _for_lack_of(missing: dict[str, Path]) -> dict[str, str]:
    for name, (check, effect) in _WITHOUT.items():  # The first implies the others.
        if name in missing:
            flags = " and ".join(flag_of(other) for other in _WITHOUT if other in missing)
            return {check: f"{effect} {missing[name]} is not here, so give {flags}."}
    return {}


def _unproven(setup: Setup, settings: Settings, record: Record) -> dict[str, str]:
    """The checks that a wrong result would pass too."""
    if not isinstance(backend := setup.backend, ModelBackend):
        is_checked = settings.command and settings.command.check
        return {} if is_checked else {"accuracy": "The study file has no `check` under [command]. Add one."}
    if (gate := next(each.gate for each in setup.evaluations if isinstance(each, SampleCheck))) is None:
        return {"accuracy": "It was compared with nothing. Give --check-against onnxruntime."}
    reasons, parts = {}, record.deploy.precision.parts if record.deploy and record.deploy.precision else []
    are_the_studys = setup.identity["samples"] == record.study.identity["samples"]
    is_calibrated_on_them = are_the_studys and any(is_int8(part.precision) for part in parts)
    if backend.workload.provenance["synthetic"]:
        reasons["samples"] = "The inputs were synthetic. Give real ones with --inputs."
    elif is_calibrated_on_them and not backend.workload.distinct("held-out"):
        reasons["samples"] = "INT8 was calibrated on the only sample. Give others with --inputs."
    if vacuous := vacuous_text(gate.vacuous):
        reasons["outputs"] = f"Too little evidence: {'; '.join(vacuous)}. Give --inputs on which it varies."
    return reasons


def _obstacle(name: str) -> str | None:
    """Why the backend cannot run on this machine's GPU, if it needs one."""
    if name not in MODEL_BACKENDS or not (backend := model_backend(name)).on_gpu:
        return None
    with closing(LocalDevice()) as device:
        obstacle = probe(backend, device).obstacle
    return obstacle and f"{backend.title} cannot run here: {obstacle}"


def _changes(record: Record, setup: Setup, has_stand_ins: bool) -> dict[str, tuple[object, object]]:
    """What only shaped the search is no change, and neither is what stands in for a missing file."""
    of_search = {name for family in getattr(setup.backend, "families", ()) for name in family.identity()}
    stand_ins = {"samples", "references", "labels", "tolerance"} if has_stand_ins else set()
    identity = {name: value for name, value in setup.identity.items() if name not in of_search | stand_ins}
    sides = (
        (record.study.identity, {**identity, **setup.description.identity}),
        (record.environment, setup.description.environment),
    )
    changes: dict[str, tuple[object, object]] = {}
    for then, now in sides:
        for name, value in now.items():
            if name in then and then[name] != value and (then[name], value) not in changes.values():
                changes[name] = then[name], value
    return changes
