"""Run notebooks, and store their outputs in them. Usage: notebooks.py [NOTEBOOK...]"""

import os
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[1] / "notebooks"


def main() -> None:
    os.environ["PYTHONWARNINGS"] = "ignore:IProgress not found"  # From tqdm, which Optuna imports.
    for file in map(Path, sys.argv[1:]) if sys.argv[1:] else sorted(FOLDER.glob("*.ipynb")):
        notebook = nbformat.read(file, as_version=4)
        NotebookClient(notebook, record_timing=False, coalesce_streams=True).execute(cwd=str(FOLDER))
        nbformat.write(notebook, file)
        print(f"{file.name}: {file.stat().st_size / 1024:.0f} KiB")


if __name__ == "__main__":
    main()
