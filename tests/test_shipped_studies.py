"""Every TensorRT study in studies/ passes its dry run on each supported version, with a small stand-in model."""

import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

from optroute.backends.tensorrt import library
from optroute.cli.app import make_app
from tests.support import models
from tests.support.attention import session
from tests.support.program import ROOT
from tests.support.routes import give_routes
from tests.support.scripted_gpu import run_in_this_process
from tests.support.versions import VERSIONS, only_rtx, pretend

try:
    import tomllib
except ImportError:
    import tomli as tomllib

MODELS = {file.name: tomllib.loads(file.read_text("utf-8"))["model"] for file in sorted(ROOT.glob("studies/*.toml"))}
STUDIES = [name for name, model in MODELS.items() if model.get("backend", "tensorrt") == "tensorrt"]
ATTENTION = "q = MatMul(x, w)  k = Transpose<perm = [0, 2, 1]>(x)  s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, x)"


def stand_in(path, has_shapes):
    """Writes a model of the same kind, and gives a function that makes a sample for it."""
    if has_shapes:
        graph = f"g (int64[n, t] input_ids) => (float[n, t, 8] y) {{ x = Gather(table, input_ids)  {ATTENTION} }}"
        models.write_model(path, graph, table=(16, 8), w=(8, 8))
        return lambda rng: {"input_ids": rng.integers(16, size=(8, 128))}
    if "resnet" in path.name:
        graph = "g (float[2, 4, 8] x) => (float[2, 4, 6] y) { c = Conv(x, w)  y = Relu(c) }"
        models.write_model(path, graph, w=(4, 4, 3))
    else:
        models.write_model(path, f"g (float[2, 4, 8] x) => (float[2, 4, 8] y) {{ {ATTENTION} }}", w=(8, 8))
    return lambda rng: {"x": rng.normal(size=(2, 4, 8)).astype(np.float32)}


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("checkout") / "studies", np.random.default_rng(0)
    folder.mkdir()
    for name in STUDIES:
        model = MODELS[name]
        shutil.copy(ROOT / "studies" / name, folder)
        (folder / model["path"]).resolve().parent.mkdir(parents=True, exist_ok=True)
        sample = stand_in(folder / model["path"], "shapes" in model)
        if "inputs" in model:
            (folder / model["inputs"]).mkdir(exist_ok=True)
            for index in range(4):
                np.savez(folder / model["inputs"] / f"{index}.npz", **(inputs := sample(rng)))
                if "references" in model:
                    (folder / model["references"]).mkdir(exist_ok=True)
                    y = session(folder / model["path"]).run(None, inputs)[0]
                    np.savez(folder / model["references"] / f"{index}.npz", y=y)
        if "labels" in model:
            np.save(folder / model["labels"], np.zeros((8, 4), np.int64))
    return folder


@pytest.mark.parametrize("version", [*VERSIONS, "RTX"])
def test_every_study_passes_its_dry_run(version, studies, monkeypatch):
    only_rtx()
    if version != "RTX":
        pretend(version, monkeypatch)
    if version == "11.1":
        give_routes(library.tensorrt(), patch=monkeypatch.setattr)
    run_in_this_process(monkeypatch)
    app = make_app(["tune"])
    assert "resnet18.toml" in STUDIES
    for name in STUDIES:
        result = CliRunner().invoke(app, ["tune", str(studies / name), "--dry-run"], catch_exceptions=False)
        assert result.exit_code == 0, (name, result.output)
        assert f"because TensorRT {version}" in result.output
        assert "builder_optimization_level" in result.output
