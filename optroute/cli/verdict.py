"""A study's record in a few lines."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from optroute.accuracy.gate import accuracy_text
from optroute.cli.output import changes_text, say, table
from optroute.objective import Objective, figure, goal_figures
from optroute.record import MeasuredRoute, Record, StudyInfo
from optroute.units import format_duration

_MEANINGS = {
    "no-gain": "No route beat the default beyond noise, so the default is delivered.",
    "default-failed": "The default route failed, so the best eligible route is delivered and no speed-up is claimed.",
    "nothing-eligible": "No route passed, so nothing is delivered. `optroute show` lists the causes.",
}
_REFERENCES = {
    "onnxruntime": "ONNX Runtime",
    "onnxruntime-fp32": "an FP32 copy in ONNX Runtime",
    "user": "your references",
    "default": "the default route only",
}


def print_verdict(record: Record, folder: Path) -> None:
    verdict = record.verdict
    meaning = _MEANINGS.get(verdict) or f"{record.speedup} against the default."
    if verdict == "no-gain" and record.study.trials == 1:
        meaning = "The default is the only route that was measured, so it is delivered."
    say(f"Verdict: {verdict}. {meaning}", "bold")
    for line in _about_the_winner(record, record.winner) if record.winner else ():
        say(line)
    if record.front:
        _print_front(record)
    if spent := _time_spent(record.study):
        say(spent)
    if record.artifact:
        say(f"File: {folder / 'best' / record.artifact.path}")


def _about_the_winner(record: Record, winner: MeasuredRoute) -> Iterator[str]:
    verdict = record.verdict
    if verdict == "no-gain" and (challenger := record.confirmation.challenger):
        yield f"The best finalist measured {challenger.speedup}."
    if verdict == "faster" and record.default:
        yield f"Default: {_metrics(record.default)}"
    yield f"Delivered: {_metrics(winner)}"
    yield f"Route: {changes_text(winner.changes)}"
    if verdict == "faster" and not record.route_credited:
        yield "The gain is this file's: no second build has shown that the route brings it again."
    if record.confirmation.kept_older_result:
        yield "The older study's file was not beaten, so it stays."
    if winner.changes_numerics:
        yield f"These knobs can change the outputs: {', '.join(winner.changes_numerics)}."
    if accuracy := _accuracy(record, winner):
        yield f"Accuracy: {accuracy}."
    if record.deploy and record.deploy.trtexec:
        yield f"In trtexec: {record.deploy.trtexec}"
    for group, gain in record.gains.items():
        yield f"From {group}: {gain.speedup}. Without: {gain.without.speedup}."


def _time_spent(study: StudyInfo) -> str | None:
    uses = ", ".join(f"{use} {format_duration(seconds)}" for use, seconds in study.seconds_by_use.items())
    budget = f" of {format_duration(study.budget_seconds)}" if study.budget_seconds else ""
    return f"Time: {format_duration(study.spent_seconds)}{budget} ({uses})." if uses else None


def _print_front(record: Record) -> None:
    goals = record.objective.goals
    objective = Objective.parse(goals)
    rows = (
        (point.trial, goal_figures(objective, point.values, {}), changes_text(point.changes)) for point in record.front
    )
    say("The Pareto front, as the search measured it. `optroute finish --pick TRIAL` delivers another point.")
    table(("Trial", ", ".join(goals), "Changes"), rows)


def _accuracy(record: Record, winner: MeasuredRoute) -> str | None:
    source, report = record.accuracy.reference if record.accuracy else None, winner.accuracy
    if source == "none":
        return "not checked"
    return f"{accuracy_text(report)}, compared with {_REFERENCES[source]}" if source and report else None


def _metrics(measured: MeasuredRoute) -> str:
    return ", ".join(f"{name} {figure(name, value)}" for name, value in measured.metrics.items() if value is not None)
