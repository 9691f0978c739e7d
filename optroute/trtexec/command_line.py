"""A trtexec command line, and the rules on which of its flags go together."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from optroute.errors import InputError
from optroute.files import absolute
from optroute.samplers import SWEEPS
from optroute.space.expression import Expression
from optroute.text import suggestion
from optroute.trtexec.arguments import TAKES_VALUE, read_arguments
from optroute.trtexec.flags import PLUGIN_FLAGS
from optroute.workload.samples.sources import with_absolute_paths

_PAIR = ("--refPair", "--loadInputs", "--loadRefOutputs")
_PATHS = ("--onnx", "--saveEngine", "--tuneBuildRouteFile", "--tuningResultFile")
_REPEATS = (*_PAIR, *PLUGIN_FLAGS, "--memPoolSize", "--tacticSources", "--preview")
_OF_A_SEARCH = ("--tuningSearch", "--tuningCacheFile", "--tuningTimeOut", "--saveAllEngines")
_EXCLUSIVE = (
    ("--tuneBuildRoutes", "--tuneBuildRouteFile"),
    ("--useCudaGraph", "--noCudaGraph"),
    ("--noDataTransfers", "--includeDataTransfers"),
)
_NEEDS = (
    ("--continue", "--tuningCacheFile"),
    ("--saveAllEngines", "--saveEngine"),
    ("--loadRefOutputs", "--loadInputs"),
    ("--loadRefOutputs", "--accuracyThreshold"),
    ("--accuracyAlgorithm", "--accuracyThreshold"),
    ("--atol", "--accuracyThreshold"),
    ("--rtol", "--accuracyThreshold"),
)


@dataclass(frozen=True)
class CommandLine:
    flags: tuple[tuple[str, str], ...]
    """Each flag with its value, in their order."""
    notes: tuple[str, ...] = ()
    """On the arguments that were translated or ignored."""

    def __contains__(self, flag: str) -> bool:
        return bool(self.all(flag))

    def all(self, *flags: str) -> list[str]:
        return [value for flag, value in self.flags if flag in flags]

    def get(self, flag: str, default: str = "") -> str:
        return next(iter(self.all(flag)), default)

    def by_pair(self, flag: str) -> list[str]:
        numbers = map(int, self.all("--refPair") or ["0"])
        return [files for _, files in sorted(zip(numbers, self.all(flag), strict=False))]

    def path(self, flag: str) -> Path | None:
        return absolute(self.get(flag)) if self.get(flag) else None

    def whole(self, flag: str, default: int = 0, least: int = 0, most: int = 10**9 - 1) -> int:
        text = self.get(flag, str(default)).strip()
        if not re.fullmatch(r"[-+]?[0-9]{1,12}", text) or not least <= int(text) <= most:
            raise InputError(f"{flag} is {text!r}. Give a whole number from {least} to {most}.")
        return int(text)

    def number(self, flag: str, default: float = 0.0) -> float:
        try:
            number = float(self.get(flag, str(default)))
        except ValueError:
            number = math.nan
        if not 0 <= number < 1e38:
            raise InputError(f"{flag} is {self.get(flag)!r}. Give a number that is not negative.")
        return number

    def choice(self, flag: str, choices: Iterable[str], default: str = "") -> str:
        if (value := self.get(flag, default)) not in choices:
            raise InputError(f"{flag} is {value!r}. {suggestion(value, choices)}")
        return value

    @property
    def search(self) -> str | None:
        """The sampler, or None for a single build."""
        search = self.choice("--tuningSearch", (*SWEEPS, "auto"), "fast")
        return search if search == "auto" or self.all("--tuneBuildRoutes", "--tuneBuildRouteFile") else None

    @property
    def cache_path(self) -> Path | None:
        if "--tuningCacheFile" not in self:
            return absolute("best_config.json") if self.search else None
        return self.path("--tuningCacheFile")

    def expression(self) -> Expression | None:
        if file := self.path("--tuneBuildRouteFile"):
            return Expression.read(file)
        if "--tuneBuildRoutes" in self:
            return Expression.parse(self.get("--tuneBuildRoutes"), "--tuneBuildRoutes")
        if not self.get("--setBuildRoute").strip():
            return None
        route = Expression.parse(self.get("--setBuildRoute"), "--setBuildRoute")
        if listed := [term.token for term in route.terms if term.varies]:
            raise InputError(f"--setBuildRoute is one route, and {listed[0]!r} is a list. Use --tuneBuildRoutes.")
        return route

    def to_arguments(self) -> list[str]:
        """The command line with absolute paths, to be replayed from any folder."""
        return [f"{flag}={_made_absolute(flag, value)}" if TAKES_VALUE[flag] else flag for flag, value in self.flags]

    @classmethod
    def parse(cls, arguments: Sequence[str]) -> CommandLine:
        """The program's own name may come first."""
        if arguments and Path(arguments[0]).stem == "trtexec" and not arguments[0].startswith("-"):
            arguments = arguments[1:]
        flags, notes = read_arguments(arguments)
        line = cls(_without_repeats(flags), tuple(notes))
        for one, other in _EXCLUSIVE:
            if one in line and other in line:
                raise InputError(f"{one} and {other} exclude each other. Leave one out.")
        for flag, needed in _NEEDS:
            if flag in line and not line.get(needed):
                raise InputError(f"{flag} needs {needed}, which is missing. Add {needed}=VALUE.")
        if "--continue" in line:
            if others := [flag for flag, _ in line.flags if flag not in ("--continue", "--tuningCacheFile")]:
                raise InputError(f"--continue takes all other flags from its cache. Leave out {others[0]}.")
        elif "--helpBuildRoute" not in line:
            _check_pairs(line)
            _check_search(line)
        return line


