"""What was measured of the parts, and why each has its precision, in words."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence, Set
from typing import Any

from optroute.families.mixed_precision.planner import FAR, PrecisionPlan
from optroute.families.mixed_precision.types import ATTENTION, Part, Site, Survey
from optroute.precisions import INT8, bits
from optroute.text import counted

_MOST_NAMED = 6


def summary(parts: Sequence[Part], survey: Survey) -> list[str]:
    """Notes for the start of a study."""
    notes = [
        f"Precision: {counted(len(parts), 'part')}, measured on {counted(survey.samples, 'sample')}. "
        f"The search uses {survey.margin:.0%} of the error that is allowed, so that unseen samples pass too."
    ]
    if overflowing := [part.name for part in parts if _overflows(part, survey)]:
        more = f" and {len(overflowing) - _MOST_NAMED} more" if overflowing[_MOST_NAMED:] else ""
        notes.append(f"These parts would overflow in FP16: {', '.join(overflowing[:_MOST_NAMED])}{more}.")
    return notes


def explained(parts: Sequence[Part], plan: PrecisionPlan, survey: Survey, held: Set[str]) -> list[dict[str, Any]]:
    """The record's entry for each part. Figures are rounded, because an exact one can give a sample's value away."""
    largest = survey.planner.largest
    return [
        {
            "name": part.name,
            "nodes": part.label,
            "precision": plan[part.name],
            "reason": "The user pinned it." if part.name in held else _reason(part, plan, survey),
            "share_of_work": round(survey.planner.work[part.name], 4),
            "largest_value": float(f"{largest[part.name]:.2g}") if part.name in largest else None,
            "share_of_threshold": {
                precision: float(f"{share:.2g}")
                for (name, precision), share in survey.sensitivities.items()
                if name == part.name
            },
        }
        for part in parts
    ]


def shares_of_work(
    parts: Sequence[Part], plan: PrecisionPlan, sites: Sequence[Site], survey: Survey
) -> dict[str, float]:
    """By precision, the largest first. Attention counts as INT8 where the `sites` in use have its products."""
    products, shares = {site.node for site in sites if site.kind == ATTENTION}, defaultdict[str, float](float)
    for part in parts:
        shares[INT8 if products.intersection(part.nodes) else plan[part.name]] += survey.planner.work[part.name]
    return {precision: round(shares[precision], 4) for precision in sorted(shares, key=lambda each: -shares[each])}


def _overflows(part: Part, survey: Survey) -> bool:
    return "fp16" in part.choices and survey.planner.overflows(part.name)


def _reason(part: Part, plan: PrecisionPlan, survey: Survey) -> str | None:
    """Why a part is not in fewer bits. None where it has the fewest on offer."""
    planner, now = survey.planner, plan[part.name]
    if not (lower := [value for value in part.choices if bits(value) < bits(now)]):
        return None
    if _overflows(part, survey):
        return f"Its values reach {planner.largest[part.name]:.2g}, and FP16 ends at 65,504."
    best = min(lower, key=lambda value: planner.errors[part.name, value])
    alone = survey.sensitivities.get((part.name, best), 0.0)
    if alone >= survey.margin:
        amount = f"{alone:.0%} of" if alone < 2 else f"{'over ' * (alone >= FAR)}{alone:.2g} times"
        return f"In {best}, it alone causes an error of {amount} the threshold."
    if planner.error(plan | {part.name: best}) > survey.margin:
        return f"In {best}, it is expected to take the plan's error past the margin."
    return f"No trial with it in {best} was both accurate and faster."
