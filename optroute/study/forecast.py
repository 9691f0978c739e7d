"""How long a study's next steps should take, judged from its trials."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import islice
from statistics import median

from optroute.study import ranking
from optroute.study.storage.store import Store
from optroute.study.trial import Trial

PROCESS_SECONDS = 0.2
"""The time to hand a job to a waiting worker and get its answer, which the worker does not count."""
_FEWEST_SAMPLES, _MOST_SAMPLES = 3, 20
"""A median needs this many trials, and takes only the latest, since routes change as the search goes on."""
_CROWDED = 1.5
"""A first build on a GPU takes this much longer among others: 70 to 90 s for a transformer that takes 58 s alone."""
_HEAD_START = 0.5
"""A used builder or a timing cache leaves this share of a build: 25 to 40 s for that transformer."""


@dataclass
class Forecast:
    store: Store
    in_workers: bool = True
    builds_use_gpu: bool = False
    jobs: int | None = None
    final_check_factor: float = 1.0
    idle_builders: int = 0
    """The number of kept builders that wait for their next route. The scheduler counts them."""
    measured_check: float | None = None
    measured_timing: float | None = None
    """These two replace the estimates from the search, once a confirmation of this run has measured them."""

    def timing(self, in_search: bool = False) -> float:
        """The seconds of one timing in a fresh process."""
        rough: float = self.store.state.get("timing_seconds", 0.0) + PROCESS_SECONDS * self.in_workers
        return rough if in_search else self.measured_timing or rough + self.store.state.get("finalist_extra_seconds", 0)

    def check(self) -> float:
        """The seconds to check a finalist on every sample."""
        return self.measured_check or self.for_the_lead(self.default_check())

    def default_check(self) -> float:
        return self.final_check_factor * self.store.state.get("check_seconds", 0.0)

    def for_the_lead(self, default_check: float) -> float:
        """A large set's check is mostly the model's own time, so a faster route is checked sooner."""
        return default_check * self.store.state.get("lead_check_share", 1.0)

    def trial(self, cheap: bool = False) -> float:
        """The seconds of the next trial. It is expected to find no timing cache, unless its route is `cheap`."""
        default, is_used = self.store.default, self.idle_builders > 0
        alike = (trial for trial in self.store.trials[:0:-1] if trial.in_used_worker == is_used)
        recent = [trial for trial in islice(alike, _MOST_SAMPLES) if not trial.failure and trial.same_as is None]
        if default is None or default.failure:
            return median([trial.seconds for trial in recent or self.store.trials[-_MOST_SAMPLES:]] or [0.0])
        guess = default.seconds * (_CROWDED if self.builds_use_gpu and self.jobs != 1 else 1)
        if is_used or cheap:
            guess = _HEAD_START * default.build_seconds + default.measure_seconds
        seen = [trial.seconds for trial in recent if trial.cached == cheap]
        # The quickest routes end first, so the guess stands in until enough have ended.
        expected = median(seen + [guess] * (_FEWEST_SAMPLES - len(seen)))
        return min(expected, self.trial()) if cheap else expected

    def rebuild(self, trial: Trial) -> float:
        """The seconds to build a trial's route as the default was built: alone, with no cache, in a fresh process."""
        default, *others = self.store.trials
        # Neighbours slow a build and a used builder hastens it, so only builds of one kind compare.
        kind = trial.cached, trial.in_used_worker
        peers = [peer.build_seconds for peer in ranking.eligible(others) if (peer.cached, peer.in_used_worker) == kind]
        if trial is default or not self.builds_use_gpu or len(peers) < _FEWEST_SAMPLES:
            return max(trial.build_seconds, default.build_seconds)
        return default.build_seconds * max(1.0, trial.build_seconds / max(median(peers), 1e-9))
