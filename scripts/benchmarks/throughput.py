"""Trials per GPU hour: optroute's search against a plain loop of one fresh process per route.

    python scripts/benchmarks/throughput.py MODEL --seconds 240 --out FILE.json

MODEL is an ONNX file, a study file, or one of bert-mini, resnet-18 and resnet-20, which have random weights.

1. optroute searches. Its time includes the set-up, the default's solitary build and unfinished builds. With --study
   it also confirms and delivers there. That is not charged, since the plain loop has no confirmation.
2. The very artifacts of the search are timed again on the idle device.
3. The same routes are built cold, checked and timed one by one on the idle device, in random order, while time lasts.
   If it runs out, the rest are taken to cost the mean of these, and the ratio has a standard error.

The JSON file is rewritten after every step.
"""

from __future__ import annotations

import argparse
import json
import math
import random
import shutil
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

sys.path.insert(1, str(Path(__file__).parents[2]))

from throughput_models import GENERATORS
from throughput_plain import build_check_and_time

from optroute.api.planning import make_plan, set_up
from optroute.api.tune import settings_for
from optroute.backends.base import Backend
from optroute.errors import Cancelled, RouteFailed
from optroute.evaluation.base import Check, Evaluation, Measurement, Request, measure
from optroute.files import to_json, write_atomically
from optroute.hardware.host import usable_cores
from optroute.objective import Objective
from optroute.settings import Settings
from optroute.study.confirm.remeasure import start_alarm
from optroute.study.events import Listener
from optroute.study.run import run_study
from optroute.study.search.device_state import MOST_MEASURE_SPARES
from optroute.study.storage.folder import StudyFolder
from optroute.study.trial import Trial
from optroute.workers.device import Device, Job

RETIMING_SHARE = 0.12


@dataclass
class Results(Listener):
    out: Path
    kept: Path
    started: float
    facts: dict[str, Any]
    rows: dict[int, dict[str, Any]] = field(default_factory=dict)
    builds: dict[int, tuple[Path, dict[str, Any]]] = field(default_factory=dict)
    """The folder and details of the builds that are still to be timed again."""

    def note(self, text: str) -> None:
        print(f"{time.monotonic() - self.started:6.1f} s  {text}", flush=True)

    warn = note

    def built(self, trial: Trial, folder: Path, details: dict[str, Any]) -> None:
        self.builds[trial.number] = shutil.copytree(folder, self.kept / str(trial.number)), details

    def trial(self, trial: Trial) -> None:
        self.add(
            trial,
            changes=trial.changes,
            failure=trial.failure,
            message=trial.message,
            value=trial.value,
            mean=_mean(trial.metrics),
            same_as=trial.same_as,
            cached=trial.cached,
            seconds=trial.seconds,
            build_seconds=trial.build_seconds,
            ended=trial.spent,
        )

    def retracted(self, trials: Sequence[Trial]) -> None:
        for trial in trials:
            del self.rows[trial.number]
            self.builds.pop(trial.number, None)
            shutil.rmtree(self.kept / str(trial.number), ignore_errors=True)
        self.save()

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
            "its_mean_on_idle_device": _deviations(rows, "idle_mean", of="mean"),
            "artifact_of_plain_loop": _deviations(rows, "plain_value"),
        }
        return summary | _against_plain_loop(rows, seconds)


def _against_plain_loop(rows: list[dict[str, Any]], search_seconds: float) -> dict[str, Any]:
    """The replayed routes are a random sample of all, so their mean stands for the others."""
    if not (replayed := [row["plain_seconds"] for row in rows if "plain_seconds" in row]):
        return {}
    each, unseen = statistics.fmean(replayed), 1 - len(replayed) / len(rows)
    error = statistics.stdev(replayed) * math.sqrt(unseen / len(replayed)) if replayed[1:] else None
    return {
        "routes_replayed": len(replayed),
        "plain_trials_per_hour": 3600 / each,
        "ratio": len(rows) * each / search_seconds,
        "standard_error": None if error is None else len(rows) * error / search_seconds,
        "ratio_if_only_replayed_routes_count": sum(replayed) / search_seconds,
    }


def _mean(metrics: dict[str, float]) -> float | None:
    return 1000 / metrics["throughput"] if "throughput" in metrics else None


def _deviations(rows: list[dict[str, Any]], other: str, of: str = "value") -> dict[str, Any] | None:
    """How far the search's timings lie above the other ones, as fractions."""
    off = [row[of] / row[other] - 1 for row in rows if row[of] and row.get(other)]
    if not off:
        return None
    within = sum(abs(deviation) <= 0.05 for deviation in off)
    return {
        "compared": len(off),
        "within_5_percent": within,
        "median": statistics.median(off),
        "worst": max(off, key=abs),
    }


