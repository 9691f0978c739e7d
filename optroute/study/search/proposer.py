"""Which route the search tries next: those named to go first, and then the guide's and the sampler's."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from optroute.backends.guide import Guide
from optroute.samplers.base import RouteSampler
from optroute.samplers.history import History, Observation
from optroute.samplers.scalarising import scalarised
from optroute.space import Key, Route
from optroute.study.budget import Budget
from optroute.study.observations import ObservationCache
from optroute.study.storage.store import Store
from optroute.study.trial import Trial

_SAMPLERS_TURN = 4
"""The sampler gets one proposal in so many, however much a guide has to try."""
_MOST_ALTERNATIVES = 2000
"""So many further proposals are looked at, for one that is still new once the guide has amended it."""


class Proposer:
    def __init__(
        self,
        sampler: RouteSampler,
        store: Store,
        budget: Budget,
        first: Sequence[Route],
        cheap: Sequence[Route],
        prior: Sequence[Observation],
        guide: Guide | None = None,
    ) -> None:
        self._guide, self.seed = guide, sampler.seed
        self._sampler, self._store, self._budget, self._prior = sampler, store, budget, prior
        self._observed = ObservationCache()
        tried = {store.space.default_key, *(trial.key for trial in store.trials)}
        self._first = [key for key in dict.fromkeys(map(store.space.encode, (*first, *cheap))) if key not in tried]
        self.cheap = frozenset(map(store.space.encode, cheap))
        self.is_exhausted = False

    @property
    def has_cheap(self) -> bool:
        return not self.cheap.isdisjoint(self._first)

    def reason_to_stop(self, pending: int = 0) -> str | None:
        """Why no further trial may start, or None if one may."""
        exhausted = "there is no route left to try" if self.is_exhausted else None
        return next((reason for _, reason in self._budget.limits_reached(pending, self.has_cheap)), exhausted)

    def has_work(self, concurrency: int) -> bool:
        """Whether a trial may start. Only the sampler knows if a route is left, so its answer is kept to go first."""
        if not self.reason_to_stop() and self._store.trials and (key := self.ask((), concurrency)) is not None:
            self._first.insert(0, key)
        return not self.reason_to_stop()

    def ask(self, pending: Sequence[Key] = (), concurrency: int = 1) -> Key | None:
        """The next route to try. Where only a cheap route still fits in the time, the others are passed over."""
        if self.has_cheap and not self._budget.fits(pending=len(pending)):
            self._first.sort(key=lambda key: key not in self.cheap)
        if self._first:
            return self._first.pop(0)
        history = self._history(pending, self._budget.search_seconds_left() * concurrency)
        guided = self._guided(history)
        key = next(guided, None) if (len(self._store.trials) + len(pending)) % _SAMPLERS_TURN else None
        if key is None and (key := self._sampled(history)) is None:
            key = next(guided, None)
        self.is_exhausted = key is None
        return key

    def recommended(self) -> Trial | None:
        """The trial that the sampler holds to be best on the first objective."""
        history = History(self._store.space, self._observed.of(self._store.trials), prior=self._prior)
        return next((self._store.trials[position] for position in self._sampler.rank(history)), None)

    def _sampled(self, history: History) -> Key | None:
        key, space = self._sampler.propose(history), history.space
        if key is None or self._guide is None or not self._sampler.fills_space:  # A sweep's routes are fixed.
            return key
        routes = (
            self._guide.amended(space.decode(each), self._store.trials)
            for each in self._with_alternatives(key, history)
        )
        return next(filter(history.is_new, map(space.encode, routes)), key)

    def _with_alternatives(self, key: Key, history: History) -> Iterator[Key]:
        """Give a proposal and then the next best, since amending may turn it into a route that was tried.

        The alternatives take no account of the study's end, where a sampler would only undo changes of the best route.
        """
        yield key
        endless = replace(history, pending=(*history.pending, key), trials_left=None, seconds_left=None)
        yield from islice(self._sampler.proposals(endless), _MOST_ALTERNATIVES)

    def _guided(self, history: History) -> Iterator[Key]:
        routes = self._guide.further(history.space, self._store.trials) if self._guide else ()
        return filter(history.is_new, map(history.space.encode, routes))

    def _history(self, pending: Sequence[Key], seconds_left: float) -> History:
        """With several objectives, each proposal sees its own mix of them."""
        trials = self._store.trials
        observations = self._observed.of(trials)
        if len(self._store.header.objective.goals) > 1:
            costs = scalarised([trial.costs for trial in trials], self._sampler.seed, len(trials) + len(pending))
            observations = [replace(seen, cost=cost) for seen, cost in zip(observations, costs, strict=True)]
        left = self._budget.trials_left(len(pending)), None if math.isinf(seconds_left) else seconds_left
        return History(self._store.space, observations, pending, *left, self._prior, self._observed.keys)
