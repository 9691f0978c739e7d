"""The notebooks run as they are, but for the sizes in their cell tagged `parameters`."""

import shutil

import pytest

from tests.support.program import ROOT

# A GPU machine may have only what the gpu tests need.
nbformat = pytest.importorskip("nbformat")
NotebookClient = pytest.importorskip("nbclient").NotebookClient

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
SMALL = "BUDGET, STOP_AT, TRIALS, SEEDS, LIVE_TRIALS, LIVE_SEEDS = '10m', 0, 4, 1, 2, 1"


def kinds_of_output(notebook):
    return {kind for cell in notebook.cells for output in cell.get("outputs", ()) for kind in output.get("data", ())}


@pytest.mark.parametrize("file", NOTEBOOKS, ids=lambda file: file.stem)
def test_a_notebook_is_stored_with_its_outputs(file):
    notebook = nbformat.read(file, as_version=4)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert "image/svg+xml" in kinds_of_output(notebook)


@pytest.mark.parametrize("file", NOTEBOOKS, ids=lambda file: file.stem)
def test_a_notebook_runs(file, tmp_path, monkeypatch, without_gpu):
    for name, value in {"PYTHONPATH": str(ROOT), "IPYTHONDIR": str(tmp_path / "ipython"), **without_gpu}.items():
        monkeypatch.setenv(name, value)
    for name in ("notebooks", "studies"):
        shutil.copytree(ROOT / name, tmp_path / name)
    notebook = nbformat.read(file, as_version=4)
    for cell in notebook.cells:
        if "parameters" in cell.metadata.get("tags", ()):
            cell.source += f"\n{SMALL}"
    NotebookClient(notebook, timeout=500, startup_timeout=200).execute(cwd=str(tmp_path / "notebooks"))
    assert {"image/svg+xml", "text/html"} <= kinds_of_output(notebook)


IN_CELLS = """
import numpy as np, optroute

def rows():
    for batch in np.random.default_rng(0).normal(size=(40, 4, 32)).astype("float32"):
        yield {"x": batch, "<b>": batch}

def agreement(outputs, reference):
    return float(np.mean(outputs["y"].argmax(-1) == reference["y"].argmax(-1)))

def largest_gap(outputs, reference):
    return float(np.abs(outputs["y"] - reference["y"]).max())

given = dict(inputs=rows, max_drop="10%", score=agreement, accuracy_function=largest_gap, threshold=0.01)
result = optroute.tune("model.onnx", "study", backend="onnxruntime", trials=1, duration="1ms", warm_up="1ms", **given)
assert result.verdict == "no-gain"
assert len(result.record["winner"]["accuracy"]["outputs"]) == 2
"""


def test_functions_from_a_cell_tune_a_model_under_one_display_that_is_updated(model, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("IPYTHONDIR", str(model.parent / "ipython"))
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(IN_CELLS)])
    NotebookClient(notebook, timeout=500, startup_timeout=200).execute(cwd=str(model.parent))
    (shown,) = (output.data["text/html"] for output in notebook.cells[0].outputs if "data" in output)
    assert "The run has ended: spent" in shown
    assert "Goal: the " in shown
    assert "&lt;b&gt;" in shown
    assert "<b>" not in shown
