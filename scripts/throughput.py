"""Trials per GPU hour: optroute's search against a plain loop of one fresh process per route.

    python scripts/throughput.py MODEL.onnx|STUDY.toml|bert-mini|resnet-18|resnet-20 --seconds 240 --out FILE.json

1. optroute searches. Its time includes the set-up, the default's solitary build and unfinished builds. There is no
   confirmation, since the plain loop has none.
2. The very artifacts of the search are timed again on the idle device.
3. The same routes are built cold, checked and timed one by one on the idle device, in random order, while time lasts.
   If it runs out, the cost of the rest is estimated from these, and the result says so.

The JSON file is rewritten after every step.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import shutil
import statistics
import sys
import tempfile
import threading
import time
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

sys.path.insert(1, str(Path(__file__).parents[1]))

from throughput_models import GENERATORS
from throughput_plain import build_check_and_time

from optroute.api.planning import make_plan
from optroute.api.tuning import set_up, settings_for
from optroute.backends.base import Request
from optroute.errors import Cancelled, RouteFailed
from optroute.files import to_json, write_atomically
from optroute.measure.host import usable_cores
from optroute.study.events import Listener
from optroute.study.folder import StudyFolder
from optroute.study.plan import Plan
from optroute.study.run import run_study
from optroute.study.trial import Trial
from optroute.workers.device import Job

RETIMING_SHARE = 0.06


@dataclass
class Results(Listener):
    out: Path
    kept: Path
    started: float
    facts: dict[str, Any]
    rows: dict[int, dict[str, Any]] = field(default_factory=dict)

    def note(self, text: str) -> None:
        print(f"{time.monotonic() - self.started:6.1f} s  {text}", flush=True)

    warn = note

    def built(self, trial: Trial, folder: Path) -> None:
        shutil.copytree(folder, self.kept / str(trial.number), copy_function=os.link)

    def trial(self, trial: Trial) -> None:
        self.add(
            trial,
            changes=trial.changes,
            failure=trial.failure,
            message=trial.message,
            value=trial.value,
            same_as=trial.same_as,
            seconds=trial.seconds,
            build_seconds=trial.build_seconds,
            ended=time.monotonic() - self.started,
        )

    def add(self, trial: Trial, **figures: Any) -> None:
        self.rows.setdefault(trial.number, {"trial": trial.number}).update(figures)
        shown = (f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={str(v)[:100]}" for k, v in figures.items() if v)
        self.note(f"trial {trial.number}: {' '.join(shown)}")
        self.save()

    def save(self) -> None:
        content = {**self.facts, "summary": self.summary(), "trials": list(self.rows.values())}
        write_atomically(self.out, to_json(content, indent=1).encode())

    def summary(self) -> dict[str, Any]:
        rows = list(self.rows.values())
        if not rows:
            return {}
        seconds = self.facts.get("search_seconds", rows[-1]["ended"])
        summary = {
            "trials": len(rows),
            "failed": sum(row["failure"] is not None for row in rows),
            "trials_per_hour": 3600 * len(rows) / seconds,
            "same_artifact_on_idle_device": _deviations(rows, "idle_value"),
            "artifact_of_plain_loop": _deviations(rows, "plain_value"),
        }
        if (plain := _plain_seconds(rows)) is None:
            return summary
        replayed = [row["plain_seconds"] for row in rows if "plain_seconds" in row]
        return summary | {
            "routes_replayed": len(replayed),
            "plain_trials_per_hour_on_those": 3600 * len(replayed) / sum(replayed),
            "is_estimate": len(replayed) < len(rows),
            "plain_trials_per_hour": 3600 * len(rows) / sum(plain),
            "ratio": sum(plain) / seconds,
            "ratio_after_the_default": sum(plain[1:]) / (seconds - rows[0]["ended"]) if rows[1:] else None,
        }


def _plain_seconds(rows: list[dict[str, Any]]) -> list[float] | None:
    """Measured where the route was replayed. Otherwise a start-up, plus its seconds in the search, scaled as the
    replayed routes' were. The default was built alone already, so its seconds are not scaled."""
    known = [row for row in rows[1:] if "plain_work_seconds" in row]
    if not known:
        return None
    start_up = min(row["plain_seconds"] - row["plain_work_seconds"] for row in known)
    scale = sum(row["plain_work_seconds"] for row in known) / sum(row["seconds"] for row in known)
    return [row.get("plain_seconds", start_up + row["seconds"] * (scale if row["trial"] else 1)) for row in rows]


