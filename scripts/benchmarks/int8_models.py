"""Tune three whole classifiers on TensorRT to an accuracy goal with INT8, and compare each with FP16.

    python -m scripts.benchmarks.int8_models [--steps export,tune,table] [NAME...] [-- OPTION...]

The steps, the names and the options are as for whole_models.py. The sentences are those that
`python -m scripts.benchmarks.real_goals distilbert-sst2 --steps export` leaves. The images are crops of the 20 labelled
ImageNet photographs that come with foolbox, so the interval of their drop is too narrow.

`--rival` builds another tool's Q/DQ model in FP16 and INT8, and the table then times and scores that too.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from optroute.measure.timing import TimingOptions, time_steadily
from scripts.benchmarks import real_goals, whole_models
from scripts.benchmarks.whole_models import ROOT, Samples, Whole
from scripts.real_samples import crops, data_of

OUT, BATCH, TOKENS = ROOT / "out", 32, 128
TEXT_BATCHES, IMAGE_BATCHES, ROUNDS = 125, 30, 9
MODELS = {
    "distilbert-int8": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "vit-base-int8": "google/vit-base-patch16-224",
    "resnet50-int8": "microsoft/resnet-50",
}


def sentences(labels: Path, repository: str) -> Samples:
    rows = list(real_goals.sentences(slice(TEXT_BATCHES * BATCH)))
    np.save(labels, np.ravel([label for _, label in rows]))
    padded = {
        name: np.concatenate([np.pad(row[name], [(0, 0), (0, TOKENS)])[:, :TOKENS] for row, _ in rows])
        for name in ("input_ids", "attention_mask")
    }
    return [{name: array[at : at + BATCH] for name, array in padded.items()} for at in range(0, len(rows), BATCH)]


def photographs(labels: Path, folder: Path | None, repository: str) -> Samples:
    """A file's name ends in its class."""
    from transformers import ImageProcessingMixin

    files = sorted((folder or data_of("foolbox", "foolbox")).glob("imagenet_*.jpg"))
    np.save(labels, np.resize([int(file.stem.split("_")[-1]) for file in files], IMAGE_BATCHES * BATCH))
    settings = ImageProcessingMixin.get_image_processor_dict(repository)[0]
    batches = crops(IMAGE_BATCHES, BATCH, files, settings["image_mean"], settings["image_std"])
    return [{"pixel_values": batch["images"].astype(np.float32)} for batch in batches]


def export(name: str, weights: Path | None, images: Path | None) -> None:
    labels, repository = OUT / "models" / f"{name}-labels.npy", str((weights or Path()) / MODELS[name])
    labels.parent.mkdir(parents=True, exist_ok=True)
    task, samples = "Image", partial(photographs, labels, images)
    if name == "distilbert-int8":
        task, samples = "Sequence", partial(sentences, labels)
    loader = f"AutoModelFor{task}Classification"
    whole_models.export(name, Whole(name, repository, loader, samples, has_references=True))


def build_rival(name: str, rival: Path, options: list[str]) -> None:
    single = ["--precision", "fp16+int8", "--trials", "1", "--check-against", "nothing", *options]
    subprocess.run(
        [sys.executable, "-m", "optroute", "tune", rival, "--study", OUT / f"{name}-rival", *single], check=True
    )


def ratio(speedup: Any) -> str:
    return f"{speedup.estimate:.3f}× ({speedup.low:.3f} to {speedup.high:.3f})"


def drop(check: dict[str, Any]) -> str:
    if check.get("drop") is None:
        return "none taken"
    return f"{100 * check['drop']:.2f} ({100 * check['low']:.2f} to {100 * check['high']:.2f}) on {check['rows']} rows"


def print_curve(study: Any) -> None:
    from optroute.accuracy.goal import SCORE
    from optroute.backends.guide import latency_of

    print("| Trial | Latency, ms | Expected drop | Drop in the search | Outcome | Build, s | Parts | Other knobs |")
    print("|---" * 8 + "|")
    for trial in sorted(study.trials, key=latency_of):
        check = (trial.accuracy or {}).get("outputs", {}).get(SCORE, {})
        parts = Counter(value for name, value in trial.route.items() if name.startswith("precision:"))
        others = " ".join(f"{knob}={to}" for knob, to in trial.changes.items() if not knob.startswith("precision:"))
        outcome = (
            f"{trial.failure}: {trial.message[:200]}" if trial.failure not in (None, "accuracy") else trial.failure
        )
        print(
            f"| {trial.number} | {latency_of(trial):.4g} | {100 * (check.get('error') or 0):.2f} | {drop(check)} "
            f"| {outcome or 'passed'} | {trial.build_seconds:.0f} | {dict(parts)} | {others} |"
        )


