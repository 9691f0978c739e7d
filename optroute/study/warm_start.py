"""What an older study, or trtexec's tuning cache, knew: a starting point and never evidence."""

from __future__ import annotations

import shutil
from collections.abc import Collection, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from optroute.errors import InputError
from optroute.files import first_changed
from optroute.objective import Objective
from optroute.record import Record
from optroute.samplers.history import Observation
from optroute.space import Key, Route, Space, Value
from optroute.study.events import Listener
from optroute.study.storage.builds import Build, BuildStore
from optroute.study.storage.delivered import find_best, find_record, require_record
from optroute.study.storage.folder import StudyFolder
from optroute.study.storage.identity import differences
from optroute.study.tuning_cache import PastTrial, TuningCache
from optroute.text import counted

_EVALUATION_KEYS = (
    "samples",
    "references",
    "labels",
    "tolerance",
    "timing",
    "objective",
    "how the objective is measured",
    "restrictions on knobs",
)
"""These parts of an identity never reach a model's artifact. All others count, so each family answers for itself."""


@dataclass(frozen=True)
class Incumbent:
    """The artifact that the older study delivered."""

    build: Build
    folder: Path

    def copied_to(self, builds: BuildStore) -> Build:
        target = builds.new_folder()
        for name in self.build.files:
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(self.folder / name, target / name)
        return replace(self.build, name=target.name)


@dataclass(frozen=True)
class WarmStart:
    observations: Sequence[Observation] = ()
    incumbent: Incumbent | None = None
    dropped_knobs: tuple[str, ...] = ()


def read_warm_start(path: Path, space: Space, identity: dict[str, str], listener: Listener) -> WarmStart:
    if not path.is_file():
        return from_study(path, space, identity, may_differ=_EVALUATION_KEYS if "model" in identity else ())
    cache = TuningCache.read(path)
    if cache.unreadable:
        listener.warn(f"{path} has {counted(cache.unreadable, 'unreadable line')}. The study starts from the rest.")
    return from_past_trials((replace(old, route=_typed(old.route, space)) for old in cache.past_trials()), space)


def from_past_trials(past_trials: Iterable[PastTrial], space: Space) -> WarmStart:
    """Only the trials that differ from each other in nothing but what this space can still vary.

    The effect of any other change would be credited to the knobs that remain. A knob with none of its old values left
    must be as in the first trial, which is the older default.
    """
    past = list(past_trials)
    tried = {item for old in past for item in old.route.items()}
    usable = {(name, value) for name, value in tried if name in space and value in space[name].values}
    remaining = {name for name, _ in usable}
    usable |= {(name, value) for first in past[:1] for name, value in first.route.items() if name not in remaining}
    observations = [
        Observation(_nearest_key(old.route, space), old.cost, old.failure, old.seconds)
        for old in past
        if usable.issuperset(old.route.items())
    ]
    return WarmStart(observations, dropped_knobs=tuple(sorted({name for name, _ in tried if name not in space})))


def from_study(path: Path, space: Space, identity: dict[str, str], may_differ: Collection[str]) -> WarmStart:
    """The old artifact still applies if its study agrees with `identity`, apart from the names in `may_differ`."""
    folder = StudyFolder(path)
    if folder.exists():
        with closing(folder.open()) as old:
            past = [PastTrial(t.route, t.costs[0] if t.costs else None, t.failure, t.seconds) for t in old.trials]
            then = old.header.identity
    else:
        copied = require_record(folder)
        past, then = _in_record(copied), copied.study.identity
    applies = all(name in may_differ for name in differences(then, identity))
    record = find_record(folder) if applies else None
    incumbent = _incumbent(record, find_best(folder), space) if record else None
    return replace(from_past_trials(past, space), incumbent=incumbent)


def _in_record(record: Record) -> list[PastTrial]:
    """A copy of `best/` knows two routes at most: the default and the winner."""
    objective = Objective.parse(record.objective.goals)
    measured = {str(each.route): each for each in (record.default, record.winner) if each}
    return [PastTrial(m.route, objective.costs(m.metrics)[0], seconds=m.build.seconds) for m in measured.values()]


def _incumbent(record: Record, best: Path, space: Space) -> Incumbent | None:
    if (winner := record.winner) is None:
        return None
    key = _nearest_key(winner.route, space)
    files = winner.artifact.files if winner.artifact else {}
    route = space.decode(key)
    lost_a_change = any(name not in route for name in winner.changes)
    if lost_a_change or any(route.get(name, value) != value for name, value in winner.route.items()):
        return None
    if not space.allows(key) or (key == space.default_key and not files):
        return None
    if first_changed(best, files):
        return None
    built = winner.build
    return Incumbent(
        Build(key, "", files, built.fingerprint, built.seconds, alone=built.alone, details=built.details), best
    )


def _nearest_key(route: Route, space: Space) -> Key:
    return space.encode({name: value for name, value in route.items() if name in space and value in space[name].values})


def _typed(route: Route, space: Space) -> Route:
    """A cache has every value as text."""
    typed: dict[str, Value] = dict(route)
    for name, text in route.items():
        with suppress(InputError):
            typed[name] = space[name].values[space[name].find(text)] if name in space else text
    return typed
