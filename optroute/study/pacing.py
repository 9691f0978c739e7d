"""When the search must end, so that the confirmation still fits."""

from __future__ import annotations

import math
import statistics

from optroute.study import ranking
from optroute.study.state import Study

OUT_OF_TIME = "no further trial fits in its time"
_LEAST_TIMINGS = 16
"""Enough to check a finalist and the default, and to compare them in seven pairs."""
_TIMINGS_AFTER_OVERTIME = 20
WANTED_TIMINGS = 36
_AMPLE_TIMINGS = 70
"""Enough to find a gain of 5% nearly always."""
_MOST_SELECTION_TIMINGS = 40
_AMPLE_SHARE = 0.2
_TIMINGS_PER_GROUP = 10
"""Each group of knobs that the winner changes is one more arm in the comparison."""
PROCESS_SECONDS = 0.2
_MOST_OF_BUDGET = 0.35
_RECENT_TRIALS = 20
_TELLING_TRIALS = 3
_SLOWDOWN_TOGETHER = 1.5
_CHEAP_SHARE = 0.4
"""Of the default's trial, for a route that reuses its timing cache. A ResNet's took a third."""


def timing_seconds(study: Study) -> float:
    """One timing in a fresh process."""
    return study.store.state.get("timing_seconds", 0.0) + (PROCESS_SECONDS if study.builds_artifacts else 0.0)


def trial_seconds(study: Study) -> float:
    """What the next trial can be expected to take. It may find no cache, and on a GPU its neighbours slow it."""
    recent = [
        trial
        for trial in study.trials[max(1, len(study.trials) - _RECENT_TRIALS) :]
        if not trial.failure and trial.same_as is None
    ]
    cold = [trial.seconds for trial in recent if not trial.cached]
    if study.default and not study.default.failure and len(cold) < _TELLING_TRIALS:
        shares_gpu = study.devices[0].pauses_builds and study.plan.limits.jobs != 1
        guess = study.default.seconds * (_SLOWDOWN_TOGETHER if shares_gpu else 1)
        cold += [guess] * (_TELLING_TRIALS - len(cold))  # The quickest routes end first, so a few say little.
    everything = [trial.seconds for trial in recent or study.trials[-_RECENT_TRIALS:]]
    return max(statistics.median(cold or [0.0]), statistics.median(everything or [0.0]))


def _cheap_trial_seconds(study: Study) -> float:
    """What a trial can be expected to take if the default's build has made its own cheap."""
    if study.default is None or study.default.failure:
        return trial_seconds(study)
    cached = [trial.seconds for trial in study.trials[-_RECENT_TRIALS:] if trial.cached and not trial.failure]
    return min(trial_seconds(study), statistics.median(cached or [_CHEAP_SHARE * study.default.seconds]))


def reserve(study: Study) -> float:
    """The wall time to leave for the confirmation, with a second build of the winner if that fits."""
    best = ranking.best(study.trials)
    if not study.plan.confirm or best is None:
        return 0.0
    timing, most = timing_seconds(study), _MOST_OF_BUDGET * study.budget.span
    groups = ranking.groups_changed(best)
    timings = WANTED_TIMINGS + (_TIMINGS_PER_GROUP * len(groups - {""}) if len(groups) > 1 else 0)
    if study.plan.limits.trials is None:  # Otherwise the trials that were asked for come first.
        ample = _AMPLE_TIMINGS + min(len(study.trials) // 3, _MOST_SELECTION_TIMINGS)
        timings = max(timings, int(min(ample, _AMPLE_SHARE * study.budget.span / max(timing, 1e-9))))
    wanted = timings * timing + 1.1 * max(best.build_seconds, study.trials[0].build_seconds)
    return max(wanted if wanted <= most else min(most, timings * timing), min(_LEAST_TIMINGS * timing, 1.7 * most))


def search_seconds_left(study: Study) -> float:
    left = study.budget.left()
    return left if math.isinf(left) else left - reserve(study)


def overtime_left(study: Study) -> float:
    """How long trials that are under way may go on. While no route leads the default, they get most of the reserve."""
    kept = reserve(study)
    if ranking.best(study.trials) is study.default and study.plan.prior.incumbent is None:
        kept = min(kept, _TIMINGS_AFTER_OVERTIME * timing_seconds(study))
    return study.budget.left() - kept


def fits(study: Study, cheap: bool = False, pending: int = 0) -> bool:
    """Whether a trial that starts now can be expected to end before the search does."""
    queueing = pending / len(study.devices) * timing_seconds(study)  # Timings take turns.
    return (_cheap_trial_seconds if cheap else trial_seconds)(study) + queueing < search_seconds_left(study)


def reason_to_stop(study: Study, pending: int, cheap: bool) -> str | None:
    """Why no further trial may start, or None if one may. `cheap` says whether a cheap route is left to try."""
    limits = study.plan.limits
    if limits.trials is not None and len(study.trials) + pending >= limits.trials:
        return "it has all its trials"
    if not fits(study, cheap, pending):
        return OUT_OF_TIME
    if is_out_of_patience(study):
        return f"the last {limits.patience} trials brought nothing better"
    if has_reached_target(study):
        return f"it reached the target of {limits.target:g}×"
    return None


def is_out_of_patience(study: Study) -> bool:
    if (patience := study.plan.limits.patience) is None or not study.trials:
        return False
    best = ranking.best(study.trials)
    return sum(trial.number > (best.number if best else 0) for trial in study.trials) >= patience


def has_reached_target(study: Study) -> bool:
    target = study.plan.limits.target
    return target is not None and (ranking.gain(study.default, ranking.best(study.trials)) or 0) >= target
