"""A verdict in words: what it means, what it has ruled out, and what to do next."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from optroute.record import Coverage, Record
from optroute.samplers.importance import Importance
from optroute.space import Route
from optroute.study.next_step import next_step
from optroute.text import change_words, counted

_MOST_NAMED = 5
_NOISY = 1.1
"""Where a finalist's interval is this wide, a single timing near the default's rules nothing out."""
_MEANINGS = {
    "default-failed": "The default route failed, so the best route that passed is delivered, with no speed-up claimed.",
    "nothing-eligible": "No route passed, so nothing is delivered. Run `optroute show` on the study to see the causes.",
}


def explain(record: Record) -> list[str]:
    """The first sentence says what the verdict means."""
    lines = [_meaning(record)]
    if record.verdict == "faster":
        lines += _about_the_second_build(record)
    if record.verdict == "no-gain":
        lines += _ruled_out(record)
    if record.coverage and (record.verdict == "no-gain" or not record.coverage.searched):
        lines += _untried(record.coverage)
    return lines


def explain_with_next_step(record: Record) -> list[str]:
    """With DIR and MODEL for the paths, since the record and the report may travel."""
    step = next_step(record)
    return explain(record) + ([f"Next: {step.reason} Run `{step.command}`."] if step else [])


def _meaning(record: Record) -> str:
    if record.verdict == "faster":
        return f"{record.speedup} against the default."
    if record.verdict == "default-failed" and record.confirmation.kept_older_result:
        return "The new build of the default route failed. The file from the --from study passed, and is kept."
    if record.verdict != "no-gain":
        return _MEANINGS[record.verdict]
    if record.study.trials == 1:
        return "Nothing was searched: the default is the only route that was measured, so it is delivered."
    if not record.confirmation.complete:
        return "The time ran out before any gain could be confirmed, so the default is delivered."
    if _is_too_small(record):
        least = f"{100 * (record.confirmation.min_gain or 0):g}%"
        return f"The best gain is below the {least} that --min-gain asks for, so the default is delivered."
    return "No route beat the default beyond noise, so the default is delivered."


def _about_the_second_build(record: Record) -> Iterator[str]:
    second = record.confirmation.second_build
    if record.artifact is None:
        return
    if record.route_credited and second == record.speedup:
        yield "A second build of the route gave the very file that was timed, so you can expect a gain from a rebuild."
    elif record.route_credited:
        yield f"A second build of the route measured {second}, so you can expect a gain if you rebuild it."
    elif second is None:
        yield (
            "The route was not built and timed a second time, and two builds can differ in speed. "
            "Ship the delivered file, or run `optroute finish DIR` to test a second build."
        )
    else:
        yield (
            f"A second build of the route measured {second}, which proves no gain. "
            "Ship the delivered file: a rebuild may be slower."
        )


def _ruled_out(record: Record) -> Iterator[str]:
    if finalist := record.confirmation.challenger:
        yield f"The best finalist measured {finalist.speedup}, with {_route(finalist.changes)}."
    importance = Importance.from_json(record.importance) if record.importance else Importance()
    losses = [effect for effect in importance.effects if effect.high < 1]
    if losses:
        worse = [f"{effect.knob}={effect.value} ({effect.gain:.2f}×)" for effect in losses]
        yield f"Worse than the default in the search: {_some(worse)}."
    is_noisy = finalist is not None and finalist.speedup.high > _NOISY * finalist.speedup.low
    if record.coverage and not is_noisy and (level := record.coverage.knobs_without_effect):
        yield f"Within {100 * record.coverage.margin:g}% of the default at each value that was tried: {_some(level)}."
    if failures := record.study.failures:
        kinds = ", ".join(f"{count} {kind}" for kind, count in failures.items())
        blamed = f" Likely to blame: {_some([cause.text for cause in importance.causes])}." if importance.causes else ""
        yield f"{counted(sum(failures.values()), 'route')} failed ({kinds}).{blamed}"


def _untried(coverage: Coverage) -> Iterator[str]:
    if coverage.untried_routes:
        routes = _some(list(map(_route, coverage.untried_routes)), "; ")
        yield f"Likely routes that were not tried: {routes}."
    if knobs := coverage.untried_knobs:
        yield f"Never tried: {counted(len(knobs), 'knob')} ({_some(knobs)})."


def _is_too_small(record: Record) -> bool:
    finalist = record.confirmation.challenger
    return finalist is not None and finalist.speedup.low > 1


def _route(changes: Route) -> str:
    return _some(change_words(changes), " ") or "the default route"


def _some(items: Sequence[str], separator: str = ", ") -> str:
    more = f" and {len(items) - _MOST_NAMED:,} more" if items[_MOST_NAMED:] else ""
    return separator.join(items[:_MOST_NAMED]) + more
