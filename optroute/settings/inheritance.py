"""The settings that a study with `--from` takes over from the older one.

Every setting is inherited unless a table here says otherwise, so a new one needs no entry.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic.fields import FieldInfo

from optroute.errors import InputError
from optroute.files import sha256
from optroute.objective import Objective
from optroute.precisions import FP32, HALVES
from optroute.record import RECORD
from optroute.settings import MODEL_SECTIONS, AccuracySettings, CommandSettings, Settings, flag_of
from optroute.settings.earlier import EarlierStudy
from optroute.settings.fields import listed, split_at_commas
from optroute.space import Space
from optroute.space.narrowing import narrowed
from optroute.study.events import Listener
from optroute.study.storage.folder import StudyFolder
from optroute.text import suggestion
from optroute.workload.samples.sources import NOT_STORED

KNOB_SETTINGS = ("pin", "exclude", "forbid", "first")
_OWN = frozenset({"model", "study_file", "from_", *CommandSettings.model_fields})
_ENDS = frozenset({"budget", "trials", "deadline"})
"""Whichever is reached first ends a study, so an older one must not cut a new one short."""
_OF_A_METRIC = ("threshold", "atol", "rtol", "top_k", "axis")
_DISPLACES: dict[str, tuple[str, ...]] = {
    "metric": (*_OF_A_METRIC, "accuracy_function"),
    "accuracy_function": (*_OF_A_METRIC, "metric"),
    "inputs": ("references", "labels"),
    "references": ("check_against",),
    "check_against": ("references",),
    "profiles": ("opt_shapes",),
    "opt_shapes": ("profiles",),
    "routes": ("routes_file",),
    "routes_file": ("routes",),
    "mixed_precision": ("variant",),
    "variant": ("mixed_precision",),
}
"""A new value of the key takes the meaning from these older settings, or contradicts them."""
_GOES_WITH = {
    "references": "inputs",
    "max_drop": "inputs",
    "score": "max_drop",
    "labels": "max_drop",
    "threshold": "accuracy_function",
    "pin_nodes": "mixed_precision",
}
"""Where the older study had both, the key means nothing without the other."""
_NEED_A_CHECK = ("mixed_precision", *AccuracySettings.model_fields)


@dataclass(frozen=True)
class Inheritance:
    settings: Settings
    """The user's own, with the inherited ones."""
    inherited: dict[str, Any] = field(default_factory=dict)


def inherit(settings: Settings, folder: StudyFolder | None, reset: Any, listener: Listener) -> Inheritance:
    """`reset` names the settings that are not to be inherited."""
    unwanted = _names(reset)
    if settings.from_ is None and unwanted:
        raise InputError("--reset leaves out settings of the study that --from names. Give --from, or drop --reset.")
    if settings.from_ and settings.from_.is_file() and _is_of_a_study(settings.from_):
        raise InputError(f"--from takes a study's folder, and not one of its files. Give {settings.from_.parent}.")
    if settings.from_ is None or settings.from_.is_file():  # A tuning cache of trtexec has no settings.
        return Inheritance(settings)
    # A study that is resumed keeps what it began with, whatever has become of the older one.
    is_resumed = folder is not None and folder.has_trials()
    older = EarlierStudy.read(folder if folder and is_resumed else StudyFolder(settings.from_))
    if (older.context.workload is None) != (settings.model is None):
        return Inheritance(settings)
    said, then = settings.given(), older.settings.given()
    if settings.model:  # Otherwise a GPU that has stopped working would turn a release's engine into a CPU model.
        then["backend"] = older.backend
    unwanted |= _OWN | (_ENDS if _ENDS & said.keys() else set())
    inherited = {name: rest for name in then.keys() - unwanted if _has(rest := _unsaid(name, then[name], said))}
    if not is_resumed:
        # These are lazy, so each sees what those before it have left.
        obstacles = _displaced(then, said), _orphaned(then, said, inherited), _stale(older, settings, inherited)
        for name, why in chain(*obstacles):
            if name in inherited:
                listener.warn(f"{_spelt(name, inherited.pop(name))} is not inherited. {why}")
    inherited = {name: inherited[name] for name in reversed(Settings.model_fields) if name in inherited}
    if inherited and not is_resumed:
        flags = "".join(f"\n  {_spelt(name, value)}" for name, value in inherited.items())
        listener.note(f"Settings inherited from {older.path} (to drop one, give --reset NAME):{flags}")
    # The new entries come first, since the first pattern that matches a node decides its precision.
    merged = {
        name: _joined(name, [*_entries(said[name]), *_entries(inherited[name])]) for name in said & inherited.keys()
    }
    return Inheritance(Settings.read({**inherited, **said, **merged}), {} if is_resumed else inherited)


