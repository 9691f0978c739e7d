"""Setting a goal up: which rows steer and which judge, and whether the rows and the score can show it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from operator import attrgetter

import numpy as np

from optroute.accuracy.comparison import Mismatch, Sample, fingerprint
from optroute.accuracy.drop import GROUPS, can_show, rows_needed
from optroute.accuracy.gate import AccuracyGate
from optroute.accuracy.goal import SCORE, Goal, points, size_of
from optroute.accuracy.scores import IGNORED, TopClass, UserScore
from optroute.errors import InputError
from optroute.text import counted
from optroute.workload import tensors
from optroute.workload.samples.labels import load_labels
from optroute.workload.types import Case, Role, Workload

_SEARCH_SHARE, _MOST_SEARCH_ROWS = 1 / 5, 2000
"""The goal has no bearing on the split, so rows that steered a study never judge its result under another goal."""
_FORM = (
    "It must take a dict of each output's rows by name, and the rows' labels, and return one number. "
    "Without labels, it gets the reference's outputs in their place."
)


def rows_to_give(goal: float, has_labels: bool) -> int:
    """The size of a set that leaves enough rows held out."""
    held_out = rows_needed(goal, has_labels)
    return min(math.ceil(held_out / (1 - _SEARCH_SHARE)), held_out + _MOST_SEARCH_ROWS)


def split_for(goal: Goal, workload: Workload) -> Workload:
    """The samples' hashes decide their roles, so a set that is sorted by class is split as well as a shuffled one."""
    if workload.provenance["synthetic"]:
        raise InputError("--max-drop is about a score on your data. Give that with --inputs.")
    cases = sorted(workload.distinct("search", "held-out"), key=attrgetter("digest"))
    if not cases[1:]:
        raise InputError(
            "--max-drop holds most samples out of the search, and --inputs gives only one. Give the rows in batches "
            "of the size that you serve, or name that shape with --shapes, and they are cut into such batches."
        )
    if isinstance(goal.score, TopClass):
        _require_classes(goal.score, workload)
    cases = list(_with_uncounted_rows(cases, isinstance(goal.score, TopClass) and goal.score.has_labels))
    if sum(_counted_rows(case) > 0 for case in cases) < 2:
        raise InputError(
            "--max-drop holds most rows out of the search, and at most one sample has rows that count. "
            f"A row does not count if it repeats another, or if its label is {IGNORED}. Give more samples."
        )
    found = {case.digest: (role, case.uncounted) for case, role in zip(cases, roles_for(cases), strict=True)}

    def split(case: Case) -> Case:
        role, uncounted = found[case.digest]
        return replace(case, role=role, uncounted=uncounted)

    workload = replace(workload, cases=tuple(case if case.role == "range" else split(case) for case in workload.cases))
    return replace(workload, notes=(*workload.notes, *_too_small(goal, workload)))


def roles_for(cases: Sequence[Case]) -> list[Role]:
    """The first cases steer the search, and at least one row that counts is among them."""
    ends = list(accumulate(map(_counted_rows, cases)))
    most = max(next(filter(None, ends)), min(_SEARCH_SHARE * ends[-1], _MOST_SEARCH_ROWS))
    return ["search" if end <= most else "held-out" for end in ends]


