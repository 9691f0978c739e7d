"""Real text and photographs, from what Python and scikit-image ship."""

from __future__ import annotations

import re
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from numpy.typing import ArrayLike

import optroute  # noqa: F401 (it turns the libraries' telemetry off)

PHOTOGRAPHS = ("astronaut.png", "chelsea.png", "coffee.png", "motorcycle_left.png", "rocket.jpg")
_MEAN, _DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def passages(count: int, paragraphs: int) -> list[str]:
    """Prose from Python's language reference. No paragraph comes twice."""
    blocks = (block for topic in sorted(topics) for block in topics[topic].split("\n\n"))
    prose = dict.fromkeys(" ".join(block.split()) for block in blocks if re.fullmatch(r"[A-Z].{80,}\.", block, re.S))
    return list(map(" ".join, np.random.default_rng(0).choice(list(prose), (count, paragraphs), replace=False)))


def tokenised(
    repository: str, batches: int, shape: tuple[int, int], paragraphs: int = 1
) -> list[dict[str, np.ndarray]]:
    """Each row is so many paragraphs, cut or padded to the shape."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    tokenizer.enable_truncation(shape[1])
    tokenizer.enable_padding(length=shape[1])
    texts = tokenizer.encode_batch(passages(batches * shape[0], paragraphs))
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    arrays = {name: np.array([getattr(text, field) for text in texts], np.int64) for name, field in fields.items()}
    return [{name: array[at::batches] for name, array in arrays.items()} for at in range(batches)]


def data_of(package: str, project: str) -> Path:
    if (found := find_spec(package)) is None:
        raise SystemExit(f"The photographs come with {project}. Run: pip install --no-deps {project}")
    return Path(str(found.origin)).with_name("data")


def crops(
    batches: int,
    batch_size: int,
    files: Sequence[Path] = (),
    mean: ArrayLike = _MEAN,
    deviation: ArrayLike = _DEVIATION,
) -> list[dict[str, np.ndarray]]:
    """Random squares of the photographs in turn, half of them mirrored, as an ImageNet model takes them."""
    from PIL import Image

    files = files or [data_of("skimage", "scikit-image") / name for name in PHOTOGRAPHS]
    photographs, rng = [Image.open(file).convert("RGB") for file in files], np.random.default_rng(0)

    def crop(photograph: Image.Image) -> np.ndarray:
        side = int(rng.uniform(0.7, 1) * min(photograph.size))
        left, top = (rng.integers(size - side + 1) for size in photograph.size)
        pixels = np.asarray(photograph.resize((224, 224), box=(left, top, left + side, top + side)), np.float32) / 255
        return ((pixels[:, :: rng.choice([1, -1])] - mean) / deviation).transpose(2, 0, 1)

    images = np.array([crop(photographs[at % len(photographs)]) for at in range(batches * batch_size)], np.float16)
    return [{"images": batch} for batch in np.split(images, batches)]
