"""How many rows are joined into a batch, and how many batches run side by side."""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from itertools import product
from typing import Any, ClassVar

from optroute.backends.family import Declaration, KnobFamily
from optroute.backends.guide import Tried, best_under, knobs_under, ranked
from optroute.backends.selection import Selection
from optroute.backends.serving import BATCH, PREFIX, STREAMS
from optroute.space import Knob, Route, Space
from optroute.workload.types import Workload

_HELP = {BATCH: "The rows that are joined into one run", STREAMS: "The runs that go on side by side"}
_SMALL_GRID = 24
_LEADERS = 3


@dataclass(frozen=True)
class Serving(KnobFamily):
    knobs: tuple[Knob, ...] = ()
    run_time_knobs: Set[str] = frozenset()

    built_for: ClassVar[Set[str]] = frozenset()
    """The knobs that the backend builds for."""

    @classmethod
    def create(cls, workload: Workload | None, batches: Sequence[int], streams: Sequence[int]) -> Serving:
        given = {name: values for name, values in ((BATCH, batches), (STREAMS, streams)) if values}
        knobs = (
            Knob(name, sorted(values), values[0], help=_HELP[name], prior=4, group="serving")
            for name, values in given.items()
        )
        return cls(tuple(knobs), frozenset(given.keys() - cls.built_for))

    def identity(self) -> dict[str, str]:
        return {f"values of {knob.name}": f"{list(knob.values)} from {knob.default}" for knob in self.knobs}

    def declare(self, config: Any, selection: Selection) -> Declaration:
        return Declaration(self.knobs)

    def cache_key(self, route: Route, shared: bool) -> Route:
        """A cache's entries carry their shapes."""
        return {name: value for name, value in route.items() if not name.startswith(PREFIX)}

    def guide(self) -> ServingGuide | None:
        return ServingGuide() if self.knobs else None


class ServingOnOnnxRuntime(Serving):
    backends = ("onnxruntime",)


class ServingOnTensorRT(Serving):
    """`Profiles` optimises the engine for the batch."""

    backends = ("tensorrt",)
    built_for = frozenset({BATCH})


class ServingGuide:
    """Finds the best pair of batch and streams first, and then keeps the search there."""

    def first(self, space: Space) -> Iterator[Route]:
        """The streams of one batch follow each other, so that they find its build."""
        grid = _grid({knob.name: knob.values for knob in space if knob.name.startswith(PREFIX)})
        is_small, default = len(grid) <= _SMALL_GRID, space.default
        return (at for at in grid if is_small or any(default[name] == value for name, value in at.items()))

    def further(self, space: Space, trials: Sequence[Tried]) -> Iterator[Route]:
        """What led at the default's pair goes to the best pair, and the best route goes to the pairs around its own."""
        if not (passed := ranked(trials)):
            return
        best, at_default = passed[0].route, [each for each in passed if _pair(each.route) == _pair(space.default)]
        for trial in at_default[:_LEADERS]:
            if trial.route == space.default:
                break
            yield {**trial.route, **_pair(best)}
        places = {name: space[name].find(value) for name, value in _pair(best).items()}
        around = _grid({name: space[name].values[max(0, at - 1) : at + 2] for name, at in places.items()})
        yield from ({**best, **pair} for pair in around)

    def amended(self, route: Route, trials: Sequence[Tried]) -> Route:
        return {**route, **best_under(PREFIX, trials)}


def _grid(values: dict[str, Sequence[Any]]) -> list[Route]:
    return [dict(zip(values, pair, strict=True)) for pair in product(*values.values())]


def _pair(route: Route) -> Route:
    return knobs_under(PREFIX, route)
