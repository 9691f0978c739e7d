"""trtexec's flags as the settings of a study, with trtexec's defaults."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from optroute.errors import InputError
from optroute.space import Space, sweep
from optroute.trtexec.builder_flags import pins_of
from optroute.trtexec.command_line import CommandLine
from optroute.trtexec.flags import PLUGIN_FLAGS, PRECISION_FLAGS

ALGORITHMS = {"l0": "L0", "l1": "L1", "l2": "L2", "lInf": "LInf", "cos": "Cosine"}
"""The spelling of the flag, and that of the cache."""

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
    "--precision": "the precision flags",
    "--strongly-typed": "--stronglyTyped",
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
        "route_variable": False if "--no-route-variable" in line else None,
        "deadline": timeout if timeout > 0 else None,
        "devices": [str(line.whole("--device"))] if "--device" in line else None,
        "pin": {pin.knob: pin.value for pin in pins_of(line)},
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
    """A command in backquotes is to be typed as it stands."""
    return re.sub(r"`[^`]*`|(?<![\w-])--[a-z-]+(?![\w-])", lambda flag: _TRTEXEC_NAMES.get(flag[0], flag[0]), message)


def tolerance(line: CommandLine, flag: str) -> float:
    """trtexec holds these as float32, which decides a loss that lies on the threshold."""
    return float(np.float32(line.number(flag, 0 if flag == "--accuracyThreshold" else 1e-5)))


def _model(line: CommandLine) -> dict[str, Any]:
    least, usual, most = map(line.get, ("--minShapes", "--optShapes", "--maxShapes"))
    if least or most:  # What is missing of a range is filled in as trtexec does it.
        usual = usual or line.get("--shapes") or most or least
        least, most = least or usual, most or usual
    timed = line.get("--shapes") or usual
    return {
        "model": line.get("--onnx"),
        "shapes": timed,
        "min_shapes": least,
        "opt_shapes": usual if usual != timed else None,
        "max_shapes": most,
        "inputs": line.by_pair("--loadInputs"),
        "references": line.by_pair("--loadRefOutputs"),
        "plugins": line.all(*PLUGIN_FLAGS),
        "precision": "+".join(flag.removeprefix("--") for flag in PRECISION_FLAGS if flag in line),
        "strongly_typed": "--stronglyTyped" in line or None,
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
