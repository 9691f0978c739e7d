"""References that prove nothing, because a model that ignores its inputs would match them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from optroute.accuracy.comparison import Tensors, fingerprint
from optroute.accuracy.metrics import non_finite

NOT_FINITE = "all NaN or infinite"
_MOST_NAMED = 3


def find_vacuous(references: Iterable[Tensors]) -> dict[str, str]:
    """The outputs whose reference proves nothing, and why."""
    contents: dict[str, list[bytes]] = defaultdict(list)
    blanks: dict[str, set[str]] = defaultdict(set)
    for reference in references:
        for name, tensor in reference.items():
            contents[name].append(fingerprint(tensor))
            blanks[name].add(_blank(tensor))
    reasons = {}
    for name, kinds in blanks.items():
        if all(kinds):
            reasons[name] = f"is {' or '.join(sorted(kinds))} for every sample"
        elif len(contents[name]) > len(set(contents[name])) == 1:
            reasons[name] = "is the same for every sample"
    return reasons


def vacuous_text(reasons: Mapping[str, str]) -> list[str]:
    """One clause for each of the first few outputs."""
    said = [f"the reference of output {name!r} {why}, so it proves nothing" for name, why in reasons.items()]
    more = len(said) - _MOST_NAMED
    return said if more <= 1 else [*said[:_MOST_NAMED], f"the references of {more} more outputs prove nothing"]


def _blank(tensor: np.ndarray) -> str:
    if not tensor.size:
        return "empty"
    if non_finite(tensor).all():
        return NOT_FINITE
    return "all zeros" if tensor.size > 1 and not tensor.any() else ""
