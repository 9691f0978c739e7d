"""Embeddings compared as their users use them: pooled over the tokens, and by direction."""

from __future__ import annotations

import numpy as np

from optroute.accuracy.comparison import Difference, Tensors
from optroute.errors import InputError
from optroute.text import suggestion


def pooled_cosine(actual: np.ndarray, expected: np.ndarray, inputs: Tensors, mask: str | None) -> Difference:
    """1 minus the cosine in the worst row. An output of fewer than three dimensions is pooled already."""
    if expected.ndim >= 3:
        kept = kept_tokens(expected.shape, inputs, mask)
        # A sum has the direction of the mean.
        actual, expected = ((t if kept is None else t * kept[..., None]).sum(axis=-2) for t in (actual, expected))
    ours, theirs = (np.linalg.norm(vectors, axis=-1) for vectors in (actual, expected))
    cosines = np.where(ours * theirs > 0, (actual * expected).sum(axis=-1) / (ours * theirs), ours == theirs)
    row = np.unravel_index(cosines.argmin(), cosines.shape)
    error = 0.0 if np.array_equal(actual, expected) else max(0.0, 1 - float(cosines[row]))
    return Difference(error, f"[{', '.join(map(str, row))}]" if cosines.size > 1 else None)


def kept_tokens(shape: tuple[int, ...], inputs: Tensors, name: str | None) -> np.ndarray | None:
    """By the input `name`, or else by the attention mask that fits an output of this shape, if there is one."""
    if name is None:
        masks = [key for key, tensor in inputs.items() if "mask" in key.lower() and tensor.shape == shape[:-1]]
        if not masks:
            return None
        name = min(masks, key=lambda key: ("att" not in key.lower(), len(key)))
    if name not in inputs:
        raise InputError(f"The model has no input {name!r} to serve as the mask. {suggestion(name, inputs)}")
    if (mask := inputs[name]).shape != shape[:-1]:
        raise InputError(f"The mask {name!r} has the shape {mask.shape}, and the tokens {shape[:-1]}. Name another.")
    return mask == mask.max()  # Ones among zeros, or in an additive mask zeros among large negative numbers.
