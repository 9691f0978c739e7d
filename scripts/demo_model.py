"""Write the demo's model, samples and study file into a folder, and print the study file's path.

python scripts/demo_model.py FOLDER BATCHxTOKENS
"""

from __future__ import annotations

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, parser
from real_samples import tokenised

import optroute  # noqa: F401 (it turns the libraries' telemetry off)

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
TEXTS, LEAST_SAMPLES = 32, 8
ACCURACY = '[accuracy]\nmetric = "pooled-cos"\nthreshold = 0.01\n'


def minilm(folder: Path, batch_size: int, tokens: int) -> list[dict[str, np.ndarray]]:
    """Download the pretrained model, and tokenise real paragraphs."""
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(REPOSITORY, "onnx/model.onnx"), folder / "minilm.onnx")
    return tokenised(REPOSITORY, max(LEAST_SAMPLES, TEXTS // batch_size), (batch_size, tokens))


def generated(folder: Path) -> list[dict[str, np.ndarray]]:
    """A two-layer perceptron with random weights, and synthetic samples."""
    model = parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        perceptron (float[batch, 256] x) => (float[batch, 256] y) {
            wide = MatMul(x, up)
            active = Relu(wide)
            y = MatMul(active, down)
        }""")
    rng = np.random.default_rng(0)
    for name, shape in {"up": (256, 1024), "down": (1024, 256)}.items():
        model.graph.initializer.append(numpy_helper.from_array(rng.normal(0, 0.05, shape).astype(np.float32), name))
    onnx.save(model, folder / "generated.onnx")
    return [{"x": rng.normal(size=(64, 256)).astype(np.float32)} for _ in range(LEAST_SAMPLES)]


def main(folder: Path, shape: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        name, samples = "minilm", minilm(folder, *map(int, shape.split("x")))
    except Exception as error:  # The hub's client raises many kinds, and each means that there is no model.
        print(
            f"No model hub can be reached ({type(error).__name__}), so a small generated model is tuned.",
            file=sys.stderr,
        )
        name, samples = "generated", generated(folder)
    files = [f"{name}-samples/{index}.npz" for index in range(len(samples))]
    (folder / f"{name}-samples").mkdir(exist_ok=True)
    for file, sample in zip(files, samples, strict=True):
        np.savez(folder / file, **sample)
    study = f'[model]\npath = "{name}.onnx"\ninputs = {json.dumps(files)}\n'
    (folder / f"{name}.toml").write_text(f"{study}\n{ACCURACY}" if name == "minilm" else study)
    print(folder / f"{name}.toml")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