def settled(gate: AccuracyGate, goal: Goal, workload: Workload) -> tuple[AccuracyGate, str, list[str]]:
    """The gate once the references have been scored, with a line on their score and any warnings."""
    cases, tally, steering = workload.distinct("search", "held-out"), goal.score.tally(), goal.score.tally()
    squares: dict[str, float] = {}
    for case in cases:
        reference = tensors.load(case.reference)
        whole = Sample(reference, reference, tensors.load(case.inputs), labels=load_labels([case]))
        if sample := whole._replace(uncounted=case.uncounted).for_a_score():
            for each in (tally, steering) if case.role == "search" else (tally,):
                each.add(sample, sample.labels)
        squares = {name: squares.get(name, 0.0) + size_of(each) ** 2 / len(cases) for name, each in reference.items()}
    try:
        own = tally.reference()
    except Mismatch as mismatch:
        raise InputError(f"On the reference's outputs, the score {mismatch}. {_FORM}") from None
    try:
        steering.drop()
    except Mismatch as mismatch:
        raise InputError(
            f"On the {counted(steering.rows, 'row')} of the search, or on a part of them, the score {mismatch}. "
            f"Let it take any part of the set. Parts hold whole samples once the search has {GROUPS} of them."
        ) from None
    if not (read := sorted(tally.outputs)):
        raise InputError(f"The score reads none of the model's outputs. {_FORM}")
    warnings, by_chance = [], tally.by_chance()
    if is_blind := by_chance >= own - goal.max_drop:
        cure = "a higher score is better" if isinstance(goal.score, UserScore) else "the set has several classes"
        warnings.append(
            f"The score cannot tell a wrong result: the reference scores {own:.4g}, and outputs that ignore their "
            f"inputs score {by_chance:.4g}. So each sample must pass its own check as well. Check that {cure}"
            f"{', and that the labels are in the order of the rows' * goal.score.has_labels}."
        )
    if abs(own) > 1:
        warnings.append(
            f"The score of {own:.4g} may fall by {goal.max_drop:g}. If it is in per cent, divide it by 100."
        )
    is_shown = not is_blind and can_show(goal.max_drop, _rows(workload, "held-out"))
    score = replace(goal.score, outputs=read) if isinstance(goal.score, UserScore) else goal.score
    goal = replace(goal, score=score, sizes={name: squares[name] ** 0.5 for name in read}, is_shown=is_shown)
    kept = {name: rule for name, rule in gate.rules.items() if not (is_shown and name in goal.replaces & set(read))}
    line = (
        f"Goal: the {goal.describe()['metric']} of {' and '.join(map(repr, read))} may fall by {points(goal.max_drop)} "
        f"from the reference's {100 * own:.1f}. {_rows(workload, 'search'):,} rows steer the search, and "
        f"{_rows(workload, 'held-out'):,} judge the finalists."
    )
    return replace(gate, rules={**kept, SCORE: goal}), line, warnings


def _with_uncounted_rows(cases: Sequence[Case], needs_class: bool) -> Iterator[Case]:
    """A row counts where it first comes. The search takes the first cases, so none of its rows judges a finalist."""
    seen: set[bytes] = set()
    for case in cases:
        inputs, labels, uncounted = tensors.load(case.inputs).values(), load_labels([case]), set()
        for row in range(case.rows):
            own = (tensor[row] if tensor.shape[:1] == (case.rows,) else tensor for tensor in inputs)
            content = b"".join(map(fingerprint, own))
            if content in seen or (needs_class and np.all(np.equal(labels[row], IGNORED))):
                uncounted.add(row)
            seen.add(content)
        yield replace(case, uncounted=frozenset(uncounted))


def _require_classes(score: TopClass, workload: Workload) -> None:
    """As far as the model declares its classes, wrong labels are refused before the references take their time."""
    spec, classes = next(spec for spec in workload.model.outputs if spec.name == score.output), math.inf
    if spec.dims and spec.is_confirmed and not any(isinstance(dim, str) for dim in spec.dims[1:][-1:]):
        size = spec.dims[score.axis_in(spec.dims)]
        classes = size if isinstance(size, int) else classes
    for number, case in enumerate(workload.cases, 1):
        try:
            score.numbered(load_labels([case]), classes)
        except InputError as error:
            raise InputError(f"Sample {number:,}: {error}") from None


def _too_small(goal: Goal, workload: Workload) -> list[str]:
    if (held_out := _rows(workload, "held-out")) >= rows_needed(goal.max_drop, goal.score.has_labels):
        return []
    effect = "No route could prove it, so each sample must pass its own check as well."
    if can_show(goal.max_drop, held_out):
        effect = "A route that meets it may be turned down for lack of proof."
    return [
        f"The set is too small to show a goal of {points(goal.max_drop)}: it has "
        f"{_rows(workload, 'search') + held_out:,} distinct rows that count, and "
        f"{rows_to_give(goal.max_drop, goal.score.has_labels):,} would do. {effect}"
    ]


def _rows(workload: Workload, role: Role) -> int:
    return sum(map(_counted_rows, workload.distinct(role)))


def _counted_rows(case: Case) -> int:
    return case.rows - len(case.uncounted)
