"""The environment variable from which TensorRT's compiler reads a route. NVIDIA does not document it.

The compiler goes on without a token that it refuses, and says so only on standard output.
"""

from __future__ import annotations

import ctypes
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from optroute.backends.tensorrt import library
from optroute.errors import BuildFailed
from optroute.families.build_routes.public import public_knobs
from optroute.files import digest, write_atomically
from optroute.space.expression import route_of

NAME = "__LUNOWUD"
_SENTINEL = "-optroute_was_here"
"""No version knows it, so a complaint about it shows that the variable was read."""
_COMPLAINT = re.compile(r"(-[\w:]+)(?:=\S*)?\W+invalid compilation option, ignored\W*(.*)")
_MOST_OTHER_LINES = 20
Complaints = dict[str, str]
"""The reason for each knob that was ignored."""


@contextmanager
def holding(tokens: Iterable[str]) -> Iterator[Complaints]:
    """Build inside this. The complaints are filled in as it ends."""
    before, complaints = os.environ.get(NAME), Complaints()
    os.environ[NAME] = " ".join(tokens)
    try:
        with _complaints_into(complaints):
            yield complaints
    finally:
        del os.environ[NAME]
        if before is not None:
            os.environ[NAME] = before


@contextmanager
def applied(route: str, fixed: Iterable[str]) -> Iterator[None]:
    """Build inside this. It raises unless the compiler took every token of the route."""
    with holding([*fixed, route, f"{_SENTINEL}=1"]) as complaints:
        yield
    if ignored := [
        f"{name}={value} ({complaints[name]})" for name, value in route_of(route).items() if name in complaints
    ]:
        raise BuildFailed(f"TensorRT ignored {', '.join(ignored)}")
    if _SENTINEL not in complaints:
        raise BuildFailed(f"TensorRT did not read {route}: no part of the model went through its graph compiler")


def complaints_about(tokens: Iterable[str]) -> Complaints | None:
    """From the build of a tiny network. None if this TensorRT does not read the variable."""
    with holding([*tokens, f"{_SENTINEL}=1"]) as complaints:
        build_with_the_compiler(library.builder().create_builder_config())
    return complaints if complaints.pop(_SENTINEL, None) is not None else None


def accepted_names() -> list[str]:
    """The public knobs that the installed version takes. The answer is kept in the user's cache folder."""
    names = list(public_knobs())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111 (never raises)
    file = cache / "optroute" / f"route-knobs-{digest([library.version(), names])[:16]}.txt"
    with suppress(OSError, ValueError):
        if accepted := set(file.read_text("utf-8").split()).intersection(names):
            return [name for name in names if name in accepted]
    # A value that no knob takes asks about a name without applying it.
    if (complaints := complaints_about(f"{name}=?" for name in names)) is None:
        return []
    names = [name for name in names if "unknown option" not in complaints.get(name, "")]
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file, "\n".join(names).encode())
    return names


def build_with_the_compiler(config: Any) -> None:
    """Older versions give only some layers to the compiler, and a selection is one of them."""
    trt, network = library.tensorrt(), library.new_network()
    x, y = (network.add_input(name, trt.float32, (1, 8)) for name in "xy")
    is_greater = network.add_elementwise(x, y, trt.ElementWiseOperation.GREATER).get_output(0)
    network.mark_output(network.add_select(is_greater, x, y).get_output(0))
    if library.builder().build_serialized_network(network, config) is None:
        raise library.failure(BuildFailed, "TensorRT could not build a tiny network with the route")


@contextmanager
def _complaints_into(complaints: Complaints) -> Iterator[None]:
    """TensorRT 8.6 repeats each complaint thousands of times, so only its other lines reach the log."""
    with TemporaryFile() as file:
        with _standard_output_to(file.fileno()):
            yield
        file.seek(0)
        others = []
        for line in (raw.decode(errors="replace") for raw in dict.fromkeys(file)):
            if found := _COMPLAINT.search(line):
                complaints[found[1]] = found[2].rstrip(") ")
            else:
                others.append(line)
        sys.stderr.writelines(others[-_MOST_OTHER_LINES:])


@contextmanager
def _standard_output_to(descriptor: int) -> Iterator[None]:
    flush_c_streams = ctypes.CDLL(None).fflush
    flush_c_streams(None)
    saved = os.dup(1)
    os.dup2(descriptor, 1)
    try:
        yield
    finally:
        flush_c_streams(None)
        os.dup2(saved, 1)
        os.close(saved)
