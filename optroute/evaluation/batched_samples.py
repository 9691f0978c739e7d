"""Checking the samples as they will be served: their rows joined into batches, on all the streams at once."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from optroute.accuracy.comparison import Sample, Tensors
from optroute.backends.model import Runner
from optroute.backends.serving import batch_of, streams_of
from optroute.evaluation.samples import SampleCheck, sample_of
from optroute.space import Route
from optroute.workload.batches import joined, split, with_rows
from optroute.workload.types import Case, Served


@dataclass(frozen=True)
class CheckUnderLoad(SampleCheck):
    """Every sample is put together again from its rows, so its rule or the score judges it as in any other study."""

    traffic: Sequence[Served] = ()

    def samples(self, runner: Runner, route: Route, cases: Sequence[Case]) -> Iterator[Sample]:
        batch, streams = batch_of(route), streams_of(route)
        for some in _in_groups(cases, batch, (batch or 1) * streams * len(self.traffic)):
            answered: dict[int, Sample] = {}
            for served in self.traffic:
                alike = {at: sample_of(dict, case) for at, case in enumerate(some) if _is_served(case, served, batch)}
                answered |= zip(alike, _answered(list(alike.values()), runner, batch, streams), strict=True)
            yield from (answered.get(at) or sample_of(runner.run, case) for at, case in enumerate(some))


def _in_groups(cases: Sequence[Case], batch: int | None, requests: int) -> Iterator[list[Case]]:
    """A score's check may end early, and a large set's outputs would not fit in memory."""
    group, held = [], 0
    for case in cases:
        group.append(case)
        if (held := held + (case.rows if batch else 1)) >= requests:
            yield group
            group, held = [], 0
    yield group


def _is_served(case: Case, served: Served, batch: int | None) -> bool:
    """The other samples run alone. Those that were made for the range check the batches that are not full."""
    has_its_shape = with_rows(case.shapes, batch and 1) == served.shapes
    return has_its_shape and (case.role != "range" or case.inputs == served.inputs)


def _answered(samples: list[Sample], runner: Runner, batch: int | None, streams: int) -> Iterator[Sample]:
    """Requests are repeated to fill every stream, and the worst of a request's answers counts."""
    requests = partial(split, size=batch and 1)
    inputs, size = [request for sample in samples for request in requests(sample.inputs)], (batch or 1) * streams
    # The order is random so that no two streams run the same batch, which would hide a buffer that they share.
    places = np.random.default_rng(0).permutation(math.ceil(len(inputs) / size) * size) % (len(inputs) or 1)
    answers: list[list[Tensors]] = [[] for _ in inputs]
    for at_once in places.reshape(-1, streams, batch or 1):
        burst = runner.side_by_side([joined([inputs[at] for at in own]) for own in at_once])(1)
        for own, outputs in zip(at_once, burst.outputs, strict=True):
            for at, answer in zip(own, requests(outputs), strict=True):
                answers[at].append(answer)
    in_order = iter(answers)
    for sample in samples:
        yield sample._replace(outputs=joined([_furthest(next(in_order), each) for each in requests(sample.reference)]))


def _furthest(answers: list[Tensors], reference: Tensors) -> Tensors:
    def distance(answer: Tensors) -> float:
        return sum(_distance(answer[name], reference[name]) for name in answer.keys() & reference.keys())

    return max(answers, key=distance) if answers[1:] else answers[0]


def _distance(actual: np.ndarray, expected: np.ndarray) -> float:
    if actual.shape != expected.shape:
        return math.inf
    differs = actual != expected
    gaps = actual[differs].astype(np.float64) - expected[differs].astype(np.float64)
    return float(np.square(gaps).sum()) if np.isfinite(gaps).all() else math.inf
