"""The builder settings that can change speed, as knobs."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from optroute.backends.tensorrt.library import version
from optroute.backends.tensorrt.settings import (
    UNLIMITED,
    Attribute,
    Count,
    Flag,
    Pool,
    Preview,
    Setting,
    SizeAttribute,
    TacticSource,
    TilingLevel,
)
from optroute.errors import BuildFailed, InputError
from optroute.space import Knob, Route, Value

_SWITCH = (False, True)
_TABLE: tuple[tuple[Setting, Knob], ...] = (
    (
        Attribute("builder_optimization_level"),
        Knob("builder_optimization_level", range(6), help="How long the builder looks for fast kernels", prior=3),
    ),
    (
        Count("max_aux_streams"),
        Knob(
            "max_aux_streams", [-1, 0, 1, 2, 4], help="Extra streams for parallel branches; -1 lets it choose", prior=3
        ),
    ),
    (
        Count("avg_timing_iterations"),
        Knob("avg_timing_iterations", [1, 4, 8], help="Runs behind each of the builder's own timings", prior=0.3),
    ),
    (Count("max_num_tactics"), Knob("max_num_tactics", [-1, 4, 16, 64], help="Kernels timed for each choice")),
    (
        TilingLevel("tiling_optimization_level"),
        Knob("tiling_optimization_level", ["NONE", "FAST", "MODERATE", "FULL"], help="Effort on tiling", prior=2),
    ),
    (
        SizeAttribute("l2_limit_for_tiling"),
        Knob("l2_limit_for_tiling", [UNLIMITED, "2MiB", "8MiB", "24MiB"], help="L2 cache that tiles aim to fit"),
    ),
    (Pool("WORKSPACE"), Knob("workspace", [UNLIMITED, "256MiB", "2GiB"], help="Scratch memory that a layer may use")),
    (
        Pool("TACTIC_SHARED_MEMORY"),
        Knob("tactic_shared_memory", [UNLIMITED, "48KiB", "96KiB"], help="Shared memory for one kernel", prior=0.5),
    ),
    (Flag("TF32"), Knob("tf32", _SWITCH, help="Round FP32 products to run on tensor cores", numerics=True, prior=0.5)),
    (Flag("SPARSE_WEIGHTS"), Knob("sparse_weights", _SWITCH, help="Use kernels for weights pruned 2 in 4", prior=0.5)),
    (
        Flag("ENABLE_TACTIC_HEURISTIC"),
        Knob("tactic_heuristic", _SWITCH, help="Choose kernels by rule instead of timing them all", prior=0.2),
    ),
    (
        Flag("DISABLE_TIMING_CACHE"),
        Knob("time_every_layer", _SWITCH, help="Time identical layers one by one", prior=0.2),
    ),
    *(
        (
            TacticSource(source),
            Knob(f"tactics:{source.lower()}", _SWITCH, help="Consider this family of kernels", prior=0.3),
        )
        for source in ("CUBLAS", "CUBLAS_LT", "CUDNN", "EDGE_MASK_CONVOLUTIONS", "JIT_CONVOLUTIONS")
    ),
    (
        Preview("FASTER_DYNAMIC_SHAPES_0805"),
        Knob("faster_dynamic_shapes", _SWITCH, help="The newer compiler path for dynamic shapes", prior=0.1),
    ),
    (
        Preview("DISABLE_EXTERNAL_TACTIC_SOURCES_FOR_CORE_0805"),
        Knob("own_kernels_only", _SWITCH, help="Keep cuBLAS and cuDNN out of built-in layers", prior=0.2),
    ),
)
PRECISIONS = ("fp32", "fp16", "bf16", "int8", "fp8")


def builder_knobs(config: Any) -> list[Knob]:
    """The knobs that this TensorRT has, with its own defaults."""
    found = ((knob, setting.default(config)) for setting, knob in _TABLE if setting.exists(config))
    return [knob.replace(values=dict.fromkeys((*knob.values, default)), default=default) for knob, default in found]


def further_values(name: str, typed: Iterable[Value]) -> list[Value]:
    """Those of the user's values that a knob takes besides its candidates: any count or size."""
    setting = next(setting for setting, knob in _TABLE if knob.name == name)
    return [value for text in typed if (value := setting.further_value(str(text).strip())) is not None]


def apply_settings(config: Any, route: Route) -> list[str]:
    """Set what differs from the defaults, and read it back. Gives the same as Python statements."""
    wanted = [(setting, knob.name, route[knob.name]) for setting, knob in _TABLE if knob.name in route]
    statements = [setting.write(config, value) for setting, _, value in wanted if not setting.holds(config, value)]
    for setting, name, value in wanted:
        if not setting.holds(config, value):
            raise BuildFailed(f"TensorRT ignored {name}={value} and kept {setting.read(config)}")
    return statements


def precision_flags(config: Any, precision: str) -> list[Flag]:
    """The flags of a precision such as `fp16` or `fp16+int8`."""
    flags = [Flag(part.upper()) for part in precision.split("+") if part != "fp32"]
    if missing := [flag.member for flag in flags if not flag.exists(config)]:
        raise InputError(
            f"TensorRT {version()} has no {missing[0]} flag, and builds a model in its own types. Leave out "
            f"--precision, and give an {missing[0]} model, as the model or with --variant."
        )
    return flags
