"""Timing caches, shared only between routes where one's entries cannot stand in for timings that the other needs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from optroute.backends.family import KnobFamily
from optroute.backends.tensorrt import library
from optroute.files import digest, write_atomically
from optroute.space import Route

_KEPT_CACHES = 32
CHECKED_VERSIONS = ("8.6.",)
"""Those seen to time afresh every choice of kernel that routes with one shared cache differ in. A GPU test shows it."""


@dataclass(frozen=True)
class CacheFiles:
    own: Path
    shared: Path
    """Shared more widely, and so free of entries from Myelin, TensorRT's graph compiler, whose keys are unknown."""

    @classmethod
    def of(cls, folder: Path, identity: dict[str, str], route: Route, families: Iterable[KnobFamily]) -> CacheFiles:
        own = shared = route
        for family in families:
            own, shared = family.cache_key(own, shared=False), family.cache_key(shared, shared=True)
        is_checked = identity["TensorRT"].startswith(CHECKED_VERSIONS)
        # Stored studies hold caches under these names.
        keys = own, ["family", shared] if is_checked else own
        return cls(*(folder / f"{digest([identity, key])[:24]}.cache" for key in keys))


@contextmanager
def timing_cache(config: Any, files: CacheFiles) -> Iterator[bool]:
    """Build inside this. It gives whether a cache was accepted; a missing or rejected one means a cold build."""
    is_own = files.own.exists()
    cache = _read(config, files.own if is_own else files.shared)
    accepted = cache is not None and config.set_timing_cache(cache, False)
    if not accepted:
        cache = config.create_timing_cache(b"")
        config.set_timing_cache(cache, False)
    myelin_runs = library.myelin_runs()
    yield accepted
    _write(config, cache, files.own if is_own or library.myelin_runs() > myelin_runs else files.shared)


def _read(config: Any, file: Path) -> Any:
    cache = None
    library.take_errors()
    with suppress(OSError, RuntimeError):
        cache = config.create_timing_cache(file.read_bytes())
    # TensorRT 8.6 answers a damaged cache with an empty one, and says so only in its log. It also complains of the
    # Myelin part of a sound one.
    return None if "Serialization" in library.take_errors() else cache


def _write(config: Any, cache: Any, file: Path) -> None:
    if (stored := _read(config, file)) is not None:  # A neighbour may have added to it meanwhile.
        cache.combine(stored, False)
    file.parent.mkdir(exist_ok=True)
    write_atomically(file, bytes(cache.serialize()))
    with suppress(FileNotFoundError):  # A neighbour may be tidying too.
        for old in sorted(file.parent.glob("*.cache"), key=lambda path: path.stat().st_mtime)[:-_KEPT_CACHES]:
            old.unlink()
