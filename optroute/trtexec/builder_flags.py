"""trtexec's builder flags as pinned knobs."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from optroute.errors import InputError
from optroute.space import Value
from optroute.text import suggestion
from optroute.trtexec.command_line import CommandLine
from optroute.units import parse_size

_POOLS = {"workspace": "workspace", "tacticSharedMem": "tactic_shared_memory"}
_TILING_LEVELS = ("NONE", "FAST", "MODERATE", "FULL")
_SWITCHES = {
    "--noTF32": ("tf32", False),
    "--noBuilderCache": ("time_every_layer", True),
    "--heuristic": ("tactic_heuristic", True),
}
_SIGNED_LISTS: dict[str, Mapping[str, str]] = {
    "--tacticSources": {
        name: f"tactics:{name.lower()}"
        for name in ("CUBLAS", "CUBLAS_LT", "CUDNN", "EDGE_MASK_CONVOLUTIONS", "JIT_CONVOLUTIONS")
    },
    "--preview": {
        "fasterDynamicShapes0805": "faster_dynamic_shapes",
        "disableExternalTacticSourcesForCore0805": "own_kernels_only",
        "profileSharing0806": "",  # It changes nothing for one execution context.
    },
}
_INSTEAD = {"--heuristic": "Write --builderOptimizationLevel=2 instead."}


class Pin(NamedTuple):
    knob: str
    value: Value
    asked_by: str
    """The flag, as the user would recognise it."""


def pins_of(line: CommandLine) -> Iterator[Pin]:
    yield Pin("avg_timing_iterations", line.whole("--avgTiming", 8, least=1), "--avgTiming")
    if (flag := "--builderOptimizationLevel") in line:
        yield Pin("builder_optimization_level", line.whole(flag, most=5), flag)
    for flag, knob in (("--maxAuxStreams", "max_aux_streams"), ("--maxTactics", "max_num_tactics")):
        if flag in line:
            yield Pin(knob, line.whole(flag, least=-1), flag)
    if (flag := "--tilingOptimizationLevel") in line:
        yield Pin("tiling_optimization_level", _TILING_LEVELS[line.whole(flag, most=3)], flag)
    if line.get(flag := "--l2LimitForTiling", "-1") != "-1":
        yield Pin("l2_limit_for_tiling", str(line.whole(flag)), flag)
    if "--sparsity" in line:
        yield Pin("sparse_weights", _sparsity(line), "--sparsity")
    yield from (Pin(knob, value, flag) for flag, (knob, value) in _SWITCHES.items() if flag in line)
    yield from map(_pool, _items(line, "--memPoolSize"))
    yield from (pin for flag in _SIGNED_LISTS for item in _items(line, flag) if (pin := _signed(flag, item)).knob)


def pins_within(line: CommandLine, knobs: Collection[str], version: str) -> tuple[dict[str, Value], list[str]]:
    """The pins for a TensorRT that has these knobs, and notes. Old lines name tactic sources that are gone."""
    pins, gone = {}, []
    for pin in pins_of(line):
        if pin.knob in knobs:
            pins[pin.knob] = pin.value
        elif pin.asked_by.startswith(tuple(_SIGNED_LISTS)):
            gone.append(f"{pin.asked_by} is ignored: TensorRT {version} no longer has that setting.")
        else:
            cure = _INSTEAD.get(pin.asked_by, "Leave it out, or tune with the TensorRT that the line was written for.")
            raise InputError(f"TensorRT {version} has no setting for {pin.asked_by}. {cure}")
    return pins, gone


def _items(line: CommandLine, flag: str) -> list[str]:
    return [item.strip() for value in line.all(flag) for item in value.split(",") if item.strip()]


def _sparsity(line: CommandLine) -> bool:
    if line.get("--sparsity") == "force":
        raise InputError(
            "--sparsity=force is not supported: it overwrites weights with zeros, so the outputs would be wrong. "
            "Prune the model to 2 weights in 4, and write --sparsity=enable."
        )
    return line.choice("--sparsity", ("enable", "disable")) == "enable"


def _signed(flag: str, item: str) -> Pin:
    knobs = _SIGNED_LISTS[flag]
    if item[0] not in "+-":
        raise InputError(f"{flag} has {item!r} without a sign. Write +{item} to turn it on, or -{item} to turn it off.")
    for name, knob in knobs.items():
        if name.replace("_", "").lower() == item[1:].replace("_", "").lower():
            return Pin(knob, item[0] == "+", f"{flag}={item}")
    raise InputError(f"{flag} names {item[1:]!r}, which is not supported. {suggestion(item[1:], knobs)}")


def _pool(limit: str) -> Pin:
    """A bare number is in MiB."""
    pool, _, size = limit.partition(":")
    if pool not in _POOLS:
        cure = suggestion(pool, _POOLS) if size else "Write it like workspace:2048, in MiB."
        raise InputError(f"--memPoolSize names the pool {pool!r}, which is not supported. {cure}")
    try:
        size_in_bytes = math.floor(parse_size(f"{size}MiB" if re.fullmatch(r"\s*[0-9.]+", size) else size))
    except (InputError, OverflowError):
        raise InputError(
            f"Cannot read {size!r} as the size of {pool}. Write it like --memPoolSize={pool}:2048 or {pool}:2G."
        ) from None
    return Pin(_POOLS[pool], str(size_in_bytes), f"--memPoolSize={pool}")
