"""What a study tells the user of its time: when it will end, and which limits to raise."""

from __future__ import annotations

import math
import statistics
from datetime import datetime, timedelta

from optroute.study.events import Reporter
from optroute.study.pacing import OUT_OF_TIME, PROCESS_SECONDS, Pacing
from optroute.study.reserve import LEAST_TIMINGS, TIMINGS_TO_CREDIT
from optroute.units import format_duration

_USEFUL_TRIALS = 10
_TOO_SMALL = "The time given is too small for a search."


def way_to_go_on(pacing: Pacing) -> str:
    """A sentence on each limit that holds the search back."""
    cures = {
        "a larger --trials": pacing.has_all_trials(),
        flags_for_time(pacing, _useful_seconds(pacing, 1)): not pacing.fits(),
        "a larger --patience": pacing.is_out_of_patience(),
        "a larger --target": pacing.has_reached_target(),
    }
    wanted = [cure for cure, applies in cures.items() if applies]
    return f" To search further, run it again with {' and '.join(wanted)}." if wanted else ""


def flags_for_time(pacing: Pacing, seconds: float) -> str:
    """The limits that would leave a resumed study so much wall time, rounded up to minutes."""
    limits, meter = pacing.limits, pacing.meter
    needed = {
        "--budget": (limits.budget, meter.spent() + seconds * meter.devices),
        "--deadline": (limits.deadline, seconds),
    }
    flags = [
        f"{flag} {math.ceil(need / 60)}m" for flag, (has, need) in needed.items() if has is not None and has < need
    ]
    return " and ".join(flags) or "more time"


def announce_start(pacing: Pacing, concurrency: int, reporter: Reporter) -> None:
    """Say when the study will end, and whether its time is too short to learn anything."""
    seconds, is_single_build = pacing.meter.left(), pacing.limits.trials == 1
    if (left := pacing.trials_left()) is not None:
        confirming = (
            pacing.timing_seconds()
            if is_single_build
            else max(pacing.reserve(), LEAST_TIMINGS * pacing.timing_seconds())
        )
        seconds = min(seconds, _search_seconds(pacing, max(0, left), concurrency) + confirming)
    end = datetime.now() + timedelta(seconds=max(0.0, seconds))
    reporter.listener.note(f"Expected to finish at {end:%Y-%m-%d %H:%M:%S}, in {format_duration(max(0.0, seconds))}.")
    if pacing.search_seconds_left() <= 1.5 * pacing.trial_seconds() and not is_single_build:
        _warn_if_nothing_is_searched(pacing, concurrency, reporter)


def announce_end(pacing: Pacing, concurrency: int, reporter: Reporter, reason: str | None) -> None:
    if reason == OUT_OF_TIME:
        _warn_if_nothing_is_searched(pacing, concurrency, reporter)
    reporter.listener.note(f"The search ended, because {reason or 'its time is up'}.")


def _warn_if_nothing_is_searched(pacing: Pacing, concurrency: int, reporter: Reporter) -> None:
    if len(pacing.store.trials) == 1 and not any(warning.startswith(_TOO_SMALL) for warning in reporter.warnings):
        flags = flags_for_time(pacing, max(_useful_seconds(pacing, concurrency), 1.5 * pacing.meter.span))
        reporter.warn(f"{_TOO_SMALL} For about {_USEFUL_TRIALS} trials and a confirmation, resume with {flags}.")


def _search_seconds(pacing: Pacing, trials: int, concurrency: int) -> float:
    """Builds overlap, and timings take turns."""
    build = statistics.median([trial.build_seconds for trial in pacing.store.trials] or [0.0])
    building = math.ceil(trials / concurrency) * (build + PROCESS_SECONDS)
    return building + trials * pacing.timing_seconds(in_search=True) / pacing.meter.devices


def _useful_seconds(pacing: Pacing, concurrency: int) -> float:
    """For a short search, a second build of the default and of the winner, and the confirmation."""
    rest = 2 * pacing.trial_seconds() + TIMINGS_TO_CREDIT * pacing.timing_seconds()
    return 1.25 * _search_seconds(pacing, _USEFUL_TRIALS, concurrency) + rest
