"""List the plans of a finished mixed-precision study, each with its latency and error.

    python scripts/benchmarks/precision_trials.py STUDY [SAMPLES]

With a classifier's folder of .npz samples, it also counts how often the delivered model's top class is the original's.
"""

from __future__ import annotations

import sys
from collections import Counter
from pathlib import Path

import numpy as np

import optroute
from optroute.backends.guide import latency_of
from optroute.families.mixed_precision.guide import PREFIX
from optroute.study.storage.reader import StoredStudy


def print_trials(study: StoredStudy) -> None:
    for trial in study.trials:
        parts = Counter(value for name, value in trial.route.items() if name.startswith(PREFIX))
        errors = [found["error"] for found in (trial.accuracy or {}).get("outputs", {}).values()]
        print(
            f"trial {trial.number:3}  {latency_of(trial):8.4f} ms  error {errors}  {trial.failure or 'passed'}  "
            f"built in {trial.build_seconds:.0f} s  {dict(parts)}  {trial.message[:300]}"
        )


def print_agreement(study: Path, samples: Path) -> None:
    from onnxruntime import InferenceSession

    agreed: list[bool] = []
    with optroute.load(study) as tuned:
        original = InferenceSession(tuned.record["workload"]["model"]["path"], providers=["CPUExecutionProvider"])
        for file in sorted(samples.glob("*.npz")):
            inputs = {name: array.astype(np.float32) for name, array in np.load(file).items()}
            (expected,), (actual,) = original.run(None, inputs), tuned(inputs).values()
            agreed.extend(expected.argmax(-1) == actual.argmax(-1))
    print(f"The top class is the original's for {sum(agreed)} of {len(agreed)}.")


if __name__ == "__main__":
    if not sys.argv[1:]:
        sys.exit(__doc__)
    print_trials(StoredStudy(sys.argv[1]))
    if sys.argv[2:]:
        print_agreement(*map(Path, sys.argv[1:3]))
