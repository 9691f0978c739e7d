"""How often a route passes --max-drop when its true drop is half the goal, and when it is twice the goal.

    python -m scripts.benchmarks.simulate_goal [--runs 1000] [--goals 0.005,0.01,0.03] [--seed 0]

Each run draws a set of the size that optroute asks for, and optroute's own split and rule for a finalist judge it.
The first must pass nine times in ten, and the second at most once in twenty. The exit status says whether they do.
"""

from __future__ import annotations

import argparse
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from optroute.accuracy.comparison import Sample
from optroute.accuracy.drop import rows_needed
from optroute.accuracy.functions import Function
from optroute.accuracy.gate import AccuracyGate
from optroute.accuracy.goal import SCORE, Goal
from optroute.accuracy.scores import TopClass, UserScore
from optroute.evaluation.goal import roles_for, rows_to_give
from optroute.workload.types import Case

CLASSES, ACCURACY = 4, 0.8


def accuracy(outputs, labels):
    return np.mean(outputs["y"].argmax(-1) == labels)


def agreement(outputs, reference):
    return accuracy(outputs, reference["y"].argmax(-1))


SCORES = {
    "Agreement, without labels": (TopClass("y", False), 1),
    "Accuracy, changed answers equal to the drop": (TopClass("y", True), 1),
    "Accuracy, changed answers three times the drop": (TopClass("y", True), 3),
    "A user's score, without labels": (UserScore(Function.in_memory(agreement), False, ["y"]), 1),
    "A user's score, changed answers equal to the drop": (UserScore(Function.in_memory(accuracy), True, ["y"]), 1),
    "A user's score, changed answers three times the drop": (UserScore(Function.in_memory(accuracy), True, ["y"]), 3),
}


def held_out_rows(goal: Goal) -> tuple[int, list[int]]:
    """The size of the set that optroute asks for, and those of its rows that judge."""
    rows = rows_to_give(goal.max_drop, goal.score.has_labels)
    roles = roles_for([Case(Path(), Path(), {"x": (1,)}, "search", "")] * rows)
    assert roles.count("held-out") >= rows_needed(goal.max_drop, goal.score.has_labels)
    return rows, [row for row, role in enumerate(roles) if role == "held-out"]


def share_passed(name: str, max_drop: float, true_drop: float, runs: int, seed: int) -> float:
    (score, changed), rng = SCORES[name], np.random.default_rng(seed)
    goal = Goal(max_drop, score)
    rows, held_out = held_out_rows(goal)
    gate, one_hot = AccuracyGate({SCORE: replace(goal, sizes={"y": 1.0})}), np.eye(CLASSES, dtype=np.float32)
    lost, gained = true_drop * (changed + 1) / 2, true_drop * (changed - 1) / 2
    right, passed = ACCURACY if score.has_labels else 1.0, 0
    for _ in range(runs):
        labels, luck = rng.integers(CLASSES, size=rows)[held_out], rng.random(rows)[held_out]
        was_right, is_right = luck < right, (luck >= lost) & (luck < right + gained)
        before, now = ({"y": one_hot[(labels + ~each) % CLASSES]} for each in (was_right, is_right))
        sample = Sample(now, before, {"x": luck}, role="held-out", labels=labels)
        passed += gate.report([sample], scored="held-out")["passed"]
    return passed / runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--goals", default="0.005,0.01,0.03")
    parser.add_argument("--seed", type=int, default=0)
    arguments, is_met = parser.parse_args(), True
    print(
        "| Score | Goal | Rows asked for | Passes at half the goal | Passes at twice the goal |\n|---|---|---|---|---|"
    )
    for name, (score, _) in SCORES.items():
        for goal in map(float, arguments.goals.split(",")):
            good, bad = (share_passed(name, goal, by * goal, arguments.runs, arguments.seed) for by in (0.5, 2))
            print(f"| {name} | {goal:.1%} | {rows_to_give(goal, score.has_labels):,} | {good:.1%} | {bad:.1%} |")
            is_met &= good >= 0.9 and bad <= 0.05
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