@dataclass(frozen=True)
class Replay:
    backend: Backend
    evaluations: Sequence[Evaluation]
    device: Device
    objective: Objective
    results: Results
    scratch: Path

    def run(self, trials: Sequence[Trial], until: float) -> None:
        trials = random.Random(0).sample(trials, len(trials))
        self.device.keep_ready("build", None, 0)
        self.device.keep_ready("measure", self.backend.warm_up_for("measure"), MOST_MEASURE_SPARES)
        self.time_again(trials, time.monotonic() + RETIMING_SHARE * (until - time.monotonic()))
        self.device.keep_ready("measure", None, 0)
        self.plain_loop(trials, until)
        self.time_again(trials, until)

    def time_again(self, trials: list[Trial], until: float) -> None:
        for trial in trials:
            if time.monotonic() > until or trial.failure or trial.same_as is not None:
                continue
            if trial.number in self.results.builds:
                folder, details = self.results.builds.pop(trial.number)
                request = replace(self._request(trial, folder, "none"), details=details)
                call = partial(measure, request, self.backend, self.evaluations)
                try:
                    again = self.device.run(Job(call, "measure", 60)).value
                    self.results.add(trial, idle_value=self._value(again), idle_mean=_mean(again.metrics))
                except RouteFailed as failure:
                    self.results.add(trial, idle_failure=str(failure))

    def plain_loop(self, trials: list[Trial], until: float) -> None:
        """A long route is the likeliest to be cut off and left out, which errs against optroute."""
        cancel = threading.Event()
        start_alarm(until - time.monotonic(), cancel)
        for trial in trials:
            if not cancel.is_set():
                self._one_turn(trial, cancel)

    def _one_turn(self, trial: Trial, cancel: threading.Event) -> None:
        started = time.monotonic()
        request = self._request(trial, Path(tempfile.mkdtemp(dir=self.scratch)), "search")
        try:
            done = self.device.run(
                Job(partial(build_check_and_time, self.backend, self.evaluations, request), "measure"), cancel
            )
            figures = {"plain_value": self._value(done.value[0]), "plain_work_seconds": done.value[1]}
        except RouteFailed as failure:
            figures = {"plain_failure": failure.failure}
        except Cancelled:
            self.results.add(trial, plain_cut_off_after=time.monotonic() - started)
            return
        self.results.add(trial, plain_seconds=time.monotonic() - started, **figures)

    def _request(self, trial: Trial, folder: Path, check: Check) -> Request:
        return Request(trial.route, folder / self.backend.artifact_name, check, self.objective.metrics)

    def _value(self, measurement: Measurement) -> float:
        return self.objective.goals[0].sign * self.objective.costs(measurement.metrics)[0]


def search_and_replay(settings: Settings, results: Results, scratch: Path, until: float, study: Path | None) -> None:
    folder = StudyFolder(study or scratch / "study")
    with folder.locked(), set_up(settings, results) as setup:
        plan = replace(make_plan(settings, setup, folder, results), confirm=study is not None, started=results.started)
        results.facts |= {"settings": settings.given(), "environment": plan.context.environment}
        result = run_study(plan, folder, results)
        confirming = result.record["study"]["confirmation_seconds"] if result.record else 0.0
        results.facts["search_seconds"] = time.monotonic() - results.started - confirming
        Replay(plan.backend, plan.evaluations, plan.devices[0], plan.objective, results, scratch).run(
            result.trials, until
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--seconds", type=float, required=True, help="for both sides together")
    parser.add_argument("--search-share", type=float, default=0.6, help="optroute's share of them")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--study", type=Path, help="a new folder in which to keep the study, confirmed")
    for name in ("backend", "precision", "shapes", "sampler", "jobs", "trials"):
        parser.add_argument(f"--{name}", help="as for optroute tune")
    for name in ("exclude", "forbid"):
        parser.add_argument(f"--{name}", action="append", help="as for optroute tune")
    given = {name: value for name, value in vars(parser.parse_args()).items() if value is not None}
    model, seconds, out = given.pop("model"), given.pop("seconds"), given.pop("out")
    if (study := given.pop("study", None)) and study.exists():
        parser.error(f"{study} exists, and a resumed study has no search to time. Give a new folder.")
    given |= {"budget": seconds * given.pop("search_share"), "seed": 0}
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="throughput-") as name:
        scratch, source = Path(name), Path(model)
        if model in GENERATORS:
            GENERATORS[model](source := scratch / f"{model}.onnx")
        results = Results(out, scratch / "kept", time.monotonic(), {"model": source.name, "cores": usable_cores()})
        search_and_replay(settings_for(source, given), results, scratch, results.started + seconds, study)
        results.save()
    print(json.dumps(results.summary(), indent=1))


if __name__ == "__main__":
    main()
