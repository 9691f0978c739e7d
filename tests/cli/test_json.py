"""`--json` and `--quiet`: what a program that runs optroute finds on standard output."""

import json
import os
import signal
import subprocess
import sys

import pytest

from optroute.cli import app
from tests.support.program import ROOT, wait_until
from tests.support.toy import shell_study


@pytest.fixture
def run(monkeypatch, capsys):
    """Gives the exit status and both streams. Signals stay the test's own."""
    monkeypatch.setattr(app._signals, "run", lambda work, endings: work())
    monkeypatch.setattr(app, "forgive_readers", lambda: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["optroute", *map(str, arguments)])
        with pytest.raises(SystemExit) as leaving:
            app.main()
        return leaving.value.code or 0, *capsys.readouterr()

    return run


def test_standard_output_holds_only_the_result(run, tmp_path):
    tune = ("tune", shell_study(tmp_path), "--study", tmp_path / "s", "--trials=1")
    assert json.loads(run(*tune, "--json", "--dry-run")[1])["verdict"] is None
    status, out, err = run(*tune, "--json")
    result = json.loads(out)
    assert (status, result["verdict"], result["file"]) == (0, "no-gain", str(tmp_path / "s/best/artifact"))
    assert "Trial 0" in err
    assert "command" not in result["settings"]
    status, out, err = run("resume", tmp_path / "s", "--quiet")
    assert (status, out.split(".")[0], err) == (0, "Verdict: no-gain", "")
    assert json.loads(run("resume", tmp_path / "s", "--json", "--quiet")[1])["route"] == result["route"]


def test_a_study_with_nothing_eligible_gives_its_verdict_and_status_1(run, tmp_path):
    tune = ("tune", shell_study(tmp_path), "--study", tmp_path / "s", "--trials=1", "--limit=latency<=1ms")
    status, out, err = run(*tune, "--json", "--quiet")
    assert (status, json.loads(out)["verdict"], "Trial 0" in err) == (1, "nothing-eligible", False)


@pytest.mark.parametrize(
    "words",
    [
        "tune no.onnx --study s --trials 1",
        "tune no.onnx --no-such-flag",
        "resume nowhere",
        "finish nowhere --pick many",
        "show nowhere",
        "verify nowhere",
        "export nowhere",
        "export nowhere --out repo",
        "knobs --backend none",
        "no-such-command",
    ],
)
def test_every_error_is_json(run, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, out, err = run(*words.split(), "--json")
    error = json.loads(out)
    assert status == error["status"] == 2
    assert error["error"] and error["error"] in err


def test_a_stop_by_a_signal_is_json(tmp_path):
    file = shell_study(tmp_path, build="sleep 60")
    command = [sys.executable, "-m", "optroute", "tune", file, "--study", tmp_path / "s", "--trials=1", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env={**os.environ, "PYTHONPATH": str(ROOT)}) as process:
        try:
            wait_until((tmp_path / "builds.log").exists)
        finally:
            process.send_signal(signal.SIGTERM)
        stopped = json.load(process.stdout)
    assert (stopped["verdict"], stopped["status"], process.returncode) == (None, 75, 75)