def _deviations(rows: list[dict[str, Any]], other: str) -> dict[str, Any] | None:
    """How far the search's timings lie above the other ones, as fractions."""
    off = [row["value"] / row[other] - 1 for row in rows if row["value"] and row.get(other)]
    if not off:
        return None
    within = sum(abs(deviation) <= 0.05 for deviation in off)
    return {
        "compared": len(off),
        "within_5_percent": within,
        "median": statistics.median(off),
        "worst": max(off, key=abs),
    }


def time_again(plan: Plan, trials: list[Trial], results: Results, until: float) -> None:
    device = plan.devices[0]
    for trial in trials:
        if time.monotonic() < until and not trial.failure and trial.same_as is None:
            artifact = results.kept / str(trial.number) / plan.backend.artifact_name
            request = Request(trial.route, artifact, "none", plan.objective.metrics)
            try:
                metrics = device.run(Job(partial(plan.backend.measure, request), "measure", 60)).value.metrics
                results.add(trial, idle_value=_value(plan, metrics))
            except RouteFailed as failure:
                results.add(trial, idle_failure=str(failure))


def plain_loop(plan: Plan, trials: list[Trial], scratch: Path, results: Results, until: float) -> None:
    """Routes that cannot be expected to end in time are left out."""
    device, cancel = plan.devices[0], threading.Event()
    for role in ("build", "measure"):
        device.keep_ready(role, None, 0)
    alarm = threading.Timer(until - time.monotonic(), cancel.set)
    alarm.daemon = True
    alarm.start()
    rows = list(results.rows.values())
    typical = statistics.median(trial.seconds for trial in trials)
    guesses = [results.facts["set_up_seconds"] + row["seconds"] * min(1, rows[0]["seconds"] / typical) for row in rows]
    for trial in trials:
        started, expected = time.monotonic(), _plain_seconds(rows)
        if expected is None and trial.failure:
            continue  # The estimate needs one route that works.
        if started + (expected or guesses)[trial.number] > until:
            continue
        artifact = Path(tempfile.mkdtemp(dir=scratch)) / plan.backend.artifact_name
        call = partial(
            build_check_and_time, plan.backend, Request(trial.route, artifact, "search", plan.objective.metrics)
        )
        try:
            measurement, work = device.run(Job(call, "measure", plan.limits.trial_timeout), cancel).value
            figures = {"plain_work_seconds": work, "plain_value": _value(plan, measurement.metrics)}
        except RouteFailed as failure:
            figures = {"plain_failure": failure.failure}
        except Cancelled:
            results.add(trial, plain_cut_off_after=time.monotonic() - started)
            return
        results.add(trial, plain_seconds=time.monotonic() - started, **figures)


def _value(plan: Plan, metrics: dict[str, float]) -> float:
    return plan.objective.goals[0].sign * plan.objective.costs(metrics)[0]


def measure(source: Path, given: dict[str, Any], seconds: float, scratch: Path, out: Path) -> Results:
    started = time.monotonic()
    results = Results(
        out, scratch / "kept", started, {"model": source.name, "settings": given, "cores": usable_cores()}
    )
    settings, folder = settings_for(source, given), StudyFolder(scratch / "study")
    with folder.locked(), set_up(settings, results) as setup:
        plan = replace(make_plan(settings, setup, folder, results), confirm=False, started=started)
        results.facts |= {"environment": plan.context["environment"], "set_up_seconds": time.monotonic() - started}
        default, *others = run_study(plan, folder, results).trials
        results.facts["search_seconds"] = time.monotonic() - started
        results.save()
        random.Random(0).shuffle(others)
        plan.devices[0].keep_ready("build", None, 0)
        time_again(plan, [*others, default], results, time.monotonic() + RETIMING_SHARE * seconds)
        plain_loop(plan, [*others, default], scratch, results, started + seconds)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--seconds", type=float, required=True, help="for both sides together")
    parser.add_argument("--search-share", type=float, default=0.6, help="optroute's share of them")
    parser.add_argument("--out", type=Path, required=True)
    for name in ("backend", "precision", "shapes", "sampler", "jobs", "trials"):
        parser.add_argument(f"--{name}", help="as for optroute tune")
    for name in ("exclude", "forbid"):
        parser.add_argument(f"--{name}", action="append", help="as for optroute tune")
    given = {name: value for name, value in vars(parser.parse_args()).items() if value is not None}
    model, seconds, out = given.pop("model"), given.pop("seconds"), given.pop("out")
    given |= {"budget": seconds * given.pop("search_share"), "seed": 0}
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="throughput-") as scratch:
        source = Path(scratch, f"{model}.onnx") if model in GENERATORS else Path(model)
        if model in GENERATORS:
            GENERATORS[model](source)
        results = measure(source, given, seconds, Path(scratch), out)
    print(json.dumps(results.summary(), indent=1))


if __name__ == "__main__":
    main()
