"""How often the default accuracy rule fails an honest output, and how often it passes a damaged one.

    python scripts/benchmarks/accuracy_rates.py out/accuracy [MODEL...] [--seed N] [--list]

The folder holds real models' outputs, from accuracy_outputs.py. Each output is judged over its four samples, as a
study would judge it: as it is, and mixed with far larger values in several layouts. Damage is done to the FP16 output,
and spares those larger values. `--list` prints each wrong decision.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from optroute.accuracy.comparison import Mismatch, Sample
from optroute.accuracy.detections import Detections
from optroute.accuracy.metrics import DEFAULT_METRIC, METRICS, difference
from optroute.accuracy.pool import Pool

Rng = np.random.Generator
Layout = Callable[[np.ndarray, np.ndarray, Rng], np.ndarray]
SAMPLES = 4
RULES = ("row-l2", DEFAULT_METRIC)
THRESHOLD = METRICS[DEFAULT_METRIC].threshold
HONEST = ("fp16", "fp16-mixed")
OVERFLOWS = ("flan-t5", "fp16")
LARGEST_DAMAGED = 2**14
"""Larger outputs are cut to this many values before they are mixed and damaged, to save time."""


def masked(share: float, fill: float) -> Layout:
    return lambda small, _, rng: np.where(rng.random(small.shape) < share, fill, small)


def huge_channels(small: np.ndarray, large: np.ndarray, rng: Rng) -> np.ndarray:
    return np.insert(small, rng.integers(small.shape[-1], size=2), large[..., [0, -1]], axis=-1)


LAYOUTS: dict[str, Layout] = {
    "as it is": lambda small, large, rng: small,
    "joined": lambda small, large, rng: np.concatenate([large, small], axis=rng.integers(1, small.ndim)),
    "interleaved": lambda small, large, rng: np.stack([large, -large, small], -1).reshape(len(small), -1),
    "huge channels": huge_channels,
    "a tenth masked": masked(0.1, -1e4),
    "most masked": masked(0.7, float(np.finfo(np.float32).min)),
}
DAMAGE: dict[str, Callable[[np.ndarray, Rng], np.ndarray]] = {
    "zeros": lambda values, rng: 0 * values,
    "wrong sign": lambda values, rng: -values,
    "a quarter too small": lambda values, rng: 0.75 * values,
    "shuffled": lambda values, rng: rng.permuted(values.ravel()).reshape(values.shape),
    "noise of 30%": lambda values, rng: values * rng.normal(1, 0.3, values.shape),
}


def error(rule: str, name: str, outputs: list[np.ndarray], references: list[np.ndarray]) -> float:
    """Of the first sample that fails, or else of the worst."""
    worst, pool = 0.0, Pool([name], ({name: reference} for reference in references))
    for output, reference in zip(outputs, references, strict=True):
        sample = pool.with_peers(Sample({name: output}, {name: reference}))
        try:
            worst = max(worst, difference(rule, name, sample).error)
        except Mismatch:
            return np.inf
        if worst >= THRESHOLD:
            break
    return worst


def laid_out(layout: Layout, small: list[np.ndarray], source: list[np.ndarray], seed: int) -> list[np.ndarray]:
    """The larger values are 1,000 times those of `source`. One seed gives one layout."""
    return [layout(a, 1000 * b, np.random.default_rng(seed)) for a, b in zip(small, source, strict=True)]


def regions(name: str, reference: np.ndarray, rng: Rng) -> Iterator[tuple[str, tuple]]:
    """A detector's head is damaged in its scores alone."""
    scores = {"head": np.s_[:, 4:], "rows": np.s_[..., 4:], "flat head": np.s_[:, np.arange(9500) % 95 >= 4]}
    yield "all of it", scores.get(name, np.s_[:,])
    if name in ("hidden", "inner"):
        yield "one token", np.s_[0, rng.integers(1, 6)]
        yield "one channel", np.s_[..., rng.choice(np.flatnonzero(np.abs(reference).max((0, 1)) > 0.05))]
    elif len(reference) > 1:
        yield "one item", np.s_[1,]


