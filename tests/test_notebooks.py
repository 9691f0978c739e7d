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
