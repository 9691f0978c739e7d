"""Kill a study at random moments, check its folder after each, and resume it.

    python scripts/benchmarks/kills.py --kills 50
    python scripts/benchmarks/kills.py --kills 50 --signal SIGTERM

The compiler is a synthetic shell script. Studies are short, so that kills land in set-up, search, confirmation and
delivery alike; one that ends is given more trials.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import os
import random
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
RESUMABLE = 75
MARK = "OPTROUTE_KILLS"
STUDY = f"""
[command]
build = ["sh", "build.sh", "{{artifact}}", "{{flags}}"]
run = ["sh", "-c", 'sleep 0.02; head -n 1 "$0"', "{{artifact}}"]
[knobs.cost]
values = {list(range(1000, 0, -1))}
default = 1000
flag = "{{value}}"
"""
# Each build leaves a daemon behind, and an artifact large enough for a kill to land while it is copied.
BUILD = """
echo $2 >> builds.log
setsid sleep 600 > /dev/null 2>&1 &
sleep 0.2
[ $(($2 % 7)) = 0 ] && kill -SEGV $$
{ echo $2; head -c 4000000 /dev/zero; } > "$1"
""".lstrip()


class Experiment:
    def __init__(self, folder: Path, stop: signal.Signals) -> None:
        self.folder, self.study, self.stop = folder, folder / "study", stop
        (folder / "study.toml").write_text(STUDY)
        (folder / "build.sh").write_text(BUILD)
        (folder / "builds.log").touch()
        self.finished: list[tuple[int, str, int]] = []
        self.spent = self.whole_run = self.slowest_stop = 0.0
        self.was_delivered = False

    def optroute(self, *arguments: str) -> subprocess.Popen[bytes]:
        environment = {**os.environ, "PYTHONPATH": str(ROOT), "PYTHONUNBUFFERED": "1", MARK: str(self.folder)}
        command = [sys.executable, "-m", "optroute", *arguments]
        return subprocess.Popen(
            command, cwd=self.folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )

    def run(self, trials: int, kill_after: float | None) -> str:
        """Gives the phase in which the run ended."""
        (self.folder / "builds.log").write_text("")
        process = self.optroute(
            "tune", "study.toml", "--study=study", f"--trials={trials}", "--jobs=3", "--sampler=random"
        )
        started = time.monotonic()
        try:
            output = process.communicate(timeout=kill_after)[0].decode()
            self.whole_run = max(time.monotonic() - started, 0.8 * self.whole_run)
        except subprocess.TimeoutExpired:
            signalled = time.monotonic()
            process.send_signal(self.stop)
            output = process.communicate()[0].decode()
            self.slowest_stop = max(self.slowest_stop, time.monotonic() - signalled)
        # SIGTERM, too, kills a Python that has not yet reached the program.
        is_handled = self.stop == signal.SIGTERM and output
        assert process.returncode in (0, RESUMABLE if is_handled else -self.stop), (process.returncode, output)
        assert "Traceback" not in output, output
        self.check(output)
        if process.returncode == 0:
            return "ended"
        told = output.partition("Stopped by a signal")[0]
        return "confirmation" if "Confirming" in told else "search" if told else "set-up"

    def check(self, output: str) -> None:
        give_up = time.monotonic() + 10
        while survivors := self.survivors():
            assert time.monotonic() < give_up, f"these live on: {survivors}"
            time.sleep(0.05)
        if (self.study / "study.db").exists():
            self.check_show()
            self.check_trials(output)
        self.check_best()

    def survivors(self) -> list[list[str]]:
        found = psutil.process_iter(["environ", "cmdline"])
        return [p.info["cmdline"] for p in found if (p.info["environ"] or {}).get(MARK) == str(self.folder)]

    def check_show(self) -> None:
        shown = json.loads(self.optroute("show", "study", "--json").communicate()[0])
        assert shown["status"] != "running", "the lock outlived its process"
        assert shown["spent_seconds"] >= self.spent, "spent time was forgotten"
        self.spent = shown["spent_seconds"]

    def check_trials(self, output: str) -> None:
        with closing(sqlite3.connect(self.study / "study.db")) as db:
            assert db.execute("PRAGMA integrity_check").fetchone() == ("ok",)
            query = "SELECT number, state, 1000 - param_value FROM trials LEFT JOIN trial_params USING (trial_id)"
            trials = [(number, state, int(cost)) for number, state, cost in db.execute(f"{query} ORDER BY number")]
        assert {state for _, state, _ in trials} <= {"COMPLETE", "PRUNED"}, "a trial was left unfinished"
        assert trials[: len(self.finished)] == self.finished, "a finished trial was lost"
        assert f"Trial {len(trials)}:" not in output, "a trial that was announced was lost"
        assert len({cost for *_, cost in trials}) == len(trials), "a route was tried twice"
        # The default and the winner are built again on purpose, alone, to confirm them.
        winner = min((cost for _, state, cost in trials if state == "COMPLETE"), default=None)
        again = {cost for *_, cost in self.finished} & set(map(int, (self.folder / "builds.log").read_text().split()))
        assert again <= {1000, winner}, f"built again: {again}"
        self.finished = trials

    def check_best(self) -> None:
        best = self.study / "best"
        self.was_delivered |= best.exists()
        if self.was_delivered:
            record = json.loads((best / "record.json").read_text(encoding="utf-8"))
            for artifact in (record["artifact"], record["default"]["artifact"]):
                assert hashlib.sha256((best / artifact["path"]).read_bytes()).hexdigest() == artifact["sha256"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--step", type=int, default=8, help="trials added each time that the study ends")
    parser.add_argument("--signal", choices=["SIGKILL", "SIGTERM"], default="SIGKILL")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng, phases, trials = random.Random(arguments.seed), Counter[str](), arguments.step
    with tempfile.TemporaryDirectory() as folder:
        experiment = Experiment(Path(folder), signal.Signals[arguments.signal])
        experiment.run(trials, None)
        while phases.total() < arguments.kills:
            trials += arguments.step * (len(experiment.finished) == trials)
            if (phase := experiment.run(trials, rng.uniform(0, experiment.whole_run))) != "ended":
                phases[phase] += 1
                print(f"Kill {phases.total()}, in {phase}: {len(experiment.finished)} trials, all in order", flush=True)
        experiment.run(trials, None)
        assert len(experiment.finished) == trials
    print(f"Survived {phases.total()} kills {dict(phases)}, and ended with all {trials} trials.")
    print(f"The slowest stop took {experiment.slowest_stop:.1f} s.")


if __name__ == "__main__":
    main()
