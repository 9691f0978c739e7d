"""TensorRT's builder settings that can change speed."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from optroute.backends.family import BuildContext, Declaration, KnobFamily
from optroute.backends.selection import Selection
from optroute.backends.tensorrt import library
from optroute.backends.tensorrt.config import (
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
from optroute.errors import BuildFailed
from optroute.families.prior.pooling import Prior
from optroute.space import Knob, Route
from optroute.space.space import Combination
from optroute.workload.types import Workload

_STREAMS, _LEVEL = "max_aux_streams", "builder_optimization_level"
_TILING, _L2_LIMIT = "tiling_optimization_level", "l2_limit_for_tiling"
_EXTERNAL_KERNELS = ("tactics:cublas", "tactics:cublas_lt", "tactics:cudnn")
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
        Knob(
            "l2_limit_for_tiling",
            [UNLIMITED, "2MiB", "8MiB", "24MiB"],
            help="L2 cache that tiles aim to fit, if tiling is on",
        ),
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
KNOBS = {knob.name: knob for _, knob in _TABLE}


@dataclass(frozen=True)
class BuilderSettings(KnobFamily):
    times_kernels: bool = False
    """Whether a build mostly times kernels, which a timing cache saves."""
    prior: Prior = field(default_factory=Prior)

    backends = ("tensorrt",)

    @classmethod
    def create(cls, workload: Workload | None, prior: Path | None = None) -> BuilderSettings:
        return cls(workload is not None and workload.model.is_cnn, Prior.of(workload, prior))

    def declare(self, config: Any, selection: Selection) -> Declaration:
        """The knobs that this TensorRT has, with its own defaults and any count or size that the user names."""
        knobs = []
        for setting, knob in _TABLE:
            if setting.exists(config):
                default = setting.default(config)
                named = (setting.further_value(str(text).strip()) for text in selection.named.get(knob.name, ()))
                values = (*knob.values, default, *(value for value in named if value is not None))
                knobs.append(self.prior.informed(knob.replace(values=dict.fromkeys(values), default=default)))
        streams = [knob for knob in knobs if knob.name == _STREAMS and self.times_kernels and not library.is_rtx()]
        cheap = [{_STREAMS: value} for knob in streams for value in reversed(knob.values) if value != knob.default]
        return Declaration(optional=knobs, cheap=cheap, forbid=_limits_without_tiling(knobs, selection))

    def configure(self, build: BuildContext, route: Route) -> dict[str, Any]:
        return {"python": apply_settings(build.config, route)}

    def cache_key(self, route: Route, shared: bool) -> Route:
        ignored = [_STREAMS]  # Streams are assigned after kernels are chosen.
        if shared:  # These only add or remove kernels, which then have entries of their own or are never timed.
            ignored += ["tf32", "sparse_weights", *(_EXTERNAL_KERNELS if route.get("own_kernels_only", True) else ())]
        key = {name: value for name, value in route.items() if name not in ignored}
        return {**key, _LEVEL: 3} if shared and route.get(_LEVEL) == 4 else key


def _limits_without_tiling(knobs: list[Knob], selection: Selection) -> list[Combination]:
    """The L2 limit does nothing while tiling is off. A value that the user names is still allowed, as trtexec does."""
    named = {UNLIMITED, *(str(value).strip() for value in selection.named.get(_L2_LIMIT, ()))}
    idle = [value for knob in knobs if knob.name == _L2_LIMIT for value in knob.values if value not in named]
    return [{_TILING: "NONE", _L2_LIMIT: idle}] if idle else []


def apply_settings(config: Any, route: Route) -> list[str]:
    """Set what differs from the defaults, and read it back. Gives the same as Python statements."""
    wanted = [(setting, knob.name, route[knob.name]) for setting, knob in _TABLE if knob.name in route]
    statements = [setting.write(config, value) for setting, _, value in wanted if not setting.holds(config, value)]
    for setting, name, value in wanted:
        if not setting.holds(config, value):
            raise BuildFailed(
                f"TensorRT ignored {name}={value} and kept {setting.read(config)}. Give a value that it takes."
            )
    return statements
