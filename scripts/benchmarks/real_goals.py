"""Tune two pretrained classifiers on the CPU to an accuracy goal, and check each on rows that its study never saw.

    python -m scripts.benchmarks.real_goals [--steps export,tune,check] [--sentences PATH] [NAME...] [-- OPTION...]

Exporting needs torch, transformers, timm and scikit-image, so the steps may run in different environments. Each NAME is
a study file in studies/, whose loader is here, and the options after -- go to `optroute tune`. The models, their data
and the studies go under out/. The check uses only ONNX Runtime and NumPy.

The sentences are the Sentence Polarity Dataset v1.0, by Bo Pang and Lillian Lee (2005), under CC BY 4.0. Get it with
`python -m nltk.downloader sentence_polarity`, and give its folder, or a CSV file with the columns text and label.
SST-2 was drawn from these sentences, so the drop in accuracy is meaningful and the accuracy itself is not.
"""

from __future__ import annotations

import argparse
import csv
import gzip
import json
import logging
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

import optroute  # noqa: F401 (it turns the libraries' telemetry off)

ROOT = Path(__file__).parents[2]
MODELS = ROOT / "out" / "models"
TEXT, IMAGES = "distilbert-sst2", "resnet18-goal"
SENTENCES, CROPS, BATCH, ROUNDS = 1500, 600, 4, 20
PHOTOGRAPHS = {
    "study": "astronaut.png chelsea.png coffee.png motorcycle_left.png brick.png coins.png hubble_deep_field.jpg",
    "unseen": "rocket.jpg camera.png grass.png gravel.png ihc.png retina.jpg clock_motion.png",
}
Batches = Iterator[tuple[dict[str, np.ndarray], Any]]


def sentences(part: slice = slice(SENTENCES)) -> Batches:
    """One sentence at a time, unpadded, with its label."""
    for tokens, label in json.loads((MODELS / f"{TEXT}.json").read_bytes())[part]:
        yield {"input_ids": np.int64([tokens]), "attention_mask": np.ones((1, len(tokens)), np.int64)}, [label]


def crops(part: str = "study") -> Batches:
    """Random squares of the photographs, half of them mirrored, as an ImageNet model takes them."""
    from PIL import Image

    photographs = [Image.open(MODELS / IMAGES / name).convert("RGB") for name in PHOTOGRAPHS[part].split()]
    mean, deviation = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
    rng = np.random.default_rng(0)

    def crop(photograph: Image.Image) -> np.ndarray:
        side = int(rng.uniform(0.5, 1) * min(photograph.size))
        left, top = (rng.integers(size - side + 1) for size in photograph.size)
        pixels = np.asarray(photograph.resize((224, 224), box=(left, top, left + side, top + side)), np.float32) / 255
        return ((pixels[:, :: rng.choice([1, -1])] - mean) / deviation).transpose(2, 0, 1)

    for first in range(0, CROPS, BATCH):
        yield {"images": np.array([crop(photographs[(first + at) % len(photographs)]) for at in range(BATCH)])}, None


def labelled(path: Path) -> list[tuple[str, int]]:
    """NLTK's files have one class each, so their sentences are shuffled."""
    if path.is_dir():
        files = (next(path.rglob(f"rt-polarity.{side}")).read_text("utf-8", "replace") for side in ("neg", "pos"))
        rows = [(line.strip(), label) for label, text in enumerate(files) for line in text.strip().split("\n")]
        return [rows[at] for at in np.random.default_rng(0).permutation(len(rows))]
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8", newline="") as file:
        return [(row["text"], int(row["label"])) for row in csv.DictReader(file)]


def export(name: str, path: Path) -> None:
    import timm
    import torch
    import transformers

    (MODELS / IMAGES).mkdir(parents=True, exist_ok=True)
    if name == TEXT:
        repository = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
        tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
        rows = [(tokenizer(text)["input_ids"], label) for text, label in labelled(path)]
        (MODELS / f"{TEXT}.json").write_text(json.dumps(rows))
        model, (sample, _) = (
            transformers.AutoModelForSequenceClassification.from_pretrained(repository),
            next(sentences()),
        )
    else:
        for file in " ".join(PHOTOGRAPHS.values()).split():
            shutil.copy(Path(find_spec("skimage").origin).with_name("data") / file, MODELS / IMAGES)
        model, (sample, _) = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True), next(crops())
    axes = {each: {0: "batch", 1: "tokens"} for each in sample} if name == TEXT else None
    # TensorRT 8.6 reads no operator set after 17, which only the older exporter writes.
    options = {"opset_version": 17, "dynamo": False, "dynamic_axes": axes, "output_names": ["logits"]}
    example = tuple(map(torch.from_numpy, sample.values()))
    torch.onnx.export(model.eval(), example, MODELS / f"{name}.onnx", input_names=list(sample), **options)


