"""Trials per GPU hour: optroute's search against a plain loop of one fresh process per route.

    python scripts/throughput.py MODEL.onnx|STUDY.toml|bert-mini|resnet-18|resnet-20 --seconds 240 --out FILE.json
    python scripts/throughput.py STUDY_FOLDER --seconds 120 --out FILE.json

1. optroute searches. Its time includes the set-up, the default's solitary build and unfinished builds. There is no
   confirmation, since the plain loop has none. Given a study that has just run on this machine, its search stands
   for this step. A study keeps only its best builds, so step 2 sees no others unless --builds has copies.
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
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

sys.path.insert(1, str(Path(__file__).parents[1]))

from throughput_models import GENERATORS
from throughput_plain import build_check_and_time

from optroute.api.planning import make_plan
from optroute.api.settings import Settings
from optroute.api.tuning import set_up, settings_for, stored_settings
from optroute.backends.base import Backend, Check, Description, Measurement, Request
from optroute.errors import Cancelled, RouteFailed
from optroute.files import to_json, write_atomically
from optroute.measure.host import usable_cores
from optroute.measure.objective import Objective
from optroute.study.events import Listener
from optroute.study.folder import StudyFolder
from optroute.study.run import run_study
from optroute.study.stored import StoredStudy
from optroute.study.trial import Trial
from optroute.workers.device import Device, Job

RETIMING_SHARE = 0.12
MARGIN = 1.1


@dataclass
class Results(Listener):
    out: Path
    kept: Path
    started: float
    facts: dict[str, Any]
    rows: dict[int, dict[str, Any]] = field(default_factory=dict)
    folders: dict[int, Path] = field(default_factory=dict)
    """Of the trials' builds that are still to be timed again."""

    def note(self, text: str) -> None:
        print(f"{time.monotonic() - self.started:6.1f} s  {text}", flush=True)

    warn = note

    def built(self, trial: Trial, folder: Path) -> None:
        self.folders[trial.number] = shutil.copytree(folder, self.kept / str(trial.number), copy_function=os.link)

    def trial(self, trial: Trial) -> None:
        self.add(
            trial,
            changes=trial.changes,
            failure=trial.failure,
            message=trial.message,
            value=trial.value,
            same_as=trial.same_as,
            cached=trial.cached,
            seconds=trial.seconds,
            build_seconds=trial.build_seconds,
            ended=trial.spent,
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
        cold = [cost for cost, row in zip(plain, rows, strict=True) if not row["cached"]]
        return summary | {
            "routes_replayed": len(replayed),
            "plain_trials_per_hour_on_those": 3600 * len(replayed) / sum(replayed),
            "is_estimate": len(replayed) < len(rows),
            "plain_trials_per_hour": 3600 * len(rows) / sum(plain),
            "ratio": sum(plain) / seconds,
            "cached_routes": sum(row["cached"] for row in rows),
            "ratio_if_cached_routes_count_for_nothing": sum(cold) / seconds,
            "ratio_after_the_default": sum(plain[1:]) / (seconds - rows[0]["ended"]) if rows[1:] else None,
        }


def _plain_seconds(rows: list[dict[str, Any]]) -> list[float] | None:
    """Measured where the route was replayed, and otherwise a start-up and an estimate of the work."""
    start_ups = [row["plain_seconds"] - row["plain_work_seconds"] for row in rows if "plain_work_seconds" in row]
    return [row.get("plain_seconds", min(start_ups) + _work(row, rows)) for row in rows] if start_ups else None


def _work(row: dict[str, Any], rows: list[dict[str, Any]]) -> float:
    """A route's seconds in the search, scaled as those of the replayed routes of its class, cached or cold, were.

    It errs against optroute: a cached route costs no more than one that was replayed, and a route of a class that has
    no replay costs no more than the default, which was built cold and alone already.
    """
    default = rows[0]["seconds"]
    if row is rows[0]:
        return default
    if not (known := _replayed_like(row, rows)):
        return default if row["cached"] else min(default, _alone(row, rows))
    work = [other["plain_work_seconds"] for other in known]
    scaled = row["seconds"] * sum(work) / sum(other["seconds"] for other in known)
    return min(scaled, max(work)) if row["cached"] else scaled


def _replayed_like(row: dict[str, Any], rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [other for other in rows[1:] if other["cached"] == row["cached"] and "plain_work_seconds" in other]


def _alone(row: dict[str, Any], rows: list[dict[str, Any]]) -> float:
    """Its seconds without neighbours, if the typical cold route costs what the default does."""
    cold = [other["seconds"] for other in rows[1:] if not other["cached"] and not other["failure"]]
    return row["seconds"] * min(1, rows[0]["seconds"] / statistics.median(cold or [rows[0]["seconds"]]))


def _expected(row: dict[str, Any], rows: list[dict[str, Any]]) -> float:
    """What a turn of the plain loop will take."""
    default, plain = rows[0]["seconds"], _plain_seconds(rows)
    if plain and _replayed_like(row, rows):
        return plain[rows.index(row)]
    start_up = min(default, rows[0]["ended"] - default)
    return start_up + max(_alone(row, rows), default if row["cached"] else 0)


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


@dataclass(frozen=True)
class Replay:
    backend: Backend
    device: Device
    objective: Objective
    results: Results
    scratch: Path

    def run(self, trials: Sequence[Trial], until: float) -> None:
        """The default comes last, since it says nothing of parallel builds."""
        trials = [*random.Random(0).sample(trials[1:], len(trials) - 1), trials[0]]
        self.device.keep_ready("build", None, 0)
        self.time_again(trials, time.monotonic() + RETIMING_SHARE * (until - time.monotonic()))
        self.device.keep_ready("measure", None, 0)
        self.plain_loop(trials, until)
        self.time_again(trials, until)

    def time_again(self, trials: list[Trial], until: float) -> None:
        for trial in trials:
            if time.monotonic() > until or trial.failure or trial.same_as is not None:
                continue
            if folder := self.results.folders.pop(trial.number, None):
                call = partial(self.backend.measure, self._request(trial, folder, "none"))
                try:
                    self.results.add(trial, idle_value=self._value(self.device.run(Job(call, "measure", 60)).value))
                except RouteFailed as failure:
                    self.results.add(trial, idle_failure=str(failure))

    def plain_loop(self, trials: list[Trial], until: float) -> None:
        """One route of each class comes first. Routes that cannot be expected to end in time are left out."""
        alarm = threading.Timer(until - time.monotonic(), (cancel := threading.Event()).set)
        alarm.daemon = True
        alarm.start()
        rows = list(self.results.rows.values())
        turns = [(trial, self.results.rows[trial.number]) for trial in trials]

        def fits(row: dict[str, Any]) -> bool:
            return time.monotonic() + MARGIN * _expected(row, rows) < until

        for trial, row in turns:
            if fits(row) and not trial.failure and not _replayed_like(row, rows) and trial.number:
                self._one_turn(trial, cancel)
        for trial, row in turns:
            if fits(row) and not {"plain_seconds", "plain_cut_off_after"} & row.keys():
                self._one_turn(trial, cancel)

    def _one_turn(self, trial: Trial, cancel: threading.Event) -> None:
        started = time.monotonic()
        request = self._request(trial, Path(tempfile.mkdtemp(dir=self.scratch)), "search")
        try:
            done = self.device.run(Job(partial(build_check_and_time, self.backend, request), "measure"), cancel)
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


def search_and_replay(settings: Settings, results: Results, scratch: Path, until: float) -> None:
    folder = StudyFolder(scratch / "study")
    with folder.locked(), set_up(settings, results) as setup:
        plan = replace(make_plan(settings, setup, folder, results), confirm=False, started=results.started)
        results.facts |= {"settings": settings.given(), "environment": plan.context["environment"]}
        trials = run_study(plan, folder, results).trials
        results.facts["search_seconds"] = time.monotonic() - results.started
        Replay(plan.backend, plan.devices[0], plan.objective, results, scratch).run(trials, until)


def replay_study(study: StoredStudy, shelves: list[Path], results: Results, scratch: Path, until: float) -> None:
    """All that the study spent is charged to its search, except its last confirmation."""
    totals = study.record["study"] if study.status == "finished" else {}
    seconds = totals["spent_seconds"] - totals["confirmation_seconds"] if totals else study.spent
    environment = study.state["context"]["environment"]
    results.facts |= {"settings": study.state["settings"], "environment": environment, "search_seconds": seconds}
    notes = {file.with_suffix(""): json.loads(file.read_bytes()) for shelf in shelves for file in shelf.glob("*.json")}
    builds = {(tuple(note["key"]), note["fingerprint"]): folder.absolute() for folder, note in notes.items()}
    for trial in study.trials:
        results.trial(trial)
        if folder := builds.get((trial.key, trial.fingerprint)):
            results.folders[trial.number] = folder
    # The study knows its space, which spares the start of a builder.
    known_space = mock.patch("optroute.api.model_setup.describe", return_value=Description(study.header.space))
    with known_space, set_up(stored_settings(study.folder, {}), results) as setup:
        Replay(setup.backend, setup.devices[0], study.header.objective, results, scratch).run(study.trials, until)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--seconds", type=float, required=True, help="for both sides together")
    parser.add_argument("--search-share", type=float, default=0.6, help="optroute's share of them")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--builds", type=Path, help="a folder with copies of all that passed through a study's builds/")
    for name in ("backend", "precision", "shapes", "sampler", "jobs", "trials"):
        parser.add_argument(f"--{name}", help="as for optroute tune")
    for name in ("exclude", "forbid"):
        parser.add_argument(f"--{name}", action="append", help="as for optroute tune")
    given = {name: value for name, value in vars(parser.parse_args()).items() if value is not None}
    model, seconds, out = given.pop("model"), given.pop("seconds"), given.pop("out")
    copies = [given.pop("builds")] if "builds" in given else []
    given |= {"budget": seconds * given.pop("search_share"), "seed": 0}
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="throughput-") as name:
        scratch, source = Path(name), Path(model)
        if model in GENERATORS:
            GENERATORS[model](source := scratch / f"{model}.onnx")
        results = Results(out, scratch / "kept", time.monotonic(), {"model": source.name, "cores": usable_cores()})
        if source.is_dir():
            study = StoredStudy(source)
            replay_study(study, [*copies, study.folder.builds], results, scratch, results.started + seconds)
        else:
            search_and_replay(settings_for(source, given), results, scratch, results.started + seconds)
        results.save()
    print(json.dumps(results.summary(), indent=1))


if __name__ == "__main__":
    main()
