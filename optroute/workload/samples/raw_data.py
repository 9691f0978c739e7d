"""What to say to somebody who gives images or texts where tensors are wanted."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from optroute.errors import InputError

_IMAGES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")
_IMAGE_LOADER = """\
from pathlib import Path
import numpy as np
from PIL import Image

def samples():
    for file in sorted(Path({folder!r}).rglob({pattern!r})):
        image = Image.open(file).convert("RGB").resize((224, 224))
        pixels = (np.asarray(image) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        yield pixels.transpose(2, 0, 1)[None]"""
_TEXT_LOADER = """\
import csv
from transformers import AutoTokenizer

def samples():
    tokenizer = AutoTokenizer.from_pretrained("YOUR-MODEL")
    with open({file!r}, encoding="utf-8-sig", newline="") as file:
        for row in csv.DictReader(file, delimiter={delimiter!r}):
            sample = tokenizer(row["text"], truncation=True, return_tensors="np")
            yield sample, [int(row["label"])]"""


def refuse_raw_data(root: Path, files: Iterable[Path]) -> None:
    """Only the user knows the transform or the tokeniser that the model was trained with."""
    suffixes = {file.suffix.lower(): file for file in files}
    if image := next((suffixes[suffix] for suffix in _IMAGES if suffix in suffixes), None):
        found, own = f"{root} holds images", "size and normalisation"
        loader = _IMAGE_LOADER.format(folder=str(root), pattern=f"*{image.suffix}")
    elif table := suffixes.get(".csv") or suffixes.get(".tsv"):
        found, own = f"{table} is a table", "tokeniser and columns"
        loader = _TEXT_LOADER.format(file=str(table), delimiter="\t" if table.suffix.lower() == ".tsv" else ",")
    else:
        return
    raise InputError(
        f"{found}, and the model takes tensors. Save this as loader.py, put in your own {own}, and give "
        f"--inputs loader.py:samples\n\n{loader}"
    )
