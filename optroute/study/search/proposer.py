"""Which route the search tries next: those named to go first, and then the sampler's."""

from __future__ import annotations

from collections.abc import Sequence

from optroute.space import Key
from optroute.study import pacing
from optroute.study.state import Study


class Proposer:
    def __init__(self, study: Study) -> None:
        self._study = study
        space, plan = study.space, study.plan
        tried = {space.default_key, *(trial.key for trial in study.trials)}
        self._first = [key for key in dict.fromkeys(map(space.encode, (*plan.first, *plan.cheap))) if key not in tried]
        self.cheap = frozenset(map(space.encode, plan.cheap))
        self.is_exhausted = False

    @property
    def has_cheap(self) -> bool:
        return not self.cheap.isdisjoint(self._first)

    def take(self, pending: Sequence[Key], concurrency: int) -> Key | None:
        """Where only a cheap route still fits in the time, the others are passed over."""
        study = self._study
        if self.has_cheap and not pacing.fits(study, pending=len(pending)):
            self._first.sort(key=lambda key: key not in self.cheap)
        if self._first:
            return self._first.pop(0)
        limit = study.plan.limits.trials
        trials_left = None if limit is None else limit - len(study.trials) - len(pending)
        key = study.sampler.propose(
            study.history(pending, trials_left, pacing.search_seconds_left(study) * concurrency)
        )
        self.is_exhausted = key is None
        return key

    def put_back(self, key: Key) -> None:
        self._first.insert(0, key)
