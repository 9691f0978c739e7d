"""Score the samplers on invented landscapes and on the recorded GPU studies.

    python -m scripts.benchmarks.samplers [PROBLEM...] [--samplers auto,tpe] [--seeds 12] [--width 7]

A score is the share of the attainable gain, on a log scale, that the recommended route has without its noise. Each
figure is a mean over the seeds, with its standard error. A PROBLEM may be a pattern, such as 'gpu:*'.
"""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import partial

import pandas as pd

from optroute.samplers import make_sampler
from optroute.samplers.history import History, Observation
from optroute.space import Key
from scripts.benchmarks import landscapes
from scripts.benchmarks.landscapes import Problem
from scripts.benchmarks.search_figures import builds_until_most, slow_share
from scripts.recorded_studies import shipped_studies


def problems(with_prior: bool) -> dict[str, Callable[[int], Problem]]:
    recorded = {f"gpu:{study.name}": partial(landscapes.recorded, study, with_prior) for study in shipped_studies()}
    return {**{make.__name__.replace("_", "-"): make for make in landscapes.OWN}, **recorded}


def run(problem: Problem, name: str, seed: int, width: int = 1) -> dict[str, float]:
    """One search, in which `width` routes are being built at any time."""
    sampler, space = make_sampler(name, seed), problem.space
    first, seen, truths, pending = list(map(space.encode, problem.first)), list[Observation](), [], list[Key]()
    while True:
        seconds = problem.seconds and problem.seconds - sum(each.seconds for each in seen)
        while len(pending) < (width if seen else 1) and (left := problem.trials - len(seen) - len(pending)):
            history = History(space, tuple(seen), tuple(pending), left, seconds)
            if not (key := next(filter(history.is_new, first if seen else ()), None) or sampler.propose(history)):
                break
            pending.append(key)
        if not pending:
            break
        answer = problem.answer_to(key := pending.pop(0))
        if seconds is not None and answer.seconds > seconds:
            break
        seen.append(Observation(key, answer.cost, answer.failure, answer.seconds))
        truths.append(answer.true_cost or answer.cost or math.nan)
    best, speedups = sampler.rank(History(space, seen))[0], [truths[0] / truth for truth in truths]
    attainable = math.log(truths[0] / problem.best)
    return {
        "score": math.log(speedups[best]) / attainable if attainable else math.nan,
        "builds to 90%": (speedups[best] > 1 and builds_until_most(speedups, speedups[best])) or math.nan,
        "slow share": slow_share(speedups),
        "changes": len(space.changes(seen[best].key)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("problems", nargs="*", metavar="PROBLEM", default=["*"])
    parser.add_argument("--samplers", default="auto,tpe,cma,genetic,random")
    parser.add_argument("--seeds", type=int, default=12)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--width", type=int, default=1, help="how many routes are built at once")
    parser.add_argument(
        "--no-prior", action="store_true", help="search the GPU studies without the other models' prior"
    )
    given = parser.parse_args()
    known = problems(with_prior=not given.no_prior)
    if not (chosen := [name for name in known if any(fnmatchcase(name, each) for each in given.problems)]):
        parser.error(f"choose among {', '.join(known)}")
    seeds = range(given.first_seed, given.first_seed + given.seeds)
    for name in chosen:
        for sampler in given.samplers.split(","):
            runs = pd.DataFrame(run(known[name](seed), sampler, seed, given.width) for seed in seeds)
            runs = runs.dropna(axis="columns", how="all")  # A study without a gain has no score.
            figures = (f"{figure} {runs[figure].mean():5.2f} ±{runs[figure].sem():.2f}" for figure in runs)
            print(f"{name:26} {sampler:8}", *figures, sep="  ", flush=True)


if __name__ == "__main__":
    main()
