"""How well a finished study spent its builds.

    python -m scripts.benchmarks.search_figures STUDY...

A STUDY is a study's folder or its table of trials.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from optroute.report.table import trials_table
from optroute.report.view import View


def builds_until_most(speedups: Sequence[float], final: float) -> int | None:
    """The first trial with 90% of the final gain. The default is the first build, and a failure is NaN."""
    return next((at for at, speedup in enumerate(speedups, 1) if speedup - 1 >= 0.9 * (final - 1)), None)


def slow_share(speedups: Sequence[float]) -> float:
    """The share of the trials that ran over 10% slower than the default."""
    return float(np.mean(np.array(speedups) < 1 / 1.1))


def main(sources: list[str]) -> None:
    if not sources:
        sys.exit(__doc__)
    for source in map(Path, sources):
        view = View.of(source) if source.is_dir() else None
        table = (
            trials_table(view) if view else (pd.read_parquet if source.suffix == ".parquet" else pd.read_csv)(source)
        )
        if "speedup" not in table or table["speedup"].isna().all():
            sys.exit(f"{source} has no speed-ups over a default route.")
        speedups, finals = table["speedup"].tolist(), {"the best trial's": table["speedup"].max()}
        if view and view.record and view.record.verdict == "faster":
            finals["the confirmed"] = view.record.speedup.estimate
        print(f"{source}: {len(speedups)} trials, of which {table['speedup'].isna().sum()} failed")
        for name, final in finals.items():
            print(f"  Builds until 90% of {name} gain, {final:.3f}×: {builds_until_most(speedups, final) or 'never'}")
        print(f"  Trials over 10% slower than the default: {slow_share(speedups):.0%}")


if __name__ == "__main__":
    main(sys.argv[1:])