def cases(name: str, reference: list[np.ndarray], honest: list[np.ndarray], seed: int) -> Iterator[tuple]:
    """Layout, region, damage, outputs and references."""
    rng = np.random.default_rng(seed)
    for layout_name, layout in LAYOUTS.items():
        references = laid_out(layout, reference, reference, seed)
        yield layout_name, "", "none", laid_out(layout, honest, honest, seed), references
        for region_name, region in regions(name, reference[0], rng):
            for damage_name, damage in DAMAGE.items():
                damaged = [output.copy() for output in honest]
                for output in damaged:
                    output[region] = damage(output[region], rng)
                outputs = laid_out(layout, damaged, honest, seed)
                if is_damaged(outputs, laid_out(layout, honest, honest, seed), honest, region):
                    yield layout_name, region_name, damage_name, outputs, references


def is_damaged(outputs: list[np.ndarray], intact: list[np.ndarray], honest: list[np.ndarray], region: tuple) -> bool:
    """A mask can cover the damage, and a shuffle can change little. A tenth of the region's norm must have changed."""
    changes = (
        np.linalg.norm(a - b) / np.linalg.norm(c[region]) for a, b, c in zip(outputs, intact, honest, strict=True)
    )
    return max(changes) > 0.1


def measure(file: Path, seed: int) -> Iterator[dict[str, object]]:
    arrays = np.load(file)
    for name in dict.fromkeys(key.split("/")[1] for key in arrays):
        precisions = ("fp32", *HONEST, "bf16", "int8")
        real = {p: [arrays[f"{p}/{name}/{n}"].astype(np.float64) for n in range(SAMPLES)] for p in precisions}
        for precision in precisions[1:]:
            errors = {rule: error(rule, name, real[precision], real["fp32"]) for rule in RULES}
            group = "fp16, overflowing" if (file.stem, precision) == OVERFLOWS else precision
            yield {"model": file.stem, "output": name, "group": group, **errors}
            if name == "head":
                pairs = (Sample({"y": a}, {"y": b}) for a, b in zip(real[precision], real["fp32"], strict=True))
                unmatched = max(Detections("y").compare(pair).error for pair in pairs)
                print(f"{file.stem} in {precision}, under --detections: {unmatched:.0%} of the boxes lack a partner")
        honest = real["fp16-mixed" if file.stem == OVERFLOWS[0] else "fp16"]
        kept = np.s_[:, : max(1, honest[0].shape[1] * LARGEST_DAMAGED // honest[0].size)]
        reference, honest = ([tensor[kept] for tensor in side] for side in (real["fp32"], honest))
        for layout, region, damage, outputs, references in cases(name, reference, honest, seed):
            if damage != "none" or layout != "as it is":
                errors = {rule: error(rule, name, outputs, references) for rule in RULES}
                group = "fp16, among larger values" if damage == "none" else f"damaged: {region}"
                yield {"model": file.stem, "output": name, "group": group, "layout": layout, "damage": damage, **errors}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--list", action="store_true")
    arguments = parser.parse_args()
    files = [arguments.folder / f"{name}.npz" for name in arguments.models] or sorted(arguments.folder.glob("*.npz"))
    table = pd.DataFrame(row for file in files for row in measure(file, arguments.seed))
    passed = pd.DataFrame({f"pass {rule}": table[rule] < THRESHOLD for rule in RULES})
    if arguments.list:
        is_honest = table.group.isin([*HONEST, "fp16, among larger values"])
        is_wrong = np.where(passed.iloc[:, -1], table.group.str.startswith("damaged"), is_honest)
        print(table[is_wrong].fillna("").to_string(index=False))
    print(passed.assign(cases=1).groupby(table.group).sum().to_string())
    real = passed.iloc[:, -1][table.layout.isna()].groupby([table.model, table.group])
    print(real.agg(lambda each: f"{each.sum()} of {len(each)}").unstack().fillna("").to_string())


if __name__ == "__main__":
    main()
