"""Timing caches, shared only between routes for which the builder would time the same kernels in the same way."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from optroute.backends.tensorrt import library
from optroute.backends.tensorrt.profiles import KNOB_PREFIX
from optroute.files import digest, write_atomically
from optroute.space import Knob, Route

_KEPT_CACHES = 32
_STREAMS = "max_aux_streams"


def cache_file(folder: Path, identity: dict[str, str], route: Route) -> Path:
    """Streams are assigned after kernels are chosen, and entries carry their shapes. Any other knob splits caches."""
    matters = {name: value for name, value in route.items() if name != _STREAMS and not name.startswith(KNOB_PREFIX)}
    return folder / f"{digest([identity, matters])[:24]}.cache"


def routes_sharing_the_cache(knobs: Iterable[Knob]) -> list[Route]:
    """The changes that the default's cache makes cheap to build."""
    streams = [knob for knob in knobs if knob.name == _STREAMS and not library.is_rtx()]
    return [{knob.name: value} for knob in streams for value in reversed(knob.values) if value != knob.default]


@contextmanager
def timing_cache(config: Any, file: Path) -> Iterator[bool]:
    """Build inside this. It gives whether a cache was accepted; a missing or rejected one means a cold build."""
    cache: Any = None
    library.take_errors()
    with suppress(OSError, RuntimeError):
        cache = config.create_timing_cache(file.read_bytes())
    # TensorRT 8.6 answers a damaged cache with an empty one, and says so only in its log. It also complains of the
    # Myelin part of a sound one.
    is_damaged = "Serialization" in library.take_errors()
    accepted = cache is not None and not is_damaged and config.set_timing_cache(cache, False)
    if not accepted:
        cache = config.create_timing_cache(b"")
        config.set_timing_cache(cache, False)
    yield accepted
    file.parent.mkdir(exist_ok=True)
    write_atomically(file, bytes(cache.serialize()))
    with suppress(FileNotFoundError):  # A neighbour may be tidying too.
        for old in sorted(file.parent.glob("*.cache"), key=lambda path: path.stat().st_mtime)[:-_KEPT_CACHES]:
            old.unlink()
