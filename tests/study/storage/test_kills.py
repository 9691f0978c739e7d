import subprocess
import sys

from tests.support.program import ROOT


def test_a_study_survives_kills_at_random_moments():
    command = [sys.executable, ROOT / "scripts" / "benchmarks" / "kills.py", "--kills=3", "--step=3"]
    ended = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)
    assert "Survived 3 kills" in ended.stdout, ended.stderr
