"""Which knobs mattered, and which made routes fail."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from optroute.space import Value


@dataclass(frozen=True)
class Effect:
    """What one value is worth against its knob's default, with the other knobs as in the best route.

    `gain` is a speed-up, so above 1 helps. `low` and `high` bound it at 95% under the search's model; they are no
    confirmed timings. `trials` counts the timed trials that had the value.
    """

    knob: str
    value: Value
    gain: float
    low: float
    high: float
    trials: int


@dataclass(frozen=True)
class Cause:
    """Routes fail where each knob in `when` has one of the listed values. `trials` counts those of its `failure`."""

    when: dict[str, list[Value]]
    failure: str
    trials: int
    probability: float

    @property
    def text(self) -> str:
        return " with ".join(f"{knob}={_either(values)}" for knob, values in self.when.items())


@dataclass(frozen=True)
class Importance:
    """Only findings with evidence are listed: the largest effect first, and the cause of most failures first."""

    effects: tuple[Effect, ...] = ()
    causes: tuple[Cause, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return {"effects": list(map(asdict, self.effects)), "causes": list(map(asdict, self.causes))}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Importance:
        return cls(tuple(Effect(**each) for each in data["effects"]), tuple(Cause(**each) for each in data["causes"]))


def _either(values: list[Value]) -> str:
    return "|".join(map(str, values if len(values) <= 5 else [*values[:2], "...", values[-1]]))
