"""A study's record in a few lines."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from optroute.accuracy.gate import accuracy_text
from optroute.cli.output import changes_text, say, table
from optroute.objective import BARE, STATISTICS, Objective, figure, goal_figures
from optroute.record import GroupGain, MeasuredRoute, Record, StudyInfo
from optroute.study.explanation import explain
from optroute.study.next_step import next_step
from optroute.study.time_by_layer import TimeByLayer
from optroute.units import format_duration

_REFERENCES = {
    "onnxruntime": "ONNX Runtime",
    "onnxruntime-fp32": "an FP32 copy in ONNX Runtime",
    "user": "your references",
    "default": "the default route only",
}
_SPEEDS = {"", BARE, "latency", "throughput", *STATISTICS}


def print_verdict(record: Record, folder: Path) -> None:
    meaning, *details = explain(record)
    say(f"Verdict: {record.verdict}. {_kind_of_gain(record)}{meaning}", "bold")
    for line in _about_the_winner(record, record.winner, folder) if record.winner else ():
        say(line)
    for line in details:
        say(line)
    if record.front:
        _print_front(record)
    if spent := _time_spent(record.study):
        say(spent)
    if record.artifact:
        say(f"File: {folder / 'best' / record.artifact.path}")
    if step := next_step(record, str(folder), record.workload.model.path if record.workload else ""):
        say(f"Next: {step.reason}\n  {step.command}")


def _kind_of_gain(record: Record) -> str:
    """The verdict is `faster` whatever the objective is."""
    objective = Objective.parse(record.objective.goals)
    name = objective.goals[record.confirmed_goal(objective)].name
    return f"Here that means a gain in {name}: " if record.verdict == "faster" and name not in _SPEEDS else ""


def _about_the_winner(record: Record, winner: MeasuredRoute, folder: Path) -> Iterator[str]:
    if record.verdict == "faster" and record.default:
        yield f"Default: {_metrics(record, record.default)}"
    yield f"Delivered: {_metrics(record, winner)}"
    mixed = record.deploy.precision if record.deploy else None
    parts = {f"precision:{part.name}" for part in mixed.parts} if mixed else set()
    if (others := {name: value for name, value in winner.changes.items() if name not in parts}) or not mixed:
        yield f"Route: {changes_text(others)}"
    if graph := record.deploy.graph if record.deploy else None:
        yield f"Graph: {graph.changes} The rewritten model is {folder / 'best' / graph.model}."
    if mixed:
        yield f"Precision: {mixed.summary()}. `optroute report` says why."
    if (times := TimeByLayer.of(record)) and (attention := times.attention()):
        yield attention
    if record.confirmation.kept_older_result:
        yield "No new build was faster than the file from the --from study, so that file is delivered again."
    if numerics := [name for name in winner.changes_numerics if name not in parts]:
        yield f"These knobs can change the outputs: {', '.join(numerics)}."
    if accuracy := _accuracy(record, winner):
        yield f"Accuracy: {accuracy}."
    if record.deploy and record.deploy.trtexec:
        yield f"In trtexec: {record.deploy.trtexec}"
    for group, gain in record.gains.items():
        yield _group_gain(group, gain)


def _group_gain(group: str, gain: GroupGain) -> str:
    if not gain.isolated:
        return (
            f"Gain from the {group} knobs and others: {gain.speedup}, over {changes_text(gain.without.changes)}. "
            "The winner was not timed without those knobs alone."
        )
    if not gain.without.changes:
        return f"All of the gain comes from the {group} knobs."
    return f"Gain from the {group} knobs: {gain.speedup}. Gain without them: {gain.without.speedup}."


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
    say(
        "The Pareto front, as the search measured it. To deliver another point, run `optroute finish DIR --pick TRIAL`."
    )
    table(("Trial", ", ".join(record.label(goal.name) for goal in objective.goals), "Changes"), rows)


def _accuracy(record: Record, winner: MeasuredRoute) -> str | None:
    source, report = record.accuracy.reference if record.accuracy else None, winner.accuracy
    if source == "none":
        return "not checked"
    return f"{accuracy_text(report)}, compared with {_REFERENCES[source]}" if source and report else None


def _metrics(record: Record, measured: MeasuredRoute) -> str:
    known = {name: value for name, value in measured.metrics.items() if value is not None}
    return ", ".join(f"{record.label(name)} {figure(name, value)}" for name, value in known.items())
