"""trtexec's flags as the settings of a study, with trtexec's defaults."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np

from optroute.errors import InputError
from optroute.space import Space, Value, sweep
from optroute.text import suggestion
from optroute.trtexec.command_line import PLUGIN_FLAGS, CommandLine
from optroute.units import parse_size

ALGORITHMS = {"l0": "L0", "l1": "L1", "l2": "L2", "lInf": "LInf", "cos": "Cosine"}
"""The spelling of the flag, and that of the cache."""

_POOLS = {"workspace": "workspace", "tacticSharedMem": "tactic_shared_memory"}
_TILING_LEVELS = ("NONE", "FAST", "MODERATE", "FULL")
_NO_TIME = 1e-4
_AUTO_TRIALS = 100
_MOST_TRIALS = 1_000_000
_TRTEXEC_NAMES = {
    "--inputs": "--loadInputs",
    "--references": "--loadRefOutputs",
    "--min-shapes": "--minShapes",
    "--opt-shapes": "--optShapes",
    "--max-shapes": "--maxShapes",
    "--threshold": "--accuracyThreshold",
    "--metric": "--accuracyAlgorithm",
    "--precision": "--fp16 and its like",
    "--devices": "--device",
    "--deadline": "--tuningTimeOut",
    "--warm-up": "--warmUp",
}


def translate(line: CommandLine) -> dict[str, Any]:
    """All settings but the number of trials."""
    timeout = line.whole("--tuningTimeOut", -1, least=-(10**9), most=10**8)
    given = {
        "backend": "tensorrt",
        "sampler": line.search,
        "routes": str(line.expression() or ""),
        "deadline": timeout if timeout > 0 else None,
        "devices": [str(line.whole("--device"))] if "--device" in line else None,
        "pin": _pins(line),
        **_model(line),
        **_accuracy(line),
        **_timing(line),
    }
    return {name: value for name, value in given.items() if value not in (None, "", [])}


def trial_limit(search: str | None, space: Space | None, is_timed: bool) -> int:
    """A sweep ends by itself, so its limit is the most routes that it can have. `space` is the expression's."""
    if search is None:
        return 1
    if search == "auto" and not is_timed:
        return max(_AUTO_TRIALS, sweep.fast_count(space) if space else 0)
    if search == "auto" or space is None:
        return _MOST_TRIALS
    return min(sweep.most_routes(search, space), _MOST_TRIALS)


def in_trtexec_words(message: str) -> str:
    return re.sub(r"(?<![\w-])--[a-z-]+(?![\w-])", lambda flag: _TRTEXEC_NAMES.get(flag[0], flag[0]), message)


def tolerance(line: CommandLine, flag: str) -> float:
    """trtexec holds these as float32, which decides a loss that lies on the threshold."""
    return float(np.float32(line.number(flag, 0 if flag == "--accuracyThreshold" else 1e-5)))


def _model(line: CommandLine) -> dict[str, Any]:
    timed = line.get("--shapes") or line.get("--optShapes")
    if line.all("--minShapes", "--maxShapes") and not (timed and "--minShapes" in line and "--maxShapes" in line):
        raise InputError(
            "A range of shapes needs all of --minShapes, --optShapes and --maxShapes. Add the missing one."
        )
    return {
        "model": line.get("--onnx"),
        "shapes": timed,
        "min_shapes": line.get("--minShapes"),
        "opt_shapes": line.get("--optShapes") if line.get("--optShapes") != timed else None,
        "max_shapes": line.get("--maxShapes"),
        "inputs": line.by_pair("--loadInputs"),
        "references": line.by_pair("--loadRefOutputs"),
        "plugins": line.all(*PLUGIN_FLAGS),
        "precision": "+".join(name for name in ("fp16", "bf16", "int8", "fp8") if f"--{name}" in line),
    }


def _accuracy(line: CommandLine) -> dict[str, Any]:
    given: dict[str, Any] = {"check_against": line.get("--check-against")}
    if "--accuracyThreshold" not in line:
        return given
    algorithm, threshold = line.choice("--accuracyAlgorithm", ALGORITHMS, "l0"), tolerance(line, "--accuracyThreshold")
    if threshold == 0 and "--loadRefOutputs" in line:
        raise InputError("--accuracyThreshold is 0. With --loadRefOutputs, give one above 0.")
    if algorithm == "l0":
        given |= {"atol": tolerance(line, "--atol"), "rtol": tolerance(line, "--rtol")}
    elif idle := [flag for flag in ("--atol", "--rtol") if flag in line]:
        raise InputError(f"{idle[0]} is for --accuracyAlgorithm=l0, and the algorithm is {algorithm}. Leave it out.")
    return {**given, "metric": algorithm, "threshold": threshold}


def _timing(line: CommandLine) -> dict[str, Any]:
    return {
        "warm_up": max(_NO_TIME, line.number("--warmUp", 200) / 1000),
        "duration": max(_NO_TIME, line.number("--duration", 3)),
        "min_runs": max(1, line.whole("--iterations", 10)),
        "cuda_graph": "--noCudaGraph" not in line,
        "copies": "--includeDataTransfers" in line,
    }


def _pins(line: CommandLine) -> dict[str, Value]:
    pins: dict[str, Value] = {"avg_timing_iterations": line.whole("--avgTiming", 8, least=1)}
    if "--builderOptimizationLevel" in line:
        pins["builder_optimization_level"] = line.whole("--builderOptimizationLevel", most=5)
    for flag, knob in (("--maxAuxStreams", "max_aux_streams"), ("--maxTactics", "max_num_tactics")):
        if flag in line:
            pins[knob] = line.whole(flag, least=-1)
    if "--tilingOptimizationLevel" in line:
        pins["tiling_optimization_level"] = _TILING_LEVELS[line.whole("--tilingOptimizationLevel", most=3)]
    if line.get("--l2LimitForTiling", "-1") != "-1":
        pins["l2_limit_for_tiling"] = str(line.whole("--l2LimitForTiling"))
    if "--sparsity" in line:
        pins["sparse_weights"] = line.choice("--sparsity", ("enable", "disable")) == "enable"
    if "--noTF32" in line:
        pins["tf32"] = False
    for limit in (limit for limits in line.all("--memPoolSize") for limit in limits.split(",")):
        pool, _, size = limit.strip().partition(":")
        if pool not in _POOLS:
            raise InputError(
                f"--memPoolSize names the pool {pool!r}, which is not supported. {suggestion(pool, _POOLS)}"
            )
        pins[_POOLS[pool]] = _pool_size(size)
    return pins


def _pool_size(size: str) -> str:
    """A bare number is in MiB."""
    spelt = f"{size}MiB" if re.fullmatch(r"[0-9.]+", size) else size
    try:
        return str(math.floor(parse_size(spelt)))
    except (InputError, OverflowError):
        raise InputError(
            f"--memPoolSize has the size {size!r}. Write it like workspace:2048 or workspace:2G."
        ) from None