def _without_repeats(flags: list[tuple[str, str]]) -> tuple[tuple[str, str], ...]:
    """A flag that is given twice with one value counts once."""
    once = {(pair, position if pair[0] in _REPEATS else 0): pair for position, pair in enumerate(flags)}.values()
    if twice := [flag for flag, count in Counter(f for f, _ in once).items() if count > 1 and flag not in _REPEATS]:
        raise InputError(f"{twice[0]} is given twice, with different values. Give it once.")
    return tuple(once)


def _check_pairs(line: CommandLine) -> None:
    names, numbers = [flag for flag, _ in line.flags], line.all("--refPair")
    for position in (position for position, flag in enumerate(names) if flag == "--refPair"):
        if sorted(names[position + 1 : position + 3]) != sorted(_PAIR[1:]):
            raise InputError("Each --refPair must be directly followed by its --loadInputs and its --loadRefOutputs.")
    if numbers and (len(numbers) < 2 or sorted(numbers) != sorted(map(str, range(len(numbers))))):
        raise InputError(f"--refPair has the numbers {', '.join(numbers)}. Give two or more, from 0 and with no gap.")
    if extra := [flag for flag in _PAIR[1:] if len(line.all(flag)) > max(1, len(numbers))]:
        raise InputError(f"{extra[0]} is given once too often. Put --refPair=N before each pair of files.")


def _check_search(line: CommandLine) -> None:
    search = line.search
    if "--onnx" not in line:
        raise InputError("There is no model. Give --onnx=FILE.")
    if "--loadRefOutputs" in line and not line.all("--saveEngine", "--dryRun") and search:
        raise InputError("A search with --loadRefOutputs needs --saveEngine. Add --saveEngine=FILE.")
    if search is None and (idle := [flag for flag in _OF_A_SEARCH if flag in line]):
        raise InputError(
            f"{idle[0]} is for a search, and this line asks for a single build. "
            "Add --tuneBuildRoutes=EXPRESSION or --tuningSearch=auto."
        )
    if search and "--setBuildRoute" in line:
        raise InputError("--setBuildRoute is for a single build. For a search, move its knobs into --tuneBuildRoutes.")
    if "--dryRun" in line and search not in ("fast", "full", None):
        raise InputError(
            f"--dryRun cannot list the routes of --tuningSearch={search}, since they depend on timings. "
            "Use fast or full."
        )


def _made_absolute(flag: str, value: str) -> str:
    if flag in _PAIR[1:]:
        return with_absolute_paths(value, absolute)
    if flag in (*_PATHS, *PLUGIN_FLAGS):
        return str(absolute(value))
    return value
