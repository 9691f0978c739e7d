"""Export whole pretrained models as transformers does by default, tune each on TensorRT in FP16, and write the table.

    python -m scripts.benchmarks.whole_models [--steps export,tune,table] [NAME...] [-- OPTION...]

Exporting needs torch, transformers and scikit-image, and tuning needs a GPU, so the steps may run in different
environments. Each NAME is a study file in studies/, and the options after -- go to `optroute tune`. The models and
the studies go under out/, and each study's trials to a table beside its study file.
"""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import optroute  # noqa: F401 (it turns the libraries' telemetry off)
from scripts.real_samples import crops, tokenised

ROOT = Path(__file__).parents[2]
Samples = list[dict[str, np.ndarray]]


def images(repository: str) -> Samples:
    return [{"pixel_values": sample["images"].astype(np.float32)} for sample in crops(6, 8)]


def padded_text(repository: str) -> Samples:
    return tokenised(repository, 6, (8, 128))


def full_rows(repository: str) -> Samples:
    """Few samples, since the logits of each take 100 MB."""
    return [{"input_ids": batch["input_ids"]} for batch in tokenised(repository, 3, (4, 128), paragraphs=8)]


@dataclass(frozen=True)
class Whole:
    title: str
    repository: str
    loader: str
    """The class of transformers that loads it."""
    samples: Callable[[str], Samples]
    is_dynamic: bool = False
    has_references: bool = False
    """Whether PyTorch writes them in FP32, on a GPU if there is one. That saves a study of many rows a minute."""


MODELS = {
    "vit-base": Whole("ViT-B, batch 8", "google/vit-base-patch16-224", "AutoModelForImageClassification", images),
    "bert-base": Whole("BERT-base, 8×128, padded", "google-bert/bert-base-uncased", "AutoModel", padded_text),
    "minilm-whole": Whole(
        "MiniLM, dynamic, at 8×128", "sentence-transformers/all-MiniLM-L6-v2", "AutoModel", padded_text, is_dynamic=True
    ),
    "distilgpt2": Whole("distilgpt2, 4×128", "distilbert/distilgpt2", "AutoModelForCausalLM", full_rows),
    "dinov2-small": Whole("dinov2-small, batch 8", "facebook/dinov2-small", "AutoModel", images),
}


def export(name: str, whole: Whole) -> None:
    import torch
    import transformers

    folder = ROOT / "out" / "models"
    samples = whole.samples(whole.repository)
    (folder / f"{name}-samples").mkdir(parents=True, exist_ok=True)
    for index, sample in enumerate(samples):
        np.savez(folder / f"{name}-samples" / f"{index:03}.npz", **sample)
    model = getattr(transformers, whole.loader).from_pretrained(whole.repository, dtype=torch.float32)
    names, example = list(samples[0]), tuple(map(torch.from_numpy, samples[0].values()))

    class TensorsOnly(torch.nn.Module):
        """The exporter takes no keywords, and gives no cache of keys and values."""

        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *inputs: torch.Tensor) -> dict[str, torch.Tensor]:
            outputs = self.model(**dict(zip(names, inputs, strict=True)))
            return {key: value for key, value in outputs.items() if isinstance(value, torch.Tensor)}

    module = TensorsOnly().eval()
    with torch.no_grad():
        outputs = list(module(*example))
    axes = {each: {0: "batch", 1: "tokens"} for each in names} if whole.is_dynamic else None
    # TensorRT 8.6 reads no operator set after 17, which only the older exporter writes.
    options = {"opset_version": 17, "dynamo": False, "dynamic_axes": axes}
    torch.onnx.export(module, example, folder / f"{name}.onnx", input_names=names, output_names=outputs, **options)
    if whole.has_references:
        write_references(module, samples, folder / f"{name}-references")


def write_references(module: Any, samples: Samples, folder: Path) -> None:
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.allow_tf32 = False
    folder.mkdir(exist_ok=True)
    module.to(device)
    for index, sample in enumerate(samples):
        with torch.no_grad():
            outputs = module(*(torch.from_numpy(array).to(device) for array in sample.values()))
        np.savez(folder / f"{index:03}.npz", **{name: each.cpu().numpy() for name, each in outputs.items()})


def tune(name: str, options: list[str]) -> None:
    import pandas as pd

    study, program = ROOT / "out" / name, [sys.executable, "-m", "optroute"]
    subprocess.run([*program, "tune", ROOT / "studies" / f"{name}.toml", "--study", study, *options], check=False)
    subprocess.run([*program, "report", study], check=True)
    table = ROOT / "studies" / trials_file(name, record_of(name))
    pd.read_parquet(study / "trials.parquet").to_csv(table, index=False, compression={"method": "gzip", "mtime": 0})


def record_of(name: str) -> dict[str, Any]:
    return json.loads((ROOT / "out" / name / "best" / "record.json").read_bytes())


def trials_file(name: str, record: dict[str, Any]) -> str:
    card = re.search(r"[A-Z]\d+", record["environment"].get("gpu", ""))
    return f"{name}-{card[0].lower()}.csv.gz" if card else f"{name}.csv.gz"


def row(name: str) -> list[str]:
    record = record_of(name)
    study, second = record["study"], record["confirmation"]["second_build"]
    verdict = record["verdict"]
    return [
        f"[{MODELS[name].title}](../studies/{name}.toml)",
        f"{study['budget_seconds']:.0f} s",
        f"[{study['trials']}](../studies/{trials_file(name, record)})",
        *(f"{record[side]['metrics']['latency']:.3f} ms" if record[side] else "" for side in ("default", "winner")),
        "**{estimate:.3f}×** ({low:.3f} to {high:.3f})".format(**record["speedup"])
        if verdict == "faster"
        else f"`{verdict}`",
        f"{second['estimate']:.3f}×" if second else "None",
    ]


def main() -> None:
    own = sys.argv[1 : sys.argv.index("--")] if "--" in sys.argv else sys.argv[1:]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(MODELS)}; all by default")
    parser.add_argument("--steps", default="export,tune,table")
    arguments = parser.parse_args(own)
    names, steps = arguments.names or list(MODELS), arguments.steps.split(",")
    if unknown := [*(set(names) - set(MODELS)), *(set(steps) - {"export", "tune", "table"})]:
        parser.error(f"there is no model or step {unknown[0]!r}")
    for name in names:
        if "export" in steps:
            export(name, MODELS[name])
        if "tune" in steps:
            tune(name, sys.argv[len(own) + 2 :])
    if "table" in steps:
        header = ["Model", "Budget", "Trials", "Default", "Delivered", "Speed-up (95% interval)", "Second build"]
        for cells in (header, ["---"] * len(header), *map(row, names)):
            print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
