"""What a user sees of a set-up, and of a dry run from Python."""

import io
import json

import numpy as np
import pytest
from rich.console import Console

import optroute
from optroute.api import tune
from optroute.api.dry_run import rehearse
from optroute.cli import progress
from optroute.cli.commands import show
from optroute.cli.running import Output
from optroute.progress import Step
from optroute.study.events import Listener
from optroute.study.storage.folder import StudyFolder
from tests.support.in_process import QUICK, tuned, without_workers

SAMPLES = [{"x": rows} for rows in np.random.default_rng(0).normal(size=(5, 4, 32)).astype(np.float32)]
LOADER = "import numpy as np\ndef rows():\n    for n in range(5):\n        yield np.full((4, 32), n, 'float32')\n"


def test_workers_tell_the_listener_how_far_their_steps_have_got(model, tmp_path):
    (tmp_path / "data.py").write_text(LOADER)
    listener, heard = Listener(), []
    listener.step = heard.append
    rehearse(tune.settings_for(model, {**QUICK, "inputs": f"{tmp_path}/data.py:rows"}), None, listener, {})
    assert "running the loader (5 samples)" in map(str, heard)
    assert any(step.doing == "computing the reference outputs" and step.share for step in heard)


@pytest.mark.parametrize(("flags", "stream"), [({}, "out"), ({"as_json": True}, "err"), ({"quiet": True}, None)])
def test_without_a_terminal_a_long_step_gets_a_line_now_and_then(flags, stream, capsys):
    with Output(**flags).shown() as output:
        for seconds in (0, 29, 31, 32, 61):
            output.step(Step("measuring", seconds, seconds / 100))
    for name, text in capsys.readouterr()._asdict().items():
        starts = [line.partition(",")[0] for line in text.splitlines()]
        assert starts == (["Still measuring (31%)", "Still measuring (61%)"] if name == stream else [])


@pytest.mark.parametrize("kind", [progress.Progress, progress.StderrListener])
def test_a_terminal_gets_a_bar_with_the_name_of_the_step(kind, monkeypatch):
    terminal = Console(file=io.StringIO(), force_terminal=True, force_interactive=False, _environ={"TERM": "xterm"})
    monkeypatch.setattr(kind, "_console", terminal)
    with kind().shown() as shown:
        shown.step(Step("measuring", 31, 0.5))
    assert "━" in terminal.file.getvalue()
    assert "Measuring (50%), after 31" in terminal.file.getvalue()


def test_show_names_the_step_of_a_new_and_of_a_resumed_study(model, tmp_path, monkeypatch, capsys):
    without_workers(monkeypatch)
    study, seen = tmp_path / "study", []

    def loader():
        show.command(study, as_json=True)
        seen.append(json.loads(capsys.readouterr().out))
        show.command(study)
        assert "It is reading the model and its samples." in capsys.readouterr().out
        yield from SAMPLES

    tuned(model, study, inputs=loader)
    optroute.resume(study, inputs=loader)
    step = "reading the model and its samples"
    assert [(each["status"], each["step"], each["trials"]) for each in seen] == [
        ("setting-up", step, n) for n in (0, 1)
    ]
    (study / ".step").write_text(step)  # As a kill leaves it.
    assert StudyFolder(study).step() is None


def test_a_loader_that_raises_leaves_no_file(model, tmp_path):
    with pytest.raises(optroute.InputError, match="private"):
        tuned(model, tmp_path / "study", inputs=lambda: float("private"))
    assert not (tmp_path / "study").exists()


def test_a_dry_run_gives_the_space_and_the_warnings_and_writes_nothing(model, tmp_path, monkeypatch):
    without_workers(monkeypatch)
    found = optroute.tune(model, tmp_path / "study", dry_run=True, **QUICK)
    assert len(found.space) > 0
    assert "The search stops at 1 trial." in found.estimate
    assert "synthetic" in found.warnings[0]
    assert not (tmp_path / "study").exists()
    with pytest.raises(optroute.InputError, match="needs a budget"):
        optroute.tune(model, dry_run=True)
    with pytest.raises(optroute.InputError, match="Give study="):
        optroute.tune(model, **QUICK)
