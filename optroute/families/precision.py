"""A precision for the whole model: TensorRT's flags where it has them, and otherwise types in the graph."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

from optroute.backends.family import BuildContext, Declaration, KnobFamily
from optroute.backends.selection import Selection
from optroute.backends.tensorrt import library, probe
from optroute.backends.tensorrt.config import Flag
from optroute.backends.tensorrt.network import Network, has_precision_flags
from optroute.errors import InputError
from optroute.precisions import FP32, HALVES, INT8, PRECISIONS, QUANTISED
from optroute.space import Knob, Route
from optroute.workload.types import Model, Workload

_SOURCES_OF_SCALES = {
    "int8": "Run `optroute tune` with --mixed-precision int8, which calibrates on your samples, or quantise the model.",
    "fp8": "Quantise the model to FP8 first, as NVIDIA's Model Optimizer does, or leave fp8 out of --precision.",
}


@dataclass(frozen=True)
class Precision(KnobFamily):
    choices: tuple[str, ...] = (FP32,)
    """Precisions such as `fp16` or `fp16+int8`. The first is the default's, and any others make precision a knob."""
    strongly_typed: bool = False
    by_part: bool = False
    """Whether mixed precision applies the precision instead."""

    backends = ("tensorrt",)

    @classmethod
    def create(
        cls, workload: Workload | None, precision: Sequence[str], strongly_typed: bool, mixed_precision: Sequence[str]
    ) -> Precision:
        if workload is None:
            return cls()
        family = cls(tuple(precision or [FP32]), strongly_typed, bool(mixed_precision))
        if not family.by_part:
            for name, model in product(family._named(), workload.models):
                if name in QUANTISED and name not in model.quantised:
                    raise InputError(
                        f"{name.upper()} needs scales, and {model.path.name} has no {name.upper()} Q/DQ nodes. "
                        f"{_SOURCES_OF_SCALES[name]} A quantised --variant needs no --precision {name}."
                    )
        return family

    def identity(self) -> dict[str, str]:
        return {"precision": ",".join(self.choices) + (" as types" if self.strongly_typed and self._named() else "")}

    def declare(self, config: Any, selection: Selection) -> Declaration:
        if self.strongly_typed and not library.has_strong_typing():
            raise InputError(f"TensorRT {library.version()} has no strong typing. Leave out --strongly-typed.")
        require_supported(self._named(), "--precision")
        knob = Knob("precision", self.choices, help="The model's precision", prior=8, numerics=True, group="precision")
        others = self.choices[1:]
        return Declaration([knob] if others else [], first=[{"precision": choice} for choice in others])

    def rewrite(self, model: Model, route: Route, scratch: Path) -> Model:
        """Write a half precision into the graph where no flag can set it. INT8 and FP8 are there already, as Q/DQ."""
        halves = [name for name in self._of(route) if name in HALVES]
        if self.by_part or not halves or (self._uses_flags() and not _needs_types(model.path, model.sha256)):
            return model
        from optroute.families.mixed_precision import forms  # Workers that only time can do without onnx.
        from optroute.onnx_graph.editing import Graph

        path = scratch / f"{halves[0]}.onnx"
        graph = forms.whole(Graph.load(model.path), halves[0], lambda: Network(model.path).own_types())
        return replace(model, path=path, weights=graph.save(path))

    def configure(self, build: BuildContext, route: Route) -> dict[str, Any]:
        if self.by_part:
            return {}
        flags = [Flag(name.upper()) for name in self._of(route)]
        # A flag for the model's own narrow tensors would let TensorRT narrow all the others too.
        is_typed = not flags and library.has_strong_typing() and _narrow_floats(build.network)
        if is_typed or build.network.is_strongly_typed or not self._uses_flags():
            return {"python": [], **build.network.keep_own_types()}
        flags += flags_for_own_types(build.network, build.config)
        return {"python": [flag.write(build.config, True) for flag in dict.fromkeys(flags)]}

    def _uses_flags(self) -> bool:
        return has_precision_flags() and not self.strongly_typed

    def _named(self) -> list[str]:
        return [name for choice in self.choices for name in _below_fp32(choice)]

    def _of(self, route: Route) -> list[str]:
        return _below_fp32(str(route.get("precision", self.choices[0])))


def require_supported(precisions: Iterable[str], flag: str) -> None:
    """Refuse a precision that this TensorRT or this GPU lacks."""
    for name in precisions:
        cure = f"Leave {name} out of {flag}."
        if not hasattr(library.tensorrt().DataType, PRECISIONS[name].tensorrt):
            raise InputError(f"TensorRT {library.version()} has no {name.upper()}. {cure}")
        machine = probe.describe_machine()[0]
        capability = machine.get("compute_capability")
        if capability and tuple(map(int, capability.split("."))) < PRECISIONS[name].least_capability:
            raise InputError(f"{machine['gpu']} has no {name.upper()} arithmetic. {cure}")


def flags_for_own_types(network: Network, config: Any) -> list[Flag]:
    """The flags that a model's own narrow tensors or Q/DQ layers need, unless the network is strongly typed."""
    needed = _narrow_floats(network)
    if "fp8" not in needed and network.is_quantised():
        needed.append(INT8)
    return [flag for name in needed if (flag := Flag(name.upper())).exists(config)]


def _narrow_floats(network: Network) -> list[str]:
    """The floating precisions below FP32 that the network's own tensors have."""
    types = network.types()
    return [name for name, each in PRECISIONS.items() if name not in (FP32, INT8) and each.tensorrt in types]


@lru_cache
def _needs_types(model: Path, sha256: str) -> bool:
    """Whether a model parses only strongly typed, and so takes no precision flag. A kept builder asks only once."""
    return library.has_strong_typing() and Network(model).is_strongly_typed


def _below_fp32(choice: str) -> list[str]:
    return [name for name in choice.split("+") if name != FP32]