def opened(model: Path, settings: dict[str, Any]) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    for name in settings.keys() & dir(options):
        value = settings[name]
        setattr(options, name, getattr(type(getattr(options, name)), value) if isinstance(value, str) else value)
    for name, value in settings.get("config_entries", {}).items():
        options.add_session_config_entry(name, value)
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def milliseconds(session: Any, samples: list[dict[str, np.ndarray]]) -> float:
    """The mean over the samples, on the second pass."""
    for _ in range(2):
        started = time.perf_counter()
        for sample in samples:
            session.run(None, sample)
    return 1000 * (time.perf_counter() - started) / len(samples)


def with_interval(values: np.ndarray, shown: Callable[[np.ndarray], np.ndarray] = np.asarray) -> str:
    """The mean with its 95% interval."""
    half = 2 * values.std(ddof=1) / len(values) ** 0.5
    return "{:.2f} ({:.2f} to {:.2f})".format(*shown(values.mean() + np.array([0, -half, half])))


def check(name: str, unseen: slice) -> None:
    from onnxruntime.quantization import quantize_dynamic

    best = ROOT / "out" / name / "best"
    record, original = json.loads((best / "record.json").read_bytes()), MODELS / f"{name}.onnx"
    models = {"FP32": (original, {}), "optroute": (best / record["artifact"]["path"], record["deploy"]["session"])}
    if name == TEXT:
        logging.disable(logging.WARNING)  # The quantiser advises on every call.
        quantize_dynamic(original, dynamic := MODELS / f"{name}-dynamic.onnx")
        models["quantize_dynamic"] = dynamic, {}
    samples, labels = zip(*(sentences(unseen) if name == TEXT else crops("unseen")), strict=True)
    answers = {}
    for title, model in models.items():
        session = opened(*model)
        answers[title] = np.concatenate([session.run(None, sample)[0].argmax(-1) for sample in samples])
    del session
    right, timed = (
        np.concatenate(labels) if name == TEXT else answers["FP32"],
        list(samples[: 30 if name == TEXT else 5]),
    )
    rounds = [{title: milliseconds(opened(*model), timed) for title, model in models.items()} for _ in range(ROUNDS)]
    print(f"\n{name}: {record['verdict']}, checked on {len(right):,} unseen rows")
    print("| Model | Latency, ms | Speed-up | Score | Drop in points | Changed answers |\n" + "|---" * 6 + "|")
    for title, given in answers.items():
        lost = 100.0 * (answers["FP32"] == right) - 100.0 * (given == right)
        speedups = np.log([each["FP32"] / each[title] for each in rounds])
        print(
            f"| {title} | {statistics.median(each[title] for each in rounds):.3g} "
            f"| {with_interval(speedups, np.exp)} | {np.mean(given == right):.2%} "
            f"| {with_interval(lost)} | {np.sum(given != answers['FP32'])} |"
        )


def main() -> None:
    own = sys.argv[1 : sys.argv.index("--")] if "--" in sys.argv else sys.argv[1:]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{TEXT} or {IMAGES}; both by default")
    parser.add_argument("--steps", default="export,tune,check")
    parser.add_argument("--sentences", type=Path, default=Path.home() / "nltk_data/corpora/sentence_polarity")
    parser.add_argument("--unseen", default=f"-{SENTENCES}:", metavar="FROM:TO", help="the sentences of the check")
    arguments = parser.parse_args(own)
    names, steps = arguments.names or [TEXT, IMAGES], arguments.steps.split(",")
    if unknown := [*(set(names) - {TEXT, IMAGES}), *(set(steps) - {"export", "tune", "check"})]:
        parser.error(f"there is no model or step {unknown[0]!r}")
    if "export" in steps and TEXT in names and not arguments.sentences.exists():
        parser.error(f"{arguments.sentences} is missing. Run: python -m nltk.downloader sentence_polarity")
    for name in names:
        if "export" in steps:
            export(name, arguments.sentences)
        if "tune" in steps:
            study = [ROOT / "studies" / f"{name}.toml", "--study", ROOT / "out" / name, *sys.argv[len(own) + 2 :]]
            subprocess.run([sys.executable, "-m", "optroute", "tune", *study], check=True)
        if "check" in steps:
            check(name, slice(*(int(end) if end else None for end in arguments.unseen.split(":"))))


if __name__ == "__main__":
    main()
