"""How studies spend a short budget, on synthetic devices and in simulated time.

python -m scripts.benchmarks.simulate_budget [--studies 100] [--only WORD] [--min-gain 0]
"""

from __future__ import annotations

import argparse
import logging
import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from scripts.benchmarks.simulated_host import Host, simulated_study

GPU = Host(build=40, later_build=20, timing=1.5, set_up=12, jobs=10, noise=0.005)
QUICK_GPU = Host(build=24, later_build=12, timing=1.5, set_up=12, jobs=7, noise=0.005)
QUICK_BUILDS = Host(build=30, later_build=10, timing=2, set_up=12, jobs=7, noise=0.005)
USUAL_BUILDS = Host(build=45, later_build=18, timing=3, set_up=12, jobs=10, noise=0.005)
SLOW_BUILDS = Host(build=60, later_build=25, timing=3, set_up=12, jobs=14, noise=0.005)
WHOLE_MODEL = Host(build=45, later_build=25, timing=3, set_up=20, jobs=10, noise=0.005, samples=10)
NOISY_CPU = Host(build=2, timing=0.3, jobs=2, noise=0.02)
SLOW_TIMINGS = Host(build=1, timing=2.5, set_up=8, jobs=2, noise=0.02)
MANY_SAMPLES = Host(build=1, timing=0.5, set_up=12, jobs=2, noise=0.02, samples=6)
TRANSFORMER = Host(build=58, later_build=32, timing=1.5, set_up=24, jobs=14, noise=0.005)
SLOW_CHECKS = Host(build=5, timing=1, set_up=166, jobs=2, noise=0.02, samples=60, finalist_checks=3)
SLOW_MODEL = Host(build=3, timing=4, set_up=20, jobs=2, noise=0.02, samples=30, finalist_extra=4, finalist_checks=3)
EXACT_CPU = Host(build=6, timing=0.3)


def no_gain(route: int) -> float:
    return 1.0


def gain_at(planted: int, gain: float) -> Callable[[int], float]:
    return lambda route: gain if route == planted else 1.0


def rising(route: int) -> float:
    """Like a search of precision, whose routes gain more as it goes on: from 1.2 times to nearly 1.4."""
    return 1.4 - 0.2 * math.exp((1 - route) / 10) if route else 1.0


