import json
import sys
from contextlib import contextmanager
from functools import partial

import pytest
from hypothesis import given, strategies

from optroute import AccuracyFailed, BuildFailed, InputError
from optroute.backends.command.results import read_metrics
from optroute.errors import Crashed, RouteFailed
from optroute.evaluation.base import OwnReport, Request, measure
from optroute.measure.energy import WindowTooShort
from optroute.workers.device import Job
from tests.support import nvml


def shell(script):
    return json.dumps(["sh", "-c", script, "{artifact}"])


@pytest.fixture
def counter(monkeypatch):
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")


@pytest.mark.parametrize(
    ("script", "metrics"),
    [
        ("echo warming up; echo ' 1e-3 '; echo; echo 9 >&2", {"value": 0.001}),
        (r"printf '\377 50%%\r.5\r\n'", {"value": 0.5}),
        ("""echo '{"latency": 2, "size": 7, "gpu": "x", "ok": true, "all": [1]}'""", {"latency": 2, "size": 7}),
        ("head -c 3000000 /dev/zero; echo; echo 4", {"value": 4}),
        ("cat; echo 5", {"value": 5}),
        ("mkfifo held; (cat held) & echo 6", {"value": 6}),
    ],
)
def test_the_last_line_is_the_result(commands, script, metrics):
    assert commands.read(run=shell(script)).measure() == {"size": 0, **metrics}
    if (fifo := commands.folder / "held").exists():
        fifo.write_text("")


@pytest.mark.parametrize(
    ("step", "script", "failure"),
    [
        ("build", "exit 1", BuildFailed),
        ("build", "true", BuildFailed),
        ("build", 'mkdir "$0"', BuildFailed),
        ("build", "kill -SEGV $$", Crashed),
        ("check", "exit 1", AccuracyFailed),
        ("check", "kill -SEGV $$", Crashed),
        ("run", "echo 1; exit 1", Crashed),
        ("run", "true", Crashed),
        ("run", "echo 1 ms", Crashed),
        ("run", "echo true", Crashed),
        ("run", """echo '{"latency": 1, "accurate": false}'""", AccuracyFailed),
    ],
)
def test_each_failure_has_its_kind(commands, step, script, failure):
    commands.read(f"check = {shell(script)}") if step == "check" else commands.read(**{step: shell(script)})
    with pytest.raises(failure):
        commands.measure()


def test_a_missing_program_is_bad_input_but_an_artifact_that_cannot_run_is_a_crash(commands):
    with pytest.raises(InputError, match="no-such-compiler"):
        commands.read(build='["no-such-compiler"]').build()
    with pytest.raises(Crashed, match="Permission denied"):
        commands.read(run='["{artifact}"]').measure()


@given(strategies.text() | strategies.text('{}[]":, 0123456789.e-a'))
def test_any_line_is_read_or_fails_its_route(line):
    try:
        assert all(isinstance(value, float) for value in read_metrics(line).values())
    except RouteFailed as failure:
        assert failure.failure == "crash"


def test_memory_is_the_peak_of_the_run_unless_it_reports_its_own(commands, device):
    def memory(run):
        commands.read(run=run).build()
        request = Request({}, commands.artifact, metrics=frozenset({"memory"}))
        return device.run(Job(partial(measure, request, commands.backend, [OwnReport()]), "measure")).value.metrics[
            "memory"
        ]

    assert 2**28 < memory(json.dumps([sys.executable, "-c", "print(len(b'x' * 2**28))"])) < 2**29
    assert memory('["echo", "1"]') == memory('["echo", "2"]')
    assert memory(shell("""echo '{"memory": 3}'""")) == 3


def test_with_a_handshake_only_the_timed_part_has_the_device(commands):
    log = commands.folder / "log"

    @contextmanager
    def exclusive():
        log.write_text(log.read_text() + "seized\n")
        yield
        log.write_text(log.read_text() + "released\n")

    commands.read("handshake = true", run=shell("echo started > log; echo ready; read go; echo timed >> log; echo 1"))
    commands.measure(exclusive=exclusive)
    assert log.read_text().split() == ["started", "seized", "timed", "released"]


@pytest.mark.parametrize(
    ("script", "failure", "message"),
    [("echo 1", Crashed, "ready"), ("true", Crashed, "ready"), ("""echo '{"accurate": false}'""", AccuracyFailed, "")],
)
def test_a_run_may_end_before_its_handshake(commands, script, failure, message):
    with pytest.raises(failure, match=message or None):
        commands.read("handshake = true", run=shell(script)).measure()


def test_energy_leaves_out_what_comes_before_the_handshake(commands, counter):
    script = (
        "import json, time; time.sleep(0.6); print('ready', flush=True); input(); start = time.monotonic(); "
        "time.sleep(0.6); print(json.dumps({'seconds': time.monotonic() - start, 'runs': 10}), flush=True)"
    )
    metrics = commands.read("handshake = true", run=json.dumps([sys.executable, "-c", script])).measure("energy")
    assert metrics["energy"] == pytest.approx(nvml.WATTS * metrics["seconds"] / 10, rel=0.35)


def test_a_short_run_is_repeated_until_the_counter_has_moved(commands, counter):
    metrics = commands.read(run=shell("echo >> runs; sleep 0.01; echo 1")).measure("energy")
    runs = len((commands.folder / "runs").read_text())
    assert metrics["energy"] * (runs - 1) > 0.6 * nvml.WATTS * 10 / nvml.UPDATES_A_SECOND
    assert metrics["energy"] > 0.6 * nvml.WATTS * 0.01


def test_a_window_that_is_too_short_gives_no_energy(commands, counter, monkeypatch):
    monkeypatch.setattr(nvml, "UPDATES_A_SECOND", 0.01)
    with pytest.raises(WindowTooShort, match="busy for longer"):
        commands.read("handshake = true", run=shell("echo ready; read go; echo 1")).measure("energy")


@pytest.mark.parametrize("handshake", ["true", "false"])
def test_without_a_counter_energy_must_come_from_the_run(commands, monkeypatch, handshake):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(InputError, match="NVML"):
        commands.read(f"handshake = {handshake}", run=shell("echo ready; read go; echo 1")).measure("energy")
    commands.read(f"handshake = {handshake}", run=shell("""echo ready; read go; echo '{"energy": 3}'"""))
    assert commands.measure("energy")["energy"] == 3
