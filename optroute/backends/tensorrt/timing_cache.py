"""Timing caches, shared only between routes for which the builder would time the same kernels in the same way."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from optroute.files import digest, write_atomically
from optroute.space import Route

_KEPT_CACHES = 32


def cache_file(folder: Path, identity: dict[str, str], route: Route) -> Path:
    """Streams are assigned after kernels are chosen, and entries carry their shapes. Any other knob splits caches."""
    matters = {
        name: value for name, value in route.items() if name != "max_aux_streams" and not name.startswith("profile:")
    }
    return folder / f"{digest([identity, matters])[:24]}.cache"


@contextmanager
def timing_cache(config: Any, file: Path) -> Iterator[bool]:
    """Build inside this. It gives whether a cache was accepted; a missing or rejected one means a cold build."""
    cache: Any = None
    with suppress(OSError, RuntimeError):
        cache = config.create_timing_cache(file.read_bytes())
    accepted = cache is not None and config.set_timing_cache(cache, False)
    if not accepted:
        cache = config.create_timing_cache(b"")
        config.set_timing_cache(cache, False)
    yield accepted
    file.parent.mkdir(exist_ok=True)
    write_atomically(file, bytes(cache.serialize()))
    with suppress(FileNotFoundError):  # A neighbour may be tidying too.
        for old in sorted(file.parent.glob("*.cache"), key=lambda path: path.stat().st_mtime)[:-_KEPT_CACHES]:
            old.unlink()
