"""The shapes that are served, and the range that must be accepted."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from optroute.errors import InputError
from optroute.workload.shapes.parse import split_weight
from optroute.workload.shapes.resolve import format_shape, keeping, label, read_shapes, true_formulas
from optroute.workload.types import Model, Shapes, TensorSpec

MOST_GIVEN_SHAPES = 256
MOST_COUNTED_SHAPES = 16

Mix = list[tuple[Shapes, float]]
"""Distinct shapes, the heaviest first, with weights that add up to 1."""
_Key = tuple[tuple[str, tuple[int, ...]], ...]


def given_mix(model: Model, texts: Sequence[str]) -> Mix:
    if len(texts) > MOST_GIVEN_SHAPES:
        raise InputError(f"{len(texts):,} shapes are over the limit of {MOST_GIVEN_SHAPES}. Give the common ones.")
    entries = [split_weight(text) for text in texts]
    if len({weight is None for _, weight in entries}) > 1:
        raise InputError("Some of the shapes have a weight and some have none. Give each one, as in 8x128@3.")
    weights: dict[_Key, float] = defaultdict(float)
    for text, weight in entries:
        shapes = read_shapes(model, text)
        require_work(shapes)
        weights[tuple(shapes.items())] += weight or 1
    return _normalised(weights)


def require_work(shapes: Shapes) -> None:
    """One input may be empty, as a decoder's cache is at first."""
    if shapes and all(0 in shape for shape in shapes.values()):
        raise InputError(f"At {label(shapes)}, every input is empty. Give sizes above zero.")


def counted_mix(seen: Sequence[Shapes]) -> Mix:
    """Each shape takes time to measure, so of too many, neighbours in size are stood for by their commonest."""
    counts = Counter(tuple(shapes.items()) for shapes in seen)
    if len(counts) <= MOST_COUNTED_SHAPES:
        return _normalised(dict(counts))
    bands: dict[int, list[_Key]] = defaultdict(list)
    below = 0
    for key in sorted(counts, key=lambda key: sum(math.prod(shape) for _, shape in key)):
        bands[(2 * below + counts[key]) * MOST_COUNTED_SHAPES // (2 * len(seen))].append(key)
        below += counts[key]
    # Among equally common shapes, the middle one stands for its band.
    return _normalised(
        {
            max((band[len(band) // 2], *band), key=counts.__getitem__): sum(counts[key] for key in band)
            for band in bands.values()
        }
    )


def labels(model: Model, mix: Mix) -> list[str]:
    """A short name for each shape, and a longer one where the short ones would be alike."""
    dynamic = [spec.name for spec in model.inputs if spec.is_dynamic]
    short = [label({name: shapes[name] for name in dynamic} or shapes) for shapes, _ in mix]
    if len(set(short)) == len(short):
        return short
    return ["+".join(format_shape(shapes[name]) for name in dynamic) for shapes, _ in mix]


@dataclass(frozen=True)
class Range:
    smallest: Shapes
    largest: Shapes

    @classmethod
    def around(cls, model: Model, seen: Sequence[Shapes], smallest: str | None, largest: str | None) -> Range:
        """The range that the user gave. What they left out just holds the shapes `seen`."""
        low, high = _bound(min, model, seen), _bound(max, model, seen)
        found = cls(read_shapes(model, smallest or "", low), read_shapes(model, largest or "", high))
        for name, least in found.smallest.items():
            most = found.largest[name]
            if smallest and largest and any(a > b for a, b in zip(least, most, strict=False)):
                raise InputError(
                    f"For input {name!r}, --min-shapes is {format_shape(least)} and --max-shapes is "
                    f"{format_shape(most)}. No size may be larger in the first than in the second."
                )
        for shapes in seen:
            found.require(shapes, "the samples or --shapes")
        return found

    def require(self, shapes: Shapes, source: str) -> None:
        for name, shape in shapes.items():
            if not self._holds(name, shape):
                low, high = self.smallest[name], self.largest[name]
                same_rank = len(low) == len(shape) == len(high)
                expected = format_shape(low) if low == high else f"{format_shape(low)} to {format_shape(high)}"
                if same_rank and any(a > b for a, b in zip(low, high, strict=True)):  # One end was not given.
                    is_over = any(size > b for size, b in zip(shape, high, strict=True))
                    expected = f"at most {format_shape(high)}" if is_over else f"at least {format_shape(low)}"
                raise InputError(
                    f"Input {name!r} is {format_shape(shape)} in {source}, where {expected} is expected. "
                    "Correct the shape, or widen the range with --min-shapes and --max-shapes."
                )

    def checkpoints(self, specs: Sequence[TensorSpec]) -> list[Shapes]:
        """Where finalists are checked: both ends, a round and an odd size between them, and a lopsided corner."""
        spans = (span for name in self.smallest for span in zip(self.smallest[name], self.largest[name], strict=True))
        first = next((span for span in spans if span[0] != span[1]), None)
        ends = [self.smallest, self.largest]
        between = [
            self._at(_round_middle),
            self._at(lambda low, high: min(high, (low + (high - low) // 3) | 1)),
            self._at(lambda low, high: low if (low, high) == first else high),
        ]
        formulas = true_formulas(specs, ends)
        between = [keeping(formulas, specs, shapes) for shapes in between]
        # A formula that subtracts can lead out of the range.
        return [*ends, *(shapes for shapes in between if all(self._holds(*each) for each in shapes.items()))]

    def _holds(self, name: str, shape: tuple[int, ...]) -> bool:
        low, high = self.smallest[name], self.largest[name]
        same_rank = len(low) == len(shape) == len(high)
        return same_rank and all(a <= size <= b for a, size, b in zip(low, shape, high, strict=True))

    def _at(self, size: Callable[[int, int], int]) -> Shapes:
        """Dimensions with equal bounds get equal sizes, so those that the model ties together stay tied."""
        return {name: tuple(map(size, low, self.largest[name])) for name, low in self.smallest.items()}


def largest_of(model: Model, served: Sequence[Shapes], largest: str | None) -> Shapes:
    """The upper end of the range, as far as it is known before any sample is read."""
    return read_shapes(model, largest or "", _bound(max, model, served)) if served else {}


def _round_middle(low: int, high: int) -> int:
    """A multiple of what both bounds are multiples of, for models that halve their input several times."""
    step = math.gcd(low, high) or 1
    return (low + high) // 2 // step * step


def _bound(pick: Callable[[Iterable[int]], int], model: Model, seen: Sequence[Shapes]) -> Shapes:
    """The longest past and the longest prompt come from different samples, and their sum from none."""
    bound = {name: tuple(map(pick, zip(*(shapes[name] for shapes in seen), strict=False))) for name in seen[0]}
    return keeping(true_formulas(model.inputs, seen), model.inputs, bound)


def _normalised(weights: dict[_Key, float]) -> Mix:
    total = sum(weights.values())
    return [(dict(key), weight / total) for key, weight in sorted(weights.items(), key=lambda item: -item[1])]
