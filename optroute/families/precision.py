"""TensorRT's precision flags, which hold for the whole model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from optroute.backends.family import BuildContext, Declaration, KnobFamily
from optroute.backends.selection import Selection
from optroute.backends.tensorrt import library
from optroute.backends.tensorrt.config import Flag
from optroute.backends.tensorrt.network import Network
from optroute.errors import InputError
from optroute.space import Knob, Route
from optroute.workload.types import Workload

if TYPE_CHECKING:
    from optroute.settings import Settings


@dataclass(frozen=True)
class Precision(KnobFamily):
    choices: tuple[str, ...] = ("fp32",)
    """Such as `fp16` or `fp16+int8`. The first is the default's, and any others make precision a knob."""

    backends = ("tensorrt",)

    @classmethod
    def from_settings(cls, settings: Settings, workload: Workload | None) -> Precision:
        return cls(tuple(settings.precision)) if settings.precision and workload else cls()

    def identity(self) -> dict[str, str]:
        return {"precision": ",".join(self.choices)}

    def declare(self, config: Any, selection: Selection) -> Declaration:
        if missing := [flag.member for choice in self.choices for flag in _flags(choice) if not flag.exists(config)]:
            raise InputError(
                f"TensorRT {library.version()} has no {missing[0]} flag, and builds a model in its own types. "
                f"Leave out --precision, and give an {missing[0]} model, as the model or with --variant."
            )
        knob = Knob("precision", self.choices, help="The precision flags", prior=8, numerics=True, group="precision")
        others = self.choices[1:]
        return Declaration([knob] if others else [], first=[{"precision": choice} for choice in others])

    def configure(self, build: BuildContext, route: Route) -> dict[str, Any]:
        flags = _flags(str(route.get("precision", self.choices[0])))
        flags += [flag for flag in _flags_for_own_types(build.network) if flag.exists(build.config)]
        return {"python": [flag.write(build.config, True) for flag in dict.fromkeys(flags)]}


def _flags(precision: str) -> list[Flag]:
    return [Flag(part.upper()) for part in precision.split("+") if part != "fp32"]


def _flags_for_own_types(network: Network) -> list[Flag]:
    """Before TensorRT 11, a model's own FP16 tensors or Q/DQ layers need the matching flag."""
    types = network.types()
    needed = {"FP16": "HALF" in types, "BF16": "BF16" in types, "FP8": "FP8" in types}
    needed["INT8"] = "FP8" not in types and network.has_layer("QUANTIZE", "DEQUANTIZE")
    return [Flag(name) for name, needs in needed.items() if needs]
