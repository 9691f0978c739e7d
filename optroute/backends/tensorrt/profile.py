"""An optimisation profile, and which of an engine's profiles serves a shape."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from optroute.errors import InputError
from optroute.workload.shapes.resolve import format_shape
from optroute.workload.types import Shapes


@dataclass(frozen=True)
class Profile:
    smallest: Shapes
    tuned_for: Shapes
    largest: Shapes

    def accepts(self, shapes: Shapes) -> bool:
        return all(self._accepts(name, shape) for name, shape in shapes.items())

    def to_json(self) -> dict[str, Any]:
        corners = {"min": self.smallest, "opt": self.tuned_for, "max": self.largest}
        return {corner: {name: list(shape) for name, shape in shapes.items()} for corner, shapes in corners.items()}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Profile:
        return cls(*({name: tuple(shape) for name, shape in data[corner].items()} for corner in ("min", "opt", "max")))

    def _accepts(self, name: str, shape: tuple[int, ...]) -> bool:
        low, high = self.smallest[name], self.largest[name]
        return len(shape) == len(low) and all(a <= size <= b for a, size, b in zip(low, shape, high, strict=True))


def profile_for(profiles: Sequence[Profile], shapes: Shapes) -> int:
    """The exact profile of these shapes if there is one, and else the general one, which comes first."""
    for index in reversed(range(len(profiles))):
        if profiles[index].accepts(shapes):
            return index
    general = profiles[0]
    name = next(name for name, shape in shapes.items() if not general.accepts({name: shape}))
    raise InputError(
        f"Input {name!r} is {format_shape(shapes[name])}, and the engine accepts "
        f"{format_shape(general.smallest[name])} to {format_shape(general.largest[name])}. "
        "Tune again with --min-shapes and --max-shapes that cover it."
    )