def fitted(settings: Settings, inherited: Mapping[str, Any], space: Space, listener: Listener) -> Settings:
    """The settings less the inherited restrictions on knobs or values that this study does not have."""
    for name in KNOB_SETTINGS:
        for entry in _entries(inherited.get(name, [])):
            try:
                narrowed(space, **({"pin": entry} if name in ("pin", "first") else {"pin": {}, name: [entry]}))
            except InputError as error:
                listener.warn(f"{_spelt(name, entry)} is not inherited, since it does not fit this study. {error}")
                others = (other for other in _entries(settings.given()[name]) if other != entry)
                settings = settings.updated({name: _joined(name, others)})
    return settings


def _is_of_a_study(file: Path) -> bool:
    return file == StudyFolder(file.parent).database or (file.parent / RECORD).is_file()


def _names(reset: Any) -> set[str]:
    known = {flag_of(name).removeprefix("--"): name for name in Settings.model_fields if name not in _OWN}
    words = [word.removeprefix("--").replace("_", "-") for word in split_at_commas(reset or [])]
    if unknown := [word for word in words if word not in (*known, "all")]:
        raise InputError(f"--reset names no setting {unknown[0]!r}. {suggestion(unknown[0], [*known, 'all'])}")
    return set(known.values()) if "all" in words else {known[word] for word in words}


def _has(value: Any) -> bool:
    return value not in (None, [], {})


def _unsaid(name: str, older: Any, said: dict[str, Any]) -> Any:
    """A new pin, tolerance or limit replaces only the older one of the same knob, output or metric."""
    if name not in said:
        return older
    if isinstance(older, dict) and said[name]:
        return {key: value for key, value in older.items() if key not in said[name]}
    if name == "limit" and said[name]:
        bounded = Objective.parse(limits=said[name]).metrics
        return [limit for limit in older if not Objective.parse(limits=[limit]).metrics & bounded]
    return None


def _displaced(then: dict[str, Any], said: dict[str, Any]) -> Iterator[tuple[str, str]]:
    changed = [name for name in said if said[name] != then.get(name)]
    for name in changed:
        others = _DISPLACES.get(name, ())
        if said[name] == "nothing" and name == "check_against":
            others = (*others, *_NEED_A_CHECK)
        elif then.get("check_against") == "nothing" and name in _NEED_A_CHECK:
            others = (*others, "check_against")
        if name in ("precision", "mixed_precision") and not _is_one_float({**then, **said}.get("precision", [])):
            others = (*others, "precision", "mixed_precision")
        for other in others:
            yield other, f"It does not go with the new {flag_of(name)}. Give it again if it still applies."
    for section in MODEL_SECTIONS:
        if section.only_for not in ("", said.get("backend", then.get("backend"))):
            yield from ((name, f"It is only for {section.title}.") for name in section.model_fields)


def _is_one_float(precisions: list[str]) -> bool:
    """Only then can --precision give the default route of a search with --mixed-precision."""
    return not precisions[1:] and set(precisions) <= {FP32, *HALVES}


