"""The peak memory of mixed precision's own steps, as multiples of the model's size. For Linux.

    python -m scripts.benchmarks.precision_memory MEGABYTES

The model is a perceptron of eight layers with random weights.
"""

from __future__ import annotations

import ctypes
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from optroute.families.mixed_precision import forms
from optroute.onnx_graph.editing import Graph
from tests.support import models, precision
from tests.support.workloads import gate_for, onnxruntime_for

LAYERS = 8


def memory(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


@contextmanager
def measured(step: str, model: Path) -> Iterator[None]:
    ctypes.CDLL(None).malloc_trim(0)  # Or the step would reuse what an earlier one freed.
    Path("/proc/self/clear_refs").write_text("5")  # Resets this process's peak.
    before = memory("VmRSS")
    yield
    print(f"{step:24}{(memory('VmHWM') - before) / model.stat().st_size:.1f}")


def perceptron(folder: Path, megabytes: float) -> tuple[Path, dict[str, object]]:
    """The model, and the settings for it."""
    folder.mkdir()
    width = round((megabytes * 1e6 / 4 / LAYERS) ** 0.5)
    nodes = "\n".join(f"h{n + 1} = MatMul({f'h{n}' if n else 'x'}, w{n})" for n in range(LAYERS))
    graph = f"g (float[1, {width}] x) => (float[1, {width}] h{LAYERS}) {{ {nodes} }}"
    model = models.write_model(folder / "model.onnx", graph, **{f"w{n}": (width, width) for n in range(LAYERS)})
    return model, {"mixed_precision": "int8", "inputs": precision.samples(folder, (1, width), 2)}


def main(folder: Path, megabytes: float) -> None:
    tiny, settings = perceptron(folder / "tiny", 0.01)
    precision.analysed("onnxruntime", tiny, tiny.parent, **settings)  # So that imports do not count.
    model, settings = perceptron(folder / "large", megabytes)
    backend = onnxruntime_for(model, model.parent, **settings)
    family = next(family for family in backend.families if family.needs_analysis)
    with measured("analysis", model):
        family = family.analysed(backend.workload, gate_for(backend))[0]
    layers = [node for part in family.parts for node in part.nodes]
    plans = {
        "integer operators": (forms.integer, dict.fromkeys(layers, "int8")),
        "casts": (forms.strongly_typed, dict.fromkeys(layers, "fp16")),
        "casts and Q/DQ": (forms.strongly_typed, dict.fromkeys(layers, "int8") | {layers[0]: "fp16"}),
    }
    for step, (form, plan) in plans.items():
        with measured(step, model):
            form(Graph.load(model), plan, family.calibration).save(folder / "mixed.onnx")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with TemporaryDirectory() as scratch:
        main(Path(scratch), float(sys.argv[1]))
