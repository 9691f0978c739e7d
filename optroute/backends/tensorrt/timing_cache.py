"""Timing caches, shared only between routes where one's entries cannot stand in for timings that the other needs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from optroute.backends.tensorrt import library
from optroute.backends.tensorrt.profiles import KNOB_PREFIX
from optroute.files import digest, write_atomically
from optroute.space import Knob, Route

_KEPT_CACHES = 32
_STREAMS = "max_aux_streams"
_LEVEL = "builder_optimization_level"
_EXTERNAL_KERNELS = ("tactics:cublas", "tactics:cublas_lt", "tactics:cudnn")
CHECKED_VERSIONS = ("8.6.",)
"""Those seen to time afresh every choice of kernel that `_of_family` lets differ. A GPU test shows it."""


@dataclass(frozen=True)
class CacheFiles:
    own: Path
    family: Path
    """Shared more widely, and so free of entries from Myelin, TensorRT's graph compiler, whose keys are unknown."""

    @classmethod
    def of(cls, folder: Path, identity: dict[str, str], route: Route) -> CacheFiles:
        # Streams are assigned after kernels are chosen, and entries carry their shapes.
        own = {name: value for name, value in route.items() if name != _STREAMS and not name.startswith(KNOB_PREFIX)}
        family = ["family", _of_family(own)] if identity["TensorRT"].startswith(CHECKED_VERSIONS) else own
        return cls(*(folder / f"{digest([identity, knobs])[:24]}.cache" for knobs in (own, family)))


def _of_family(route: Route) -> Route:
    """Less the knobs that only add or remove kernels, which then have entries of their own or are never timed."""
    idle = _EXTERNAL_KERNELS if route.get("own_kernels_only", True) else ()
    kept = {name: value for name, value in route.items() if name not in ("tf32", "sparse_weights", *idle)}
    return {**kept, _LEVEL: 3} if route.get(_LEVEL) == 4 else kept


def routes_sharing_the_cache(knobs: Iterable[Knob]) -> list[Route]:
    """The changes for which the default's cache has every timing."""
    streams = [knob for knob in knobs if knob.name == _STREAMS and not library.is_rtx()]
    return [{knob.name: value} for knob in streams for value in reversed(knob.values) if value != knob.default]


@contextmanager
def timing_cache(config: Any, files: CacheFiles) -> Iterator[bool]:
    """Build inside this. It gives whether a cache was accepted; a missing or rejected one means a cold build."""
    is_own = files.own.exists()
    cache = _read(config, files.own if is_own else files.family)
    accepted = cache is not None and config.set_timing_cache(cache, False)
    if not accepted:
        cache = config.create_timing_cache(b"")
        config.set_timing_cache(cache, False)
    myelin_runs = library.myelin_runs()
    yield accepted
    _write(config, cache, files.own if is_own or library.myelin_runs() > myelin_runs else files.family)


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