def _orphaned(then: dict[str, Any], said: dict[str, Any], inherited: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for name, other in _GOES_WITH.items():
        if other in then and other not in {*said, *inherited}:
            yield name, f"It means nothing without {flag_of(other)}."


def _stale(older: EarlierStudy, settings: Settings, inherited: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Files that were made from weights that have changed since."""
    _require_files(older, inherited)
    if "variant" in inherited and _has_stale_variant(older, settings):
        cure = "Make it from this model, and give it with --variant."
        yield "variant", f"It holds the older model's weights.{_loss(older)} {cure}"
    if "references" in inherited and _has_stale_references(older, settings):
        yield "references", "Those are the older model's outputs. ONNX Runtime's are used unless you give new ones."


def _require_files(older: EarlierStudy, inherited: dict[str, Any]) -> None:
    """Going on without one would check the new result less than the older one was checked."""
    if missing := {flag_of(name): file for name, file in older.missing_files().items() if name in inherited}:
        again = "again" if Path(NOT_STORED) in missing.values() else "with the new path"
        used = " and ".join(f"{flag} {file}" for flag, file in missing.items())
        raise InputError(
            f"The study in {older.path} used {used}, which this machine does not have. Give {' and '.join(missing)} "
            f"{again}, or go without: --reset {','.join(flag.removeprefix('--') for flag in missing)}"
        )


def _model_hash(path: Any) -> str:
    from optroute.workload.model.read import read_model  # ONNX takes half a second to import.

    return read_model(path).sha256


def _is_new_model(older: EarlierStudy, settings: Settings) -> bool:
    assert older.context.workload
    return _model_hash(settings.model) != older.context.workload.model.sha256


def _has_stale_variant(older: EarlierStudy, settings: Settings) -> bool:
    """One that has been written again since is taken to be of the new weights. The accuracy check tests that."""
    assert older.context.workload
    then = {variant.sha256 for variant in older.context.workload.variants.values()}
    return _is_new_model(older, settings) and any(_model_hash(file) in then for file in older.settings.variant)


def _has_stale_references(older: EarlierStudy, settings: Settings) -> bool:
    assert older.context.workload
    files = [(Path(file.path), file.sha256) for file in older.context.workload.references]
    return _is_new_model(older, settings) and any(not file.is_file() or sha256(file) == then for file, then in files)


def _loss(older: EarlierStudy) -> str:
    if not (record := older.record) or not record.winner or not (variant := record.winner.changes.get("variant")):
        return ""
    gain = f" and was {record.speedup.estimate:.2f} times faster than the default" if record.speedup else ""
    return f" The older result was built from {variant}{gain}, so this study's is likely to be slower without it."


def _entries(value: Any) -> list[Any]:
    return [{key: item} for key, item in value.items()] if isinstance(value, dict) else list(value)


def _joined(name: str, entries: Iterable[Any]) -> Any:
    """The reverse of `_entries`."""
    if isinstance(Settings.model_fields[name].default, dict):
        return {key: item for entry in entries for key, item in entry.items()}
    return list(entries)


def _is_duration(declared: FieldInfo) -> bool:
    """By the example in its help."""
    extra = declared.json_schema_extra
    return isinstance(extra, dict) and bool(re.fullmatch(r"\d+(ms|s|m|h)", str(extra["metavar"])))


def _spelt(name: str, value: Any) -> str:
    """As it would be typed."""
    if isinstance(value, bool):
        return flag_of(name if value else f"no_{name}")
    declared = Settings.model_fields[name]
    if isinstance(value, float) and _is_duration(declared):
        value = f"{1000 * value:g}ms" if value < 1 else f"{value / 60:g}m" if value % 60 == 0 else f"{value:g}s"
    items = _entries(value) if isinstance(declared.default, dict) else listed(value)
    texts = (",".join(f"{k}={v}" for k, v in item.items()) if isinstance(item, dict) else str(item) for item in items)
    return " ".join(f"{flag_of(name)} {shlex.quote(text)}" for text in texts)