SCENARIOS = {
    "quick builds, 130 s, route 1 gains 5%": (QUICK_BUILDS, 130, gain_at(1, 1.05)),
    "quick builds, 130 s, route 5 gains 5%": (QUICK_BUILDS, 130, gain_at(5, 1.05)),
    "quick builds, 160 s, route 5 gains 5%": (QUICK_BUILDS, 160, gain_at(5, 1.05)),
    "usual builds, 130 s, route 1 gains 5%": (USUAL_BUILDS, 130, gain_at(1, 1.05)),
    "usual builds, 160 s, route 1 gains 5%": (USUAL_BUILDS, 160, gain_at(1, 1.05)),
    "usual builds, 200 s, route 5 gains 5%": (USUAL_BUILDS, 200, gain_at(5, 1.05)),
    "usual builds, 230 s, route 5 gains 5%": (USUAL_BUILDS, 230, gain_at(5, 1.05)),
    "usual builds, 200 s, gains of 20 to 40%": (USUAL_BUILDS, 200, rising),
    "slow builds, 200 s, gains of 20 to 40%": (SLOW_BUILDS, 200, rising),
    "slow builds, 280 s, route 5 gains 5%": (SLOW_BUILDS, 280, gain_at(5, 1.05)),
    "whole model, 240 s, gains of 20 to 40%": (WHOLE_MODEL, 240, rising),
    "whole model, 240 s, route 5 gains 30%": (WHOLE_MODEL, 240, gain_at(5, 1.3)),
    "transformer, 280 s, gains of 20 to 40%": (TRANSFORMER, 280, rising),
    "transformer, 420 s, route 5 gains 5%": (TRANSFORMER, 420, gain_at(5, 1.05)),
    "GPU, 240 s, equal routes": (QUICK_GPU, 240, no_gain),
    "GPU, 240 s, route 5 gains 5%": (QUICK_GPU, 240, gain_at(5, 1.05)),
    "slower GPU, 300 s, equal routes": (GPU, 300, no_gain),
    "slower GPU, 300 s, route 5 gains 5%": (GPU, 300, gain_at(5, 1.05)),
    "noisy CPU, 60 s, equal routes": (NOISY_CPU, 60, no_gain),
    "noisy CPU, 60 s, route 5 gains 5%": (NOISY_CPU, 60, gain_at(5, 1.05)),
    "very noisy CPU, 300 s, equal routes": (replace(NOISY_CPU, noise=0.05), 300, no_gain),
    "noisy CPU, 120 s, route 5 gains 5%": (NOISY_CPU, 120, gain_at(5, 1.05)),
    "slow timings, 60 s, equal routes": (SLOW_TIMINGS, 60, no_gain),
    "slow timings, 60 s, route 1 gains 5%": (SLOW_TIMINGS, 60, gain_at(1, 1.05)),
    "many samples, 75 s, equal routes": (MANY_SAMPLES, 75, no_gain),
    "many samples, 75 s, route 1 gains 20%": (MANY_SAMPLES, 75, gain_at(1, 1.2)),
    "slow checks, 480 s, route 3 gains 150%": (SLOW_CHECKS, 480, gain_at(3, 2.5)),
    "slow checks, 480 s, route 8 gains 150%": (SLOW_CHECKS, 480, gain_at(8, 2.5)),
    "slow model, 240 s, route 1 gains 50%": (SLOW_MODEL, 240, gain_at(1, 1.5)),
    "slow model, 240 s, route 4 gains 50%": (SLOW_MODEL, 240, gain_at(4, 1.5)),
    "exact objective, 60 s, equal routes": (EXACT_CPU, 60, no_gain),
}


def _figures(scenario: str, seed: int, min_gain: float | None) -> tuple[float, ...]:
    host, budget, gain_of = SCENARIOS[scenario]
    with TemporaryDirectory() as folder:
        result, _ = simulated_study(host, budget, gain_of, Path(folder), seed, min_gain=min_gain)
    assert result.record
    study = result.record["study"]
    shares = study["search_seconds"] / budget, 1 - study["spent_seconds"] / budget
    verdict = result.record["confirmation"]["complete"], result.verdict == "faster", result.record["route_credited"]
    is_missed = result.verdict != "faster" and any(gain_of(trial.route["route"]) > 1 for trial in result.trials)
    return study["trials"], *verdict, is_missed, *shares


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--studies", type=int, default=100, help="for each scenario")
    parser.add_argument("--only", default="", help="a word that the scenario's name must have")
    parser.add_argument("--min-gain", type=float, help="as a share, so 0 accepts any gain")
    arguments = parser.parse_args()
    logging.getLogger("optroute").setLevel(logging.ERROR)
    print(
        f"{'':42}{'trials':>7}{'complete':>10}{'faster':>8}{'credited':>10}{'missed':>8}"
        f"{'search':>8}{'least':>7}{'unused':>8}{'most':>7}{'overrun':>9}"
    )
    for scenario in (name for name in SCENARIOS if arguments.only in name):
        figures = np.array([_figures(scenario, seed, arguments.min_gain) for seed in range(arguments.studies)])
        trials, complete, faster, credited, missed, search, unused = figures.T
        print(
            f"{scenario:42}{trials.mean():7.0f}{complete.mean():10.0%}{faster.mean():8.0%}{credited.mean():10.0%}"
            f"{missed.mean():8.0%}{search.mean():8.0%}{search.min():7.0%}{unused.mean():8.1%}{unused.max():7.1%}"
            f"{max(0, -unused.min()) * SCENARIOS[scenario][1]:7.1f} s",
            flush=True,
        )


if __name__ == "__main__":
    main()
