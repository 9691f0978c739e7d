"""Going on from a tuning cache, whether optroute or trtexec wrote it."""

from __future__ import annotations

from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from optroute.errors import InputError
from optroute.space import Key, Space
from optroute.study.storage.folder import StudyFolder
from optroute.study.storage.reader import StoredStudy
from optroute.study.tuning_cache import TuningCache
from optroute.trtexec.command_line import CommandLine
from optroute.trtexec.outputs import VERSION_KEY

IMPORTED = "imported-cache.jsonl"
"""The file in the study's folder that holds the cache as it was before the study."""

_REBUILT = 3
_NOT_REPLAYED = ("--tuneBuildRoutes", "--tuneBuildRouteFile", "--tuningCacheFile", "--continue")


def replayed(cache: TuningCache, path: Path) -> CommandLine:
    """The command line that made the cache, with the expression as it was then."""
    arguments, expression = cache.header.get("argv"), cache.header.get("tuning_expr")
    if not isinstance(arguments, list) or not all(isinstance(text, str) for text in (*arguments, expression)):
        raise InputError(f"{path} lacks its 'argv' or its 'tuning_expr'. Use it with `optroute tune --from` instead.")
    kept = [text for text in arguments[1:] if text.partition("=")[0] not in _NOT_REPLAYED]
    try:
        return CommandLine.parse([*kept, *([f"--tuneBuildRoutes={expression}"] if expression else [])])
    except InputError as error:
        raise InputError(f"In the 'argv' of {path}: {error}") from error


def same_search(line: CommandLine, expression: str, path: Path) -> TuningCache:
    """The cache at `path`, if it is that of this very command. Any other file there is not to be overwritten."""
    with suppress(InputError):
        cache = TuningCache.read(path)
        old = replayed(cache, path)
        is_same = _flags_of(old) == _flags_of(line) and old.get("--tuneBuildRoutes") == expression
        if VERSION_KEY in cache.header and is_same:
            return cache
    raise InputError(
        f"{path} exists, and a new search would overwrite it. Resume it with --continue --tuningCacheFile={path}, "
        "or name another --tuningCacheFile, or delete it."
    )


def has_its_study(cache: TuningCache, folder: StudyFolder) -> bool:
    """Whether the study in `folder` knows every row of the cache."""
    if VERSION_KEY not in cache.header or not folder.exists():
        return False
    return len(cache.rows) <= len(imported_rows(folder)) + len(StoredStudy(folder.path).trials)


def imported_rows(folder: StudyFolder) -> list[dict[str, Any]]:
    return TuningCache.read(folder.path / IMPORTED).rows if (folder.path / IMPORTED).exists() else []


def set_aside(folder: StudyFolder) -> Path | None:
    """Make room for a new study, and lose nothing. Gives where the old one went."""
    if folder.is_running():
        raise folder.taken()
    if not folder.exists():
        (folder.path / IMPORTED).unlink(missing_ok=True)
        return None
    names = (folder.path.with_name(f"{folder.path.name}.{number}") for number in count(1))
    return folder.path.rename(next(name for name in names if not name.exists()))


def remainder(cache: TuningCache, space: Space) -> dict[str, Any]:
    """Settings by which a sweep passes over the cache's routes, but for the default and the fastest few.

    Those are built again, since no engine of the cache is kept and none of its timings is evidence.
    """
    costs: dict[Key, float | None] = {}
    for old in cache.past_trials():
        with suppress(InputError):
            costs[space.encode(old.route)] = old.cost
    costs.pop(space.default_key, None)
    passed = {key: cost for key, cost in costs.items() if cost is not None}
    fastest = sorted(passed, key=passed.__getitem__)[:_REBUILT]
    return {
        "first": [space.changes(key) for key in fastest],
        "forbid": [space.decode(key) for key in costs if key not in fastest],
    }


def _flags_of(line: CommandLine) -> list[str]:
    return sorted(t for t in line.to_arguments() if t.partition("=")[0] not in (*_NOT_REPLAYED, "--tuningTimeOut"))
