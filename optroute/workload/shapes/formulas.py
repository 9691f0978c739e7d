"""Dimensions whose name is a formula of others, as a decoder's mask is `past + new` long."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache


def worked_out(dim: str, sizes: Mapping[str, int]) -> int | None:
    """None for a plain name, and for a formula that these sizes do not settle."""
    if dim.isidentifier() or "**" in dim:  # A tower of powers would take for ever.
        return None
    return _evaluated(dim, tuple((name, size) for name, size in sizes.items() if name != dim and name in dim))


@lru_cache(maxsize=4096)
def _evaluated(formula: str, terms: tuple[tuple[str, int], ...]) -> int | None:
    if not terms:
        return None
    import onnx_ir  # Workers that only time can do without it.

    try:
        size = onnx_ir.SymbolicDim(formula).evaluate(dict(terms))
    except (ValueError, TypeError, ZeroDivisionError, RecursionError):  # A name may be any text.
        return None
    return size if isinstance(size, int) and size >= 0 else None
