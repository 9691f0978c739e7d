import signal
import subprocess
import sys
import textwrap
import time

import pytest

from tests.support.program import ROOT, start, trials_in, wait_until
from tests.support.toy import hung, shell_study

PROGRAM = """
import atexit, signal, sys, threading, time
from optroute.cli import app, signals
from optroute.cli.commands import doctor

def stop():
    signal.raise_signal(signal.SIGTERM)

def command():
{body}

doctor.command, sys.argv = command, ["optroute", "doctor"]
signal.signal(signal.SIGHUP, signal.SIG_DFL)
app.main()
"""


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Starts the real program around a command that puts a signal exactly where the test wants it."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT))

    def start_with(body):
        (tmp_path / "program.py").write_text(PROGRAM.format(body=textwrap.indent(textwrap.dedent(body), "    ")))
        command = [sys.executable, "-m", "program"]
        return subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, encoding="utf-8")

    return start_with


def outcome(process):
    try:
        return (*process.communicate(timeout=120), process.returncode)
    finally:
        process.kill()


def signal_until_it_ends(process, stop):
    while process.poll() is None:
        process.send_signal(stop)
        time.sleep(0.001)


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 75)])
def test_a_study_that_is_signalled_again_and_again_stops_as_if_once(tmp_path, stop, status):
    file, study = shell_study(tmp_path, "[ $cost = 9 ] || sleep 600"), tmp_path / "s"
    driver = start("tune", file, "--study", study, "--trials=2")
    wait_until(lambda: hung(tmp_path))
    signal_until_it_ends(driver, stop)
    output = driver.communicate()[0]
    assert driver.returncode == status, output
    assert (output.count("optroute resume"), output.count("Traceback")) == (1, 0), output
    assert [trial.value for trial in trials_in(study)] == [9]
    assert not hung(tmp_path)


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 75), (signal.SIGHUP, 75)])
def test_the_first_signal_decides_and_others_cut_no_clean_up_short(program, stop, status):
    body = f"""
        try:
            signal.raise_signal({stop:d})
        finally:
            signal.raise_signal(signal.SIGINT)
            try:
                raise OSError
            except OSError:
                stop()
            print("cleaned up")
    """
    output, _, found = outcome(program(body))
    assert (output, found) == ("cleaned up\n", status)


@pytest.mark.parametrize(
    "body",
    [
        pytest.param("type('Doomed', (), {'__del__': lambda self: stop()})()\ntime.sleep(600)", id="in a finaliser"),
        pytest.param("exec('stop()')", id="in generated code, as of a dataclass"),
        pytest.param("try: stop()\nexcept BaseException: pass\ntime.sleep(600)", id="swallowed"),
        pytest.param("try: stop()\nexcept BaseException as error: raise ImportError from error", id="disguised"),
        pytest.param("try: stop()\nexcept BaseException: pass\nraise app.InputError('no')", id="blamed on the user"),
        pytest.param("signals._GRACE_SECONDS = 1\ntry: stop()\nfinally: time.sleep(600)", id="clean-up hangs"),
        pytest.param(
            "signals._GRACE_SECONDS = 1\nthreading.Thread(target=time.sleep, args=[600]).start()\nstop()",
            id="a thread hangs",
        ),
    ],
)
def test_a_signal_stops_the_program_wherever_it_lands(program, body):
    assert outcome(program(body)) == ("", "Stopped by a signal.\n", 75)


def test_a_signal_after_the_work_is_done_changes_nothing(program):
    assert outcome(program("atexit.register(stop)\nprint('done')")) == ("done\n", "", 0)


def test_a_signal_stops_a_program_whose_reader_has_stalled(program):
    body = """
        signals._GRACE_SECONDS = 1
        threading.Timer(0.5, signal.pthread_kill, [threading.get_ident(), signal.SIGTERM]).start()
        while True:
            print("x" * 4095, file=sys.stderr)
    """
    with program(body) as process:
        assert process.wait(120) == 75


def test_a_line_that_a_signal_follows_at_once_is_written_once(program):
    body = """
        def stop_after_writing(frame, event, function):
            if event == "c_return" and function.__name__ == "write" and "streams" in frame.f_code.co_filename:
                stop()
        sys.setprofile(stop_after_writing)
        print("Trial 0")
    """
    assert outcome(program(body)) == ("Trial 0\n", "Stopped by a signal.\n", 75)
