"""What a study tells the user of its time: when it will end, and which limits to raise."""

from __future__ import annotations

import math
import statistics
from datetime import datetime, timedelta

from optroute.errors import InputError
from optroute.study.budget import OUT_OF_TIME, Budget
from optroute.study.events import Reporter
from optroute.study.forecast import PROCESS_SECONDS
from optroute.units import format_duration

_USEFUL_TRIALS, _USEFUL_TIMINGS = 10, 16
_TOO_SMALL = "The time given is too small for a search."


def way_to_go_on(budget: Budget) -> str:
    """A sentence on each limit that holds the search back."""
    time = flags_for_time(budget, _useful_seconds(budget, 1))
    wanted = [time if reason == OUT_OF_TIME else f"a larger {flag}" for flag, reason in budget.limits_reached()]
    return f" To search further, run it again with {' and '.join(wanted)}." if wanted else ""


def flags_for_time(budget: Budget, seconds: float) -> str:
    """The limits that would leave a resumed study so much wall time, rounded up to minutes."""
    limits, meter = budget.limits, budget.meter
    needed = {
        "--budget": (limits.budget, meter.spent() + seconds * meter.devices),
        "--deadline": (limits.deadline, seconds),
    }
    flags = [
        f"{flag} {math.ceil(need / 60)}m" for flag, (has, need) in needed.items() if has is not None and has < need
    ]
    return " and ".join(flags) or "more time"


def nothing_measured(budget: Budget, has_searched: bool) -> InputError:
    """The error for a run that ends with no trial at all."""
    if not has_searched:
        return InputError(
            "The study has no trial yet, so there is nothing to deliver. Run `optroute resume DIR` first."
        )
    spent = budget.meter.spent()
    flags = flags_for_time(budget, max(120.0, 10 * spent / budget.meter.devices))
    return InputError(
        f"The time given is too small: after {format_duration(spent)} the default route had not been built and "
        f"timed. Resume with at least {flags}. If a build should not take that long, the compiler may hang on this "
        "model: try to build it without optroute."
    )


def announce_start(budget: Budget, concurrency: int, reporter: Reporter) -> None:
    """Say when the study will end, and whether its time is too short to learn anything."""
    seconds, is_single_build = budget.meter.left(), budget.limits.trials == 1
    if (left := budget.trials_left()) is not None:
        timing = budget.forecast.timing()
        confirming = timing if is_single_build else max(budget.kept_back(), _USEFUL_TIMINGS * timing)
        seconds = min(seconds, _search_seconds(budget, max(0, left), concurrency) + confirming)
    end = datetime.now() + timedelta(seconds=max(0.0, seconds))
    reporter.listener.note(f"Expected to finish at {end:%Y-%m-%d %H:%M:%S}, in {format_duration(max(0.0, seconds))}.")
    if budget.search_seconds_left() <= 1.5 * budget.forecast.trial() and not is_single_build:
        _warn_if_nothing_is_searched(budget, concurrency, reporter)
    elif budget.leads and not is_single_build and (needed := budget.seconds_for_a_verdict()) > budget.meter.left():
        reporter.warn(
            "The time left may be too short to confirm a gain. If so, run `optroute finish DIR` afterwards, or start "
            f"with {flags_for_time(budget, needed)}."
        )


def announce_end(budget: Budget, concurrency: int, reporter: Reporter, reason: str | None) -> None:
    if reason == OUT_OF_TIME:
        _warn_if_nothing_is_searched(budget, concurrency, reporter)
    reporter.listener.note(f"The search ended, because {reason or 'its time is up'}.")


def _warn_if_nothing_is_searched(budget: Budget, concurrency: int, reporter: Reporter) -> None:
    if len(budget.store.trials) == 1 and not any(warning.startswith(_TOO_SMALL) for warning in reporter.warnings):
        flags = flags_for_time(budget, max(_useful_seconds(budget, concurrency), 1.5 * budget.meter.span))
        reporter.warn(f"{_TOO_SMALL} For about {_USEFUL_TRIALS} trials and a confirmation, resume with {flags}.")


def _search_seconds(budget: Budget, trials: int, concurrency: int) -> float:
    """The time for so many trials, whose builds overlap and whose timings take turns."""
    build = statistics.median([trial.build_seconds for trial in budget.store.trials] or [0.0])
    building = math.ceil(trials / concurrency) * (build + PROCESS_SECONDS)
    return building + trials * budget.forecast.timing(in_search=True) / budget.meter.devices


def _useful_seconds(budget: Budget, concurrency: int) -> float:
    """The time for a short search, a second build of the default and of the winner, and the confirmation."""
    rest = 2 * budget.forecast.trial() + _USEFUL_TIMINGS * budget.forecast.timing()
    return 1.25 * _search_seconds(budget, _USEFUL_TRIALS, concurrency) + rest
