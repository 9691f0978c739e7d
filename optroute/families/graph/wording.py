"""What a form changes, in a sentence for the record and the report."""

from __future__ import annotations

from optroute.families.graph.sites import MULTI_HEAD, OPSET_23, Sites
from optroute.text import counted

_OPERATORS = {OPSET_23: "ONNX's Attention operator", MULTI_HEAD: "ONNX Runtime's MultiHeadAttention"}


def changes_made(sites: Sites, form: str) -> str:
    """`sites` are those that were rewritten."""
    layers = sites.attention
    guarded = {each.masked_rows for each in layers if each.has_guard}
    changes = {
        f"{_OPERATORS.get(form)} does the work": form in _OPERATORS and any(each.takes(form) for each in layers),
        "one scale follows the product of queries and keys": any(each.scales_first for each in layers),
        "a mask of zeros is gone": any(each.adds_zeros for each in layers),
        "a guard against NaN that no input needs is gone": "none" in guarded,
        "a flag for wholly masked rows takes the place of the guard against NaN": bool(guarded & {"zeros", "uniform"}),
        "the guard against NaN follows the product with the values": "unknown" in guarded,
    }
    made = [change for change, applies in changes.items() if applies]
    listed = f"{', '.join(made[:-1])}, and {made[-1]}" if made[1:] else "".join(made)
    clauses = [f"in {counted(len(layers), 'layer')} of attention, {listed}"] if layers else []
    clauses += ["the last layers compute only the token that the model's head reads"] if sites.readouts else []
    text = "; ".join(clauses)
    return f"{text[0].upper()}{text[1:]}."
