"""The manual's script, from a new checkpoint to a Triton repository."""

import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import onnx
import onnxruntime
import pytest

import optroute
from tests.support import models
from tests.support.in_process import tuned, without_workers
from tests.support.program import ROOT
from tests.support.triton import profile_chosen, read_config, signature

SAMPLE = {"ids": np.arange(128).reshape(8, 16) % 50, "mask": np.ones((8, 16), np.int64)}


@pytest.fixture
def pipeline(tmp_path, monkeypatch):
    """A folder with the last release, tuned on the CPU, and a new checkpoint."""
    (tmp_path / "samples").mkdir()
    for index in range(4):
        np.savez(tmp_path / f"samples/{index}.npz", ids=(SAMPLE["ids"] + index) % 50, mask=SAMPLE["mask"])
    given = {"inputs": tmp_path / "samples", "min_shapes": "1x4", "max_shapes": "16x32", "limit": "p99<=500ms"}
    with monkeypatch.context() as patch:
        without_workers(patch)
        first = tuned(models.encoder(tmp_path / "v1.onnx"), tmp_path / "first", **given)
    (first / "best").rename(tmp_path / "release")
    shutil.rmtree(first)
    model = onnx.load(tmp_path / "v1.onnx")
    table = model.graph.initializer[-1]
    table.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(table) + 1, table.name))
    onnx.save(model, tmp_path / "v2.onnx")
    (tmp_path / "v1.onnx").unlink()
    return tmp_path


def example(language):
    """The first of the page's blocks in that language."""
    page = (ROOT / "docs" / "deploying.md").read_text(encoding="utf-8")
    return re.search(rf"^```{language}\n(.*?)^```", page, re.DOTALL | re.MULTILINE)[1]


def ship(folder, *arguments):
    """Gives what the script printed, which is also left in `ship.log`."""
    (folder / "ship.sh").write_text(example("sh"))
    (folder / "optroute").write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m optroute "$@"\n')
    (folder / "optroute").chmod(0o755)
    env = {**os.environ, "PATH": f"{folder}:{os.environ['PATH']}", "PYTHONPATH": str(ROOT), "PYTHONUTF8": "1"}
    with (folder / "ship.log").open("w") as log:
        status = subprocess.call(
            ["bash", "ship.sh", "v2.onnx", *arguments], cwd=folder, env=env, stdout=log, stderr=log
        )
    printed = (folder / "ship.log").read_text(encoding="utf-8")
    assert status == 0, printed
    assert "Verified." in printed
    assert "within the limit p99<=500 ms" in printed
    return printed


def check_release(folder, file, served):
    """The release is now of the new weights, and is the file that Triton would load."""
    assert (folder / "release" / file).read_bytes() == (folder / "repository/encoder" / served).read_bytes()
    expected = onnxruntime.InferenceSession(folder / "v2.onnx").run(None, SAMPLE)[0]
    with optroute.load(folder / "release") as released:
        np.testing.assert_allclose(released(SAMPLE)["hidden"], expected, rtol=1e-4)


def test_the_script_ships_a_new_checkpoint_as_the_next_version(pipeline):
    optroute.export(pipeline / "release", out=pipeline / "repository", name="encoder")
    assert "Exported encoder as version 2." in ship(pipeline)
    check_release(pipeline, "model.onnx", "2/model.onnx")
    assert signature(read_config(pipeline / "repository/encoder"))["hidden"] == ("TYPE_FP32", [-1, -1, 8])


def test_the_python_of_the_page_does_the_same(pipeline, monkeypatch):
    without_workers(monkeypatch)
    monkeypatch.chdir(pipeline)
    (pipeline / "example.py").write_text(example("python"))
    runpy.run_path("example.py")
    served, delivered = pipeline / "repository/encoder/1/model.onnx", pipeline / "studies/v2/best/model.onnx"
    assert served.read_bytes() == delivered.read_bytes() != (pipeline / "release/model.onnx").read_bytes()


@pytest.mark.gpu
def test_the_script_ships_an_engine(pipeline):
    """It takes one build. It leaves `ship.log` and `repository/` in its folder."""
    printed = ship(pipeline, "--backend=tensorrt", "--profiles=2", "--pin=profile:exact:8x16=true", "--duration=20ms")
    print(printed, (pipeline / "repository/encoder/config.pbtxt").read_text(encoding="utf-8"))
    check_release(pipeline, "model.engine", "1/model.plan")
    deploy = json.loads((pipeline / "release/record.json").read_text(encoding="utf-8"))["deploy"]
    assert (deploy["profile_of_shape"], deploy["output_dims"]) == ({"8x16": 1}, {"hidden": [-1, -1, 8]})
    assert "was timed on profile" not in printed
    text = (pipeline / "repository/encoder/config.pbtxt").read_text(encoding="utf-8")
    assert all(line in text for line in ('profile: ["0", "1"]', "graphs: true", "dim: [16]", "max_batch_size: 16"))
    if find_spec("tritonclient"):
        shapes = {name: tensor.shape for name, tensor in SAMPLE.items()}
        assert profile_chosen(read_config(pipeline / "repository/encoder"), deploy["profiles"], shapes) == 1
