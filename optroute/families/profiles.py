"""TensorRT's profile plan: one general profile that serves the whole range, and exact ones for common shapes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

from optroute.backends.family import BuildContext, Declaration, KnobFamily
from optroute.backends.selection import Selection
from optroute.backends.serving import batch_of
from optroute.backends.tensorrt.profile import Profile, profile_for
from optroute.errors import InputError
from optroute.space import Knob, Route
from optroute.workload.batches import with_rows
from optroute.workload.shapes.resolve import read_shapes
from optroute.workload.shapes.traffic import Range
from optroute.workload.types import Shapes, Workload

_PREFIX = "profile:"
_EXACT = f"{_PREFIX}exact:"
_TUNED_FOR = f"{_PREFIX}tuned_for"
_MOST_EXACT_CANDIDATES = 8
_ONE_SHAPE = (
    "--profiles has no effect, since an engine for one shape has no profile plan to search. "
    "Give a range of shapes with --min-shapes and --max-shapes."
)


@dataclass(frozen=True)
class Profiles(KnobFamily):
    general: Profile | None = None
    served: dict[str, Shapes] = field(default_factory=dict)
    """The served shapes by their labels, the heaviest first."""
    most: int | None = None
    """The most profiles in one engine, where the plan is searched."""
    opt_shapes: str = ""
    joins_rows: bool = False
    """Whether the route's batch size takes the place of each shape's first axis."""

    backends = ("tensorrt",)

    @classmethod
    def create(
        cls, workload: Workload | None, opt_shapes: str | None, profiles: int | None, batches: Sequence[int]
    ) -> Profiles:
        if workload is None:
            return cls()
        favoured = workload.traffic[0].shapes
        if opt_shapes is not None:
            if profiles:
                raise InputError(
                    "--opt-shapes fixes the shape that the engine is optimised for, and --profiles searches for "
                    "that shape. Give only one of the two."
                )
            favoured = read_shapes(workload.model, opt_shapes, favoured)
            Range(workload.smallest, workload.largest).require(favoured, "--opt-shapes")
        served = {each.label: each.shapes for each in workload.traffic}
        general = Profile(workload.smallest, favoured, workload.largest)
        return cls(general, served, profiles, opt_shapes or "", bool(batches))

    def identity(self) -> dict[str, str]:
        return {"profiles": str(self.most or ""), "favoured shapes": self.opt_shapes}

    def declare(self, config: Any, selection: Selection) -> Declaration:
        if self.most is None or self.general is None:
            return Declaration()
        if self.general.smallest == self.general.largest:
            return Declaration(warnings=[_ONE_SHAPE])
        candidates = self._opt_candidates(self.general)
        tuned_for = Knob(_TUNED_FOR, candidates, help="The opt shape of the profile for all shapes", group="profiles")
        names = [_EXACT + label for label in self.served][: _MOST_EXACT_CANDIDATES if self.most > 1 else 0]
        exact = [
            Knob(name, [False, True], help="A profile for this shape alone", prior=4, group="profiles")
            for name in names
        ]
        return Declaration(
            [tuned_for, *exact],
            # The general profile takes one of the places.
            forbid=[dict.fromkeys(too_many, True) for too_many in combinations(names, self.most)],
            first=[dict.fromkeys(names[: self.most - 1], True)] if names else [],
        )

    def configure(self, build: BuildContext, route: Route) -> dict[str, Any]:
        general, batch = self.general, batch_of(route)
        assert general
        favoured = with_rows(self._opt_candidates(general).get(str(route.get(_TUNED_FOR)), general.tuned_for), batch)
        served = {label: with_rows(shapes, batch) for label, shapes in self.served.items()}
        exact = [shapes for label, shapes in served.items() if route.get(_EXACT + label)]
        if favoured in exact:  # Triton picks the profile whose opt shape is nearest, and the first on a tie.
            favoured = next((near for near in _neighbours(favoured, general) if near not in exact), favoured)
        profiles = [Profile(general.smallest, favoured, general.largest), *(Profile(s, s, s) for s in exact)]
        build.network.add_profiles(build.config, profiles, build.workload)
        return {
            "profiles": [profile.to_json() for profile in profiles],
            "profile_of_shape": {label: profile_for(profiles, shapes) for label, shapes in served.items()},
        }

    def cache_key(self, route: Route, shared: bool) -> Route:
        """A cache's entries carry their shapes."""
        return {name: value for name, value in route.items() if not name.startswith(_PREFIX)}

    def _opt_candidates(self, general: Profile) -> dict[str, Shapes]:
        """The shapes that the general profile can favour."""
        candidates = dict(list(self.served.items())[:_MOST_EXACT_CANDIDATES])
        largest = with_rows(general.largest, 1) if self.joins_rows else general.largest
        return candidates if largest in candidates.values() else {**candidates, "largest": largest}


def _neighbours(shapes: Shapes, general: Profile) -> Iterator[Shapes]:
    """The shapes of the range with a batch that is one larger or smaller. Other axes may need special sizes."""
    batched = [name for name in shapes if general.smallest[name][:1] != general.largest[name][:1]]
    for step in (1, -1):
        near = {**shapes, **{name: (shapes[name][0] + step, *shapes[name][1:]) for name in batched}}
        if general.accepts(near):
            yield near
