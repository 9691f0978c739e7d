"""The builds that may yet be delivered, on disk."""

from __future__ import annotations

import json
import math
import os
import re
import secrets
import shutil
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from optroute.files import first_changed, remove, to_json, write_atomically
from optroute.space import Key
from optroute.study import ranking
from optroute.study.trial import Trial

KEPT_LEADERS = 6
_KEPT_OF_FRONT = 8
_OWN = re.compile(r"\.?[0-9a-f]{12}(\.json(\..+\.partial)?)?")
"""A build's folder, its note, or a torn note. Anything else is the user's."""


@dataclass(frozen=True)
class Build:
    key: Key
    name: str = ""
    """Its folder in the store. Empty where the backend builds nothing."""
    files: dict[str, str] = field(default_factory=dict)
    """The hash of each file in that folder."""
    fingerprint: str | None = None
    seconds: float = 0.0
    peak_memory: int = 0
    alone: bool = False
    details: dict[str, Any] = field(default_factory=dict)
    cores: float = 1.0
    in_used_worker: bool = False

    @property
    def cached(self) -> bool:
        """Whether earlier work made it quick. The copy of another route's artifact takes no time at all."""
        return bool(self.details.get("used_timing_cache") or (self.name and not self.seconds))


class BuildStore:
    """A build counts once its note is written beside its folder. Whatever else a kill left there is removed."""

    def __init__(self, root: Path | None) -> None:
        """Without a `root`, the backend builds nothing, and every route has an empty build."""
        self.holds_files = root is not None
        self._root = root = root or Path(os.devnull)
        self._builds: list[Build] = []
        self._offered: dict[str, Build] = {}
        self._turns: dict[Key, threading.Lock] = {}
        for note in root.glob("*.json"):
            with suppress(OSError, ValueError, TypeError, KeyError):
                fields = json.loads(note.read_bytes())
                build = Build(**{**fields, "key": tuple(fields["key"])})
                if self.is_intact(build):
                    self._builds.append(build)
        kept = {build.name for build in self._builds}
        for entry in root.glob("*"):
            if _OWN.fullmatch(entry.name) and entry.name.removesuffix(".json") not in kept:
                remove(entry)

    def folder(self, build: Build) -> Path:
        return self._root / build.name

    def new_folder(self) -> Path:
        folder = self._root / secrets.token_hex(6)
        folder.mkdir(parents=True)
        return folder

    def is_intact(self, build: Build) -> bool:
        return first_changed(self.folder(build), build.files) is None

    def of(self, key: Key) -> list[Build]:
        """The builds of one route, those made alone first."""
        if not self.holds_files:
            return [Build(key)]
        return sorted((build for build in self._builds if build.key == key), key=lambda build: not build.alone)

    def turn_to_build(self, key: Key) -> threading.Lock:
        """Routes that would share an artifact wait for the first to make it."""
        return self._turns.setdefault(key, threading.Lock())

    def offer(self, build: Build) -> None:
        """Let other routes copy a build while its own trial is still being measured."""
        self._offered[build.name] = build

    def copy_of(self, fits: Callable[[Build], bool]) -> Build | None:
        """It may be called from any thread, so the build to copy may be discarded meanwhile."""
        for build in (*self._builds, *self._offered.copy().values()):
            if fits(build):
                copy = replace(build, name=self.new_folder().name, seconds=0.0)
                with suppress(OSError):
                    self._copy_files(build, self.folder(copy))
                if self.is_intact(copy):
                    return copy
                remove(self.folder(copy))
        return None

    def _copy_files(self, build: Build, target: Path) -> None:
        """Copy only the files that the build wrote, since a run may have added its own beside them."""
        shutil.copytree(self.folder(build), target, copy_function=lambda *_: None, dirs_exist_ok=True)
        for name in build.files:
            shutil.copy2(self.folder(build) / name, target / name)

    def keep(self, build: Build) -> None:
        if build.name:
            write_atomically(self._root / f"{build.name}.json", to_json(asdict(build)).encode())
            self._builds = [*self._builds, build]

    def discard(self, build: Build) -> None:
        if build.name:
            self._offered.pop(build.name, None)
            self._builds = [other for other in self._builds if other.name != build.name]
            remove(self._root / f"{build.name}.json")
            remove(self.folder(build))

    def discard_if(self, is_unwanted: Callable[[Path, Build], bool]) -> None:
        for build in self._builds:
            if is_unwanted(self.folder(build), build):
                self.discard(build)

    def prune(self, trials: Sequence[Trial]) -> None:
        """Keep only the builds that the confirmation is likely to want."""
        if not trials:
            return
        wanted = [trials[0], *ranking.leaders(trials, KEPT_LEADERS), *ranking.shortest_near_best(trials)]
        for group in {knob.group for knob in trials[0].space if knob.group}:
            wanted += ranking.leaders(ranking.without_group(trials, group), 1)
        if any(len(trial.costs) > 1 for trial in wanted):
            front = ranking.front(trials)
            wanted += front[:: math.ceil(len(front) / _KEPT_OF_FRONT)]
        keys = {trial.key for trial in wanted}
        self.discard_if(lambda _, build: build.key not in keys)
