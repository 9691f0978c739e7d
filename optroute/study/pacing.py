"""When the search must end, so that the confirmation still fits."""

from __future__ import annotations

import math
import statistics
from datetime import datetime, timedelta

from optroute.study import ranking
from optroute.study.state import Study
from optroute.units import format_duration

LEAST_TIMINGS = 16
"""Enough to check a finalist and the default, and to compare them in seven pairs."""
_WANTED_TIMINGS = 36
_AMPLE_TIMINGS = 70
"""Enough to find a gain of 5% nearly always."""
_MOST_SELECTION_TIMINGS = 40
_AMPLE_SHARE = 0.2
_TIMINGS_PER_GROUP = 10
"""Each group of knobs that the winner changes is one more arm in the comparison."""
_PROCESS_SECONDS = 0.2
_MOST_OF_BUDGET = 0.35
_USEFUL_TRIALS = 10
_RECENT_TRIALS = 20
_TELLING_TRIALS = 3
_SLOWDOWN_TOGETHER = 1.5


def timing_seconds(study: Study) -> float:
    """One timing in a fresh process."""
    return study.store.state.get("timing_seconds", 0.0) + (_PROCESS_SECONDS if study.builds_artifacts else 0.0)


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


def reserve(study: Study) -> float:
    """The wall time to leave for the confirmation, with a second build of the winner if that fits."""
    best = ranking.best(study.trials)
    if not study.plan.confirm or best is None:
        return 0.0
    timing, most = timing_seconds(study), _MOST_OF_BUDGET * study.budget.span
    groups = ranking.groups_changed(best)
    timings = _WANTED_TIMINGS + (_TIMINGS_PER_GROUP * len(groups - {""}) if len(groups) > 1 else 0)
    if study.plan.limits.trials is None:  # Otherwise the trials that were asked for come first.
        ample = _AMPLE_TIMINGS + min(len(study.trials) // 3, _MOST_SELECTION_TIMINGS)
        timings = max(timings, int(min(ample, _AMPLE_SHARE * study.budget.span / max(timing, 1e-9))))
    wanted = timings * timing + 1.1 * max(best.build_seconds, study.trials[0].build_seconds)
    return max(wanted if wanted <= most else min(most, timings * timing), min(LEAST_TIMINGS * timing, 1.7 * most))


def search_seconds_left(study: Study) -> float:
    left = study.budget.left()
    return left if math.isinf(left) else left - reserve(study)


def reason_to_stop(study: Study, pending: int) -> str | None:
    """Why no further trial may start, or None if one may."""
    limits = study.plan.limits
    if limits.trials is not None and len(study.trials) + pending >= limits.trials:
        return "it has all its trials"
    queueing = pending / len(study.devices) * timing_seconds(study)  # Timings take turns.
    if search_seconds_left(study) <= trial_seconds(study) + queueing:
        return "no further trial fits in its time"
    if _is_out_of_patience(study):
        return f"the last {limits.patience} trials brought nothing better"
    if limits.target is not None and _has_reached(study, limits.target):
        return f"it reached the target of {limits.target:g}×"
    return None


def _is_out_of_patience(study: Study) -> bool:
    if (patience := study.plan.limits.patience) is None or not study.trials:
        return False
    best = ranking.best(study.trials)
    return study.trials[-1].number - (best.number if best else 0) >= patience


def _has_reached(study: Study, target: float) -> bool:
    return (ranking.gain(study.default, ranking.best(study.trials)) or 0) >= target


def way_to_go_on(study: Study) -> str:
    """A sentence on each limit that holds the search back."""
    limits = study.plan.limits
    cures = {
        "a larger --trials": limits.trials is not None and len(study.trials) >= limits.trials,
        flags_for_time(study, _useful_seconds(study, 1)): search_seconds_left(study) <= trial_seconds(study),
        "a larger --patience": _is_out_of_patience(study),
        "a larger --target": limits.target is not None and _has_reached(study, limits.target),
    }
    wanted = [cure for cure, applies in cures.items() if applies]
    return f" To search on, give {' and '.join(wanted)}." if wanted else ""


def flags_for_time(study: Study, seconds: float) -> str:
    """The limits that would leave a resumed study so much wall time, rounded up to minutes."""
    limits, budget = study.plan.limits, study.budget
    needed = {
        "--budget": (limits.budget, budget.spent() + seconds * budget.devices),
        "--deadline": (limits.deadline, seconds),
    }
    flags = [
        f"{flag} {math.ceil(need / 60)}m" for flag, (has, need) in needed.items() if has is not None and has < need
    ]
    return " and ".join(flags) or "more time"


def _search_seconds(study: Study, trials: int, width: int) -> float:
    """Builds overlap, and timings take turns."""
    build = statistics.median(trial.build_seconds for trial in study.trials) if study.trials else 0.0
    return math.ceil(trials / width) * (build + _PROCESS_SECONDS) + trials * timing_seconds(study) / len(study.devices)


def _useful_seconds(study: Study, width: int) -> float:
    """For a short search, a second build of the default and of the winner, and the confirmation."""
    rest = 2 * trial_seconds(study) + _WANTED_TIMINGS * timing_seconds(study)
    return 1.5 * (_search_seconds(study, _USEFUL_TRIALS, width) + rest)


def announce_outlook(study: Study, width: int) -> None:
    """Say when the study will end, and whether its time is too short to learn anything."""
    if not study.builds_artifacts:
        return
    seconds = study.budget.left()
    if (trials := study.plan.limits.trials) is not None:
        confirming = reserve(study) if trials > 1 else timing_seconds(study)
        seconds = min(seconds, _search_seconds(study, max(0, trials - len(study.trials)), width) + confirming)
    end = datetime.now() + timedelta(seconds=max(0.0, seconds))
    study.listener.note(f"Expected to finish at {end:%Y-%m-%d %H:%M:%S}, in {format_duration(max(0.0, seconds))}.")
    if len(study.trials) == 1 and trials != 1 and search_seconds_left(study) <= 1.5 * trial_seconds(study):
        study.warn(
            f"The time given is too small for a search and its confirmation. About {_USEFUL_TRIALS} trials need "
            f"{flags_for_time(study, _useful_seconds(study, width))}."
        )
