"""What a study tells the user of its time: when it will end, and which limits to raise."""

from __future__ import annotations

import math
import statistics
from datetime import datetime, timedelta

from optroute.study import pacing
from optroute.study.state import Study
from optroute.units import format_duration

_USEFUL_TRIALS = 10
_TOO_SMALL = "The time given is too small for a search and its confirmation."


def way_to_go_on(study: Study) -> str:
    """A sentence on each limit that holds the search back."""
    limits = study.plan.limits
    cures = {
        "a larger --trials": limits.trials is not None and len(study.trials) >= limits.trials,
        flags_for_time(study, _useful_seconds(study, 1)): not pacing.fits(study),
        "a larger --patience": pacing.is_out_of_patience(study),
        "a larger --target": pacing.has_reached_target(study),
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


def _search_seconds(study: Study, trials: int, concurrency: int) -> float:
    """Builds overlap, and timings take turns."""
    build = statistics.median(trial.build_seconds for trial in study.trials) if study.trials else 0.0
    building = math.ceil(trials / concurrency) * (build + pacing.PROCESS_SECONDS)
    return building + trials * pacing.timing_seconds(study) / len(study.devices)


def _useful_seconds(study: Study, concurrency: int) -> float:
    """For a short search, a second build of the default and of the winner, and the confirmation."""
    rest = 2 * pacing.trial_seconds(study) + pacing.WANTED_TIMINGS * pacing.timing_seconds(study)
    return 1.5 * (_search_seconds(study, _USEFUL_TRIALS, concurrency) + rest)


def announce(study: Study, concurrency: int) -> None:
    """Say when the study will end, and whether its time is too short to learn anything."""
    if not study.builds_artifacts:
        return
    seconds = study.budget.left()
    if (trials := study.plan.limits.trials) is not None:
        confirming = pacing.reserve(study) if trials > 1 else pacing.timing_seconds(study)
        seconds = min(seconds, _search_seconds(study, max(0, trials - len(study.trials)), concurrency) + confirming)
    end = datetime.now() + timedelta(seconds=max(0.0, seconds))
    study.listener.note(f"Expected to finish at {end:%Y-%m-%d %H:%M:%S}, in {format_duration(max(0.0, seconds))}.")
    is_tight = pacing.search_seconds_left(study) <= 1.5 * pacing.trial_seconds(study)
    if is_tight and len(study.trials) == 1 and trials != 1:
        warn_of_too_little_time(study, concurrency)


def warn_of_too_little_time(study: Study, concurrency: int) -> None:
    if not any(warning.startswith(_TOO_SMALL) for warning in study.warnings):
        flags = flags_for_time(study, max(_useful_seconds(study, concurrency), 1.5 * study.budget.span))
        study.warn(f"{_TOO_SMALL} About {_USEFUL_TRIALS} trials need {flags}.")
