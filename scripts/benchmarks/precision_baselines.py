"""A CPU study's result beside ONNX Runtime's quantize_dynamic and whole-model FP16, in speed and error.

    python scripts/benchmarks/precision_baselines.py STUDY.toml STUDY

Each round times a fresh session of every model. The error is the study's own rule's, at worst over all its samples.
"""

from __future__ import annotations

import logging
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import optroute  # It turns telemetry off before ONNX Runtime is imported.

# isort: split
from onnxruntime import InferenceSession
from onnxruntime.quantization import quantize_dynamic

from optroute.accuracy.comparison import Tensors
from optroute.api.model_setup import prepare_workload
from optroute.api.tune import settings_for
from optroute.evaluation.samples import Run, sample_of
from optroute.families.mixed_precision import forms
from optroute.onnx_graph.editing import Graph
from optroute.settings.accuracy_rules import prepare_gate
from optroute.workload import tensors
from optroute.workload.reference import write_references

ROUNDS, SECONDS = 7, 0.5


def opened(model: Path) -> Run:
    session = InferenceSession(model, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, dict(inputs)), strict=True))


def baselines(model: Path, folder: Path) -> dict[str, Callable[[], Run]]:
    logging.disable(logging.WARNING)  # The quantiser advises on every call.
    quantize_dynamic(model, folder / "dynamic.onnx")
    quantize_dynamic(model, folder / "channels.onnx", per_channel=True)
    forms.whole(Graph.load(model), "fp16").save(folder / "half.onnx")
    files = {
        "FP32": model,
        "quantize_dynamic": folder / "dynamic.onnx",
        "quantize_dynamic, per channel": folder / "channels.onnx",
        "whole-model FP16": folder / "half.onnx",
    }
    return {name: partial(opened, file) for name, file in files.items()}


def milliseconds(run: Run, inputs: Tensors) -> float:
    """The median of the second half of the runs."""
    seconds: list[float] = []
    while sum(seconds) < 2 * SECONDS:
        started = time.perf_counter()
        run(inputs)
        seconds.append(time.perf_counter() - started)
    return 1000 * statistics.median(seconds[len(seconds) // 2 :])


def main(study_file: Path, study: Path, folder: Path) -> None:
    settings = settings_for(study_file, {})
    workload = prepare_workload(settings, folder)
    gate, inputs = prepare_gate(settings, workload), tensors.load(workload.traffic[0].inputs)
    assert gate
    write_references(workload)
    models = baselines(workload.model.path, folder) | {"optroute": partial(optroute.load, study)}
    rounds = [{name: milliseconds(load(), inputs) for name, load in models.items()} for _ in range(ROUNDS)]
    print("| Model | Latency, ms | Speed-up | Error | Within the threshold |\n|---|---|---|---|---|")
    for name, load in models.items():
        report = gate.report(map(partial(sample_of, load()), workload.cases))
        errors = ", ".join(str(found["error"]) for found in report["outputs"].values())
        latency = statistics.median(each[name] for each in rounds)
        speedup = statistics.median(each["FP32"] / each[name] for each in rounds)
        print(f"| {name} | {latency:.3g} | {speedup:.2f} | {errors} | {'yes' if report['passed'] else 'no'} |")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(sys.argv[2]), Path(scratch))
