"""Tune MiniLM for serving, and time the winner against one stream at its best batch size.

    python -m scripts.benchmarks.serving [--steps export,tune,compare] [--rounds 8] [--budget 4m] NAME

NAME is minilm-serving, which needs a GPU, or minilm-serving-cpu. Exporting needs torch and transformers, so the steps
may run in different environments. The study's own verdict is the gain over batch 1 on one stream. The comparison times
the winner and the best routes of one stream in turn, each time in a fresh process, and writes out/NAME/one-stream.json.
"""

from __future__ import annotations

import argparse
import json
import logging
import shutil
import statistics
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from optroute.api.tune import run, settings_for, stored_settings
from optroute.api.without_model import set_up_without_model
from optroute.backends.serving import BATCH, batch_of, streams_of
from optroute.evaluation.base import Request, measure
from optroute.measure.stats import paired_speedup
from optroute.objective import ITEMS
from optroute.report import trials_table, write_report
from optroute.study.events import Listener
from optroute.study.storage.delivered import DeliveredModel
from optroute.study.storage.folder import StudyFolder
from optroute.study.storage.reader import StoredStudy
from optroute.study.trial import Trial
from optroute.workers.device import Job
from scripts.benchmarks.whole_models import MODELS, ROOT, export, trials_file

MODEL = "minilm-whole"
NEAR_MISS = 1.25
"""A trial that was this far over the bound gets another chance, since one timing may have been unlucky."""


@dataclass
class KeepingOneStream(Listener):
    """Keeps the builds of one stream, which the study would discard once others lead."""

    kept: Path

    def trial(self, trial: Trial) -> None:
        self.note(f"Trial {trial.number}, {trial.changes}, {trial.seconds:.0f} s: {trial.message or trial.metrics}")

    def built(self, trial: Trial, folder: Path, details: dict[str, Any]) -> None:
        if streams_of(trial.route) == 1:
            shutil.copytree(folder, self.kept / str(trial.number), dirs_exist_ok=True)
            (self.kept / f"{trial.number}.json").write_text(json.dumps(details))


def tune(name: str, budget: str | None) -> None:
    study, settings = ROOT / "out" / name, settings_for(ROOT / "studies" / f"{name}.toml", {"budget": budget})
    run(settings, StudyFolder(study), KeepingOneStream(kept_for(study)))


def kept_for(study: Path) -> Path:
    return study.with_name(f"{study.name}-one-stream")


def rivals(study: Path, artifact: str, bound: float) -> list[Request]:
    """The fastest trial of one stream within the bound, and the fastest that came near it."""
    timed = [trial for trial in StoredStudy(study).trials if trial.metrics and streams_of(trial.route) == 1]
    if untimed := set(timed[0].space[BATCH].values) - {batch_of(trial.route) for trial in timed}:
        print(f"One stream was not timed at the batch sizes {sorted(untimed)}, so its best may be missing.")
    timed.sort(key=lambda trial: -trial.metrics[ITEMS])
    found = (next((t for t in timed if t.metrics["p99"] <= share * bound), None) for share in (1, NEAR_MISS))
    folders = {kept_for(study) / str(trial.number): trial.route for trial in found if trial}
    return [
        Request(route, folder / artifact, "none", frozenset({"p99"}), details=read(folder.with_suffix(".json")))
        for folder, route in folders.items()
    ]


def read(file: Path) -> Any:
    return json.loads(file.read_bytes())


def timed_in_turn(study: Path, delivered: DeliveredModel, arms: list[Request], rounds: int) -> list[list[Any]]:
    """The inputs are synthetic, since an encoder's time does not depend on its tokens."""
    timings: list[list[Any]] = [[] for _ in arms]
    with ExitStack() as stack:
        setup = set_up_without_model(stack, stored_settings(StudyFolder(study), {}), delivered.record, Listener())
        backend, device = setup.backend, setup.devices[0]
        device.keep_ready("measure", backend.warm_up_for("measure"), min(4, device.capacity(0)))
        for turn in range(rounds):
            for arm, own in list(zip(arms, timings, strict=True))[:: -1 if turn % 2 else 1]:
                own.append(device.run(Job(partial(measure, arm, backend, setup.evaluations), "measure")).value.metrics)
                print(f"Round {turn + 1}, {in_words(arm)}: {own[-1][ITEMS]:.1f}/s, p99 {own[-1]['p99']:.4g} ms")
    return timings


def in_words(arm: Request) -> str:
    return f"batch {batch_of(arm.route)}, streams {streams_of(arm.route)}"


def compare(name: str, rounds: int) -> None:
    study = ROOT / "out" / name
    delivered = DeliveredModel.read(study)
    record, winner = delivered.record, delivered.winner
    bound = StoredStudy(study).header.objective.limits[0].bound
    arms = [Request(winner.route, delivered.file, "none", frozenset({"p99"}), details=winner.build.details)]
    arms += rivals(study, delivered.file.name, bound)
    timings, rows = timed_in_turn(study, delivered, arms, rounds), []
    print(f"\nOver batch 1 on one stream, the study's verdict is {record.verdict}: {record.speedup}.\n")
    print(f"| Route | Items a second | p99, at most {bound:g} ms | The winner's gain |\n|---|---|---|---|")
    for arm, own in zip(arms, timings, strict=True):
        gain = paired_speedup(*([-metrics[ITEMS] for metrics in side] for side in (own, timings[0])))
        items, p99 = (statistics.median(metrics[key] for metrics in own) for key in (ITEMS, "p99"))
        over, shown = " (over)" * (p99 > bound), "The winner" if arm is arms[0] else gain
        print(f"| {in_words(arm)} | {items:,.1f} | {p99:.4g} ms{over} | {shown} |")
        rows.append({"route": dict(arm.route), "timings": own, "gain_of_the_winner": asdict(gain)})
    (study / "one-stream.json").write_text(json.dumps(rows, indent=1))
    table = ROOT / "studies" / trials_file(name, record.to_json())
    trials_table(study).to_csv(table, index=False, compression={"method": "gzip", "mtime": 0})
    write_report(study)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", choices=["minilm-serving", "minilm-serving-cpu"], metavar="NAME")
    parser.add_argument("--steps", default="export,tune,compare")
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--budget", help="in place of the study file's")
    given = parser.parse_args()
    steps = {
        "export": partial(export, MODEL, MODELS[MODEL]),
        "tune": partial(tune, given.name, given.budget),
        "compare": partial(compare, given.name, given.rounds),
    }
    if unknown := set(given.steps.split(",")) - steps.keys():
        parser.error(f"there is no step {min(unknown)!r}")
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("optroute").setLevel(logging.INFO)
    for step in given.steps.split(","):
        steps[step]()


if __name__ == "__main__":
    main()
