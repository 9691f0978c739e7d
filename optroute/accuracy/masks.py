"""Large constants that stand for "no value", as in masked logits, and say nothing of the scale of the rest."""

from __future__ import annotations

import numpy as np

_BEYOND_FP16, _MASK_IN_FP16 = -1e9, -9e3
_LOWEST_FP16 = float(np.finfo(np.float16).min)
_LOOKED_AT = 4096
_LEAST_SHARE = 0.02
_FAR_LARGER = 10
_ROUNDING = 0.01


def agreed_masks(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Where the reference is masked, and the output as well."""
    repeated = _repeated(actual, expected)
    if repeated.any():  # A causal mask and a padding mask often have different values.
        repeated |= _repeated(actual, np.where(repeated, 0, expected))
    return repeated | _beyond_fp16(actual, expected)


def _beyond_fp16(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """FP16 cannot hold a mask such as FP32's minimum. Whatever masks as well is right."""
    is_mask = expected <= _BEYOND_FP16
    if is_mask.all() or not is_mask.any() or np.abs(expected[~is_mask]).max() > -_MASK_IN_FP16:
        return np.zeros(expected.shape, bool)
    return is_mask & (actual <= _MASK_IN_FP16)


def _repeated(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """The commonest negative value, if it is common, and far larger than is usual for the others."""
    places = np.random.default_rng(0).choice(expected.size, min(expected.size, _LOOKED_AT), replace=False)
    some = expected.flat[places]
    values, counts = np.unique(some[np.isfinite(some) & (some < 0)], return_counts=True)
    if counts.max(initial=0) > max(1, _LEAST_SHARE * len(some)):
        fill = values[counts.argmax()]
        others = np.abs(some[(some != fill) & (some != 0)])
        if len(others) and -fill > _FAR_LARGER * np.median(others):
            overflowed = (actual <= _LOWEST_FP16) & (fill < _LOWEST_FP16)
            return (expected == fill) & (overflowed | (np.abs(actual - fill) <= _ROUNDING * -fill))
    return np.zeros(expected.shape, bool)
