"""Time `optroute report` on a long study of the synthetic 200-knob space. Usage: report_cost.py DIR [TRIALS]"""

import resource
import subprocess
import sys
from pathlib import Path

import numpy as np

import optroute
from optroute.comparison.synthetic import Landscape

CHANGED_SHARE = 0.08


def fill(folder: Path, trials: int) -> None:
    landscape, rng = Landscape(0), np.random.default_rng(0)

    def objective(route: dict[str, int]) -> float:
        answer = landscape.answer_to(tuple(route.values()))
        if answer.cost is None:
            raise optroute.BuildFailed("an invented failure")
        return answer.cost

    routes = [
        {knob.name: int(rng.integers(1, len(knob.values))) for knob in landscape.space if rng.random() < CHANGED_SHARE}
        for _ in range(trials)
    ]
    optroute.minimize(objective, landscape.space, "random", trials, 0, study=folder, confirm=True, first=routes)


def main() -> None:
    folder, trials = Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 5000
    if not folder.exists():
        fill(folder, trials)
    subprocess.run([sys.executable, "-m", "optroute", "report", folder], check=True)
    usage, size = resource.getrusage(resource.RUSAGE_CHILDREN), (folder / "report.html").stat().st_size
    seconds = usage.ru_utime + usage.ru_stime
    print(f"{seconds:.1f} CPU seconds, {usage.ru_maxrss / 1024:.0f} MiB, {size / 1024:.0f} KiB of HTML")


if __name__ == "__main__":
    main()
