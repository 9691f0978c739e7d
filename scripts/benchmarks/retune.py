"""Does `from_` reach in 35 trials what a cold study reaches in 100, once a fifth of the effects have moved?

The landscapes are synthetic: 200 switches, of which 7 help, 20 harm and 10 fail, with 1% noise.
Run it from the repository's root: python -m scripts.benchmarks.retune
"""

import argparse
import tempfile

import numpy as np

from tests.support.landscapes import Planted


def scores(seed: int) -> list[float]:
    old = Planted.drawn(seed, knobs=200, helpful=7, harmful=20, failing=10)
    new = old.moved(0.2, seed)
    with tempfile.TemporaryDirectory() as folder:
        old.search(100, seed, study=folder)
        warm = new.search(35, seed + 1, from_=folder)
    return [new.score(result) for result in (new.search(100, seed + 1), new.search(35, seed + 1), warm)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=16)
    found = np.array([scores(seed) for seed in range(parser.parse_args().seeds)])
    for name, column in zip(("cold, 100 trials", "cold, 35 trials", "warm, 35 trials"), found.T, strict=True):
        print(f"{name:17} {column.mean():.2f} ±{column.std() / len(column) ** 0.5:.2f}")


if __name__ == "__main__":
    main()
