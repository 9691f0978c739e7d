"""The page of one study."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from datetime import datetime, timezone
from typing import Any

from optroute.accuracy.goal import SCORE, drop_text
from optroute.measure.stats import Speedup
from optroute.objective import figure
from optroute.record import Record
from optroute.report import layers, precision, result_plots, search_plots, serving
from optroute.report.pages import render
from optroute.report.view import View
from optroute.report.wording import number, shortened
from optroute.study import ranking
from optroute.study.explanation import explain_with_next_step
from optroute.study.storage.reader import StoredStudy
from optroute.study.time_by_layer import TimeByLayer
from optroute.units import format_size

_LEADERS = 5
_MESSAGES = 6
_LOG_TAIL = 3000


@dataclass(frozen=True)
class Complaint:
    """Failed trials with one message."""

    failure: str
    message: str
    count: int
    first: int
    log: str


def study_page(stored: StoredStudy, view: View) -> str:
    record, best = view.record, ranking.best(view.trials)
    speedup = _headline_speedup(record)
    plots = {
        "progress": search_plots.plot_progress,
        "distributions": result_plots.plot_distributions,
        "shapes": result_plots.plot_shapes,
        "serving": serving.plot_serving,
        "layers": layers.plot_layers,
        "knobs": search_plots.plot_knobs,
        "failures": search_plots.plot_failures,
        "accuracy": result_plots.plot_accuracy,
        "precision": precision.plot_precision,
        "budget": search_plots.plot_budget,
        "front": search_plots.plot_front,
    }
    checks = result_plots.accuracy_checks(view)
    drops = {who: drop_text(outputs[SCORE]) for who, outputs in checks.items() if "drop" in outputs.get(SCORE, ())}
    workload = view.context.workload
    source = workload.model.path if workload else view.state.get("settings", {}).get("study_file")
    return render(
        "study.html",
        view=view,
        record=record,
        summary=stored.summary(),
        source=source and source.rpartition("/")[2],
        speedup=speedup,
        explanation=explain_with_next_step(record) if record else [],
        ruler=speedup and _ruler(speedup),
        best=best,
        goals=[view.goal_label(goal) for goal in range(len(view.objective.goals))],
        charts={name: plot(view) for name, plot in plots.items()},
        candidates=result_plots.candidates(view),
        metrics=list(_metrics(view)),
        shapes=result_plots.shape_timings(view),
        times=TimeByLayer.of(record),
        checks=checks,
        drops=drops,
        warnings=_warnings(view),
        leaders=[(trial, ranking.gain(view.default, trial)) for trial in ranking.leaders(view.trials, _LEADERS)],
        front=ranking.front(view.trials) if len(view.objective.goals) > 1 else [],
        complaints=_complaints(stored),
        environment=list(_facts(view.context.environment)),
        setup=list(_facts(_setup(view))),
        clocks=list(_facts(record.winner.timing.clocks if record and record.winner else None)),
        deploy=list(
            _facts({**record.deploy.to_json(), "precision": None, "graph": None} if record and record.deploy else None)
        ),
        written=datetime.now(timezone.utc),
    )


def _headline_speedup(record: Record | None) -> Speedup | None:
    """Without a gain the record has 1 throughout, and the finalist's interval shows why."""
    challenger = record.confirmation.challenger if record else None
    if record and record.verdict == "faster":
        return record.speedup
    return challenger.speedup if challenger else None


def _ruler(speedup: Speedup) -> dict[str, float]:
    """Where the default and the interval lie along a line, in percent."""
    logs = {name: math.log(ratio) for name, ratio in {**asdict(speedup), "default": 1.0}.items()}
    left, span = min(logs.values()), max(logs.values()) - min(logs.values())
    return {name: round(10 + 80 * (log - left) / span, 1) if span else 50.0 for name, log in logs.items()}


def _metrics(view: View) -> Iterator[tuple[str, list[str], str]]:
    """Each metric for the default and the winner, and its change."""
    columns = [each.metrics for each in result_plots.candidates(view).values()]
    goals = [name for goal in view.objective.goals for name, _ in goal.weights] or ["latency"]
    for name in sorted(
        dict.fromkeys(name for column in columns for name in column), key=lambda name: name not in goals
    ):
        values: list[Any] = [column.get(name) for column in columns]
        texts = ["" if value is None else figure(name, value) for value in values]
        comparable = len(values) == 2 and None not in values and values[0] * values[1] > 0
        yield view.context.label(name), texts, f"{(values[1] - values[0]) / abs(values[0]):+.1%}" if comparable else ""


def _warnings(view: View) -> list[str]:
    record, workload = view.record, view.context.workload
    said = list(dict.fromkeys([*(record.warnings if record else ()), *(workload.notes if workload else ())]))
    cautions = (record.winner.accuracy or {}).get("cautions", ()) if record and record.winner else ()
    return said + [f"Accuracy: {caution}." for caution in cautions if not any(caution in text for text in said)]


def _setup(view: View) -> dict[str, Any]:
    """The record also lists every sample's file, which may run to thousands of rows."""
    workload, method = view.context.workload, view.context.method
    if not workload or not method:
        return {}
    model = {"path": workload.model.path, "sha256": workload.model.sha256}
    return {"model": model, "samples": workload.samples, "range": workload.range, **method.to_json()}


def _complaints(stored: StoredStudy) -> list[Complaint]:
    failed = [(trial, (trial.failure, shortened(trial.message, 300))) for trial in stored.trials if trial.failure]
    firsts = {kind: trial.number for trial, kind in reversed(failed)}
    logs = stored.logs() if failed else {}
    return [
        Complaint(*kind, count, firsts[kind], logs.get(firsts[kind], "")[-_LOG_TAIL:].strip())
        for kind, count in Counter(kind for _, kind in failed).most_common(_MESSAGES)
    ]


def _facts(data: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """Nested parts of the record as flat rows, whatever the backend put there."""
    if isinstance(data, Mapping):
        for name, value in data.items():
            yield from _facts(value, f"{path} / {name}" if path else name)
    elif isinstance(data, list) and any(isinstance(item, Mapping | list) for item in data):
        for at, item in enumerate(data, 1):
            yield from _facts(item, f"{path} {at}")
    elif isinstance(data, list | tuple) and data:
        yield path, ("\n" if isinstance(data[0], str) else "×").join(map(str, data))
    elif path.endswith("memory") and isinstance(data, int):
        yield path, format_size(data)
    elif data not in (None, "", [], ()):
        yield path, number(data, 6) if isinstance(data, float) else str(data)