def print_alternating(name: str, study: Any) -> None:
    """Time the kept builds in turn in this process, and score each on all rows, those of the search too."""
    from optroute.accuracy.drop import of_counts
    from optroute.backends import model_backend
    from optroute.measure.stats import paired_speedup
    from optroute.study import ranking
    from optroute.study.storage.builds import BuildStore
    from optroute.study.storage.delivered import DeliveredModel

    backend, builds = model_backend(study.record.backend), BuildStore(study.folder.builds)
    others = ranking.without_group(study.trials, "precision")
    trials = {
        "Stock": study.default,
        "Best form without INT8": ranking.best(others),
        "Best trial": ranking.best(study.trials),
    }
    files = {
        f"{title} (trial {trial.number})": (builds.folder(build) / backend.artifact_name, build.details)
        for title, trial in trials.items()
        for build in builds.of(trial.key)[:1]
    }
    for title, folder in {"Delivered": OUT / name, "Rival": OUT / f"{name}-rival"}.items():
        if (folder / "best").exists():
            delivered = DeliveredModel.read(folder)
            files[title] = delivered.file, delivered.winner.build.details
    runners = {title: backend.load(file, details, backend.on_gpu, ()) for title, (file, details) in files.items()}
    samples = [dict(np.load(file)) for file in sorted((OUT / "models" / f"{name}-samples").glob("*.npz"))]
    labels, options = np.load(OUT / "models" / f"{name}-labels.npy"), TimingOptions(duration=0.1, min_runs=3)

    def latency(runner: Any) -> float:
        return time_steadily(runner.timer(samples[0], options).launch, options).summary()["median"]

    times = np.array([list(map(latency, runners.values())) for _ in range(ROUNDS)]).T
    answers = [np.concatenate([run.run(each)["logits"].argmax(-1) for each in samples]) for run in runners.values()]
    print("| Build | Latency, ms | Over the stock | Over the best form | Drop from the stock | Changed answers |")
    print("|---" * 6 + "|")
    for title, own, given in zip(runners, times, answers, strict=True):
        right, was_right = given == labels, answers[0] == labels
        lost = of_counts(np.sum(was_right & ~right), np.sum(right & ~was_right), len(labels), len(labels))
        print(
            f"| {title} | {np.median(own):.4g} | {ratio(paired_speedup(times[0], own))} "
            f"| {ratio(paired_speedup(times[1], own))} | {drop({**lost._asdict(), 'drop': lost.estimate})} "
            f"| {np.sum(given != answers[0])} |"
        )


def print_result(name: str) -> None:
    from optroute.accuracy.goal import SCORE
    from optroute.study.storage.reader import StoredStudy

    study = StoredStudy(OUT / name)
    print(f"\n## {name}\n")
    print_curve(study)
    if not (record := study.record) or not record.winner or not record.speedup:
        return
    print(f"\nVerdict: {record.verdict}. Confirmed over the stock build: {ratio(record.speedup)}.")
    if gain := record.gains.get("precision"):
        print(f"Confirmed over {gain.without.changes or 'the stock build'}: {ratio(gain.speedup)}.")
    print(f"Drop in points, held out: {drop((record.winner.accuracy or {}).get('outputs', {}).get(SCORE, {}))}.")
    if record.deploy and record.deploy.precision:
        print(f"Share of the work: {record.deploy.precision.share_of_work}.\n")
    print_alternating(name, study)


def main() -> None:
    own = sys.argv[1 : sys.argv.index("--")] if "--" in sys.argv else sys.argv[1:]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(MODELS)}; all by default")
    parser.add_argument("--steps", default="export,tune,table")
    parser.add_argument("--weights", type=Path, help="a folder that has the models under their repositories' names")
    parser.add_argument("--photographs", type=Path, help="a copy of foolbox's folder data")
    parser.add_argument("--rival", type=Path, help="another tool's quantised form of the one model that is named")
    arguments, options = parser.parse_args(own), sys.argv[len(own) + 2 :]
    names, steps = arguments.names or list(MODELS), arguments.steps.split(",")
    if unknown := [*(set(names) - set(MODELS)), *(set(steps) - {"export", "tune", "table"})]:
        parser.error(f"there is no model or step {unknown[0]!r}")
    for name in names:
        if "export" in steps:
            export(name, arguments.weights, arguments.photographs)
        if "tune" in steps:
            whole_models.tune(name, options)
        if arguments.rival:
            build_rival(name, arguments.rival, options)
        if "table" in steps:
            print_result(name)


if __name__ == "__main__":
    main()
