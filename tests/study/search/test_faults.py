import itertools
import signal
import sys
import time
from contextlib import suppress

import psutil
import pytest

import optroute as package
from optroute.study.search import faults
from optroute.study.storage.reader import StoredStudy
from optroute.workers.local import lock
from tests.support.program import start, trials_in, wait_until
from tests.support.toy import builds, hung, shell_study


@pytest.fixture
def one_retry(monkeypatch):
    monkeypatch.setattr(faults, "_RETRIES", 1)


def failures(trials):
    return {trial.route["cost"]: trial.failure for trial in trials if trial.failure}


def test_a_hang_holds_no_timing_up_and_leaves_no_process(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "_LEAST_PATIENCE", 0.1)
    monkeypatch.setattr(lock, "_PATIENCE_FACTOR", 0)
    build = "[ $cost = 8 ] && { echo waiting; setsid sleep 600 & sleep 600; }"
    file = shell_study(tmp_path, build, costs=[9, 8, 7])
    result = package.tune(file, tmp_path / "s", trials=3, jobs=3, trial_timeout="5s")
    assert [trial.failure for trial in result.trials] == [None, None, "timeout"]
    assert "waiting" in StoredStudy(tmp_path / "s").logs()[2]
    assert not hung(tmp_path)


def test_the_timeout_adapts_to_the_first_route_that_works(tmp_path, monkeypatch):
    monkeypatch.setattr("optroute.study.search.faults._LEAST_TIMEOUT", 1)
    monkeypatch.setattr(lock, "_LEAST_PATIENCE", 0.1)
    file = shell_study(tmp_path, "[ $cost = 9 ] && exit 1; [ $cost = 8 ] && sleep 600", costs=[9, 8, 7])
    result = package.tune(file, tmp_path / "s", trials=3, jobs=2)
    assert (failures(result.trials), result.verdict) == ({9: "build", 8: "timeout"}, "default-failed")


@pytest.mark.parametrize("death", ["kill -KILL $$", "echo 'cc1: out of memory' >&2; exit 1"])
def test_memory_taken_by_neighbours_is_not_blamed_on_the_route(tmp_path, death):
    """Route 8 lacks memory the first time, and route 7 always."""
    build = f"if [ $cost = 7 ] || {{ [ $cost = 8 ] && mkdir once; }}; then {death}; fi"
    result = package.tune(shell_study(tmp_path, build, costs=[9, 8, 7]), tmp_path / "s", trials=3, jobs=3)
    assert list(failures(result.trials)) == [7]
    assert builds(tmp_path).count("7") == 2


def test_a_default_that_lacks_memory_is_built_again_by_a_resume(tmp_path, monkeypatch):
    monkeypatch.setattr(faults, "_RETRIES", 0)
    build = f"[ -e mended ] || (ulimit -v 500000; exec {sys.executable} -IS -c 'bytearray(2**30)') || exit 1"
    with pytest.raises(package.MachineFault, match="Memory ran out: on the default route"):
        package.tune(shell_study(tmp_path, build), tmp_path / "s", trials=1)
    (tmp_path / "mended").touch()
    assert [trial.value for trial in package.resume(tmp_path / "s").trials] == [9]


def test_stopping_every_process_for_a_while_costs_no_route_and_spoils_no_timing(tmp_path):
    """Each step waits to be stopped for longer than the timeout. A run that was stopped reports a wrong cost."""
    wait = "mkdir {0} 2>/dev/null && until [ -e {0}/go ]; do sleep 0.02; done"
    file = shell_study(tmp_path, wait.format("build"), wait.format("run") + " && cost=99")
    driver = start("tune", file, "--study", tmp_path / "s", "--trials=1", "--trial-timeout=2s")
    for step in (tmp_path / "build", tmp_path / "run"):
        wait_until(step.exists)
        tree = [psutil.Process(driver.pid), *psutil.Process(driver.pid).children(recursive=True)]
        for number, pause in ((signal.SIGSTOP, 2.1), (signal.SIGCONT, 0.1)):
            for process in tree:
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(number)
            time.sleep(pause)
        (step / "go").touch()
    output = driver.communicate()[0]
    assert [trial.value for trial in trials_in(tmp_path / "s")] == [9], output


def test_a_disk_that_is_full_for_a_moment_costs_no_trial(tmp_path):
    build = "[ $cost = 8 ] && mkdir once 2>/dev/null && { cp build.sh /dev/full; exit 1; }"
    result = package.tune(shell_study(tmp_path, build, costs=[9, 8]), tmp_path / "s", trials=2)
    assert [trial.value for trial in result.trials] == [9, 8]


@pytest.mark.parametrize(
    ("build", "run", "trials"),
    [
        pytest.param("[ -e broken ] && { cp build.sh /dev/full; exit 1; }", "", 4, id="disk full"),
        pytest.param("[ -e broken ] && exit 1", "", 9, id="compiler gone"),
        pytest.param("[ -e broken ] && exit 1", "", 4, id="compiler gone near the end"),
        pytest.param("", "[ -e broken ] && exit 1", 4, id="GPU lost"),
    ],
)
def test_a_lasting_fault_stops_the_study_and_blames_no_route(tmp_path, one_retry, build, run, trials):
    breaking = "[ $cost != 9 ] && [ ! -e mended ] && touch broken"
    file, study = shell_study(tmp_path, f"{breaking}\n{build}", run), tmp_path / "s"
    with pytest.raises(package.MachineFault):
        package.tune(file, study, trials=trials, jobs=1)
    assert [trial.value for trial in trials_in(study)] == [9]
    (tmp_path / "broken").rename(tmp_path / "mended")
    assert [trial.failure for trial in package.resume(study, trials=2).trials] == [None, None]


def test_a_run_of_bad_routes_is_not_taken_for_a_fault(tmp_path):
    result = package.tune(shell_study(tmp_path, "[ $cost = 9 ] || exit 1"), tmp_path / "s", trials=7)
    assert (len(failures(result.trials)), result.verdict) == (6, "no-gain")


def test_a_signal_to_every_process_blames_no_route(tmp_path):
    """A batch scheduler's signal may reach the workers first."""
    file, study = shell_study(tmp_path, "[ $cost = 9 ] || sleep 600"), tmp_path / "s"
    driver = start("tune", file, "--study", study, "--trials=2", "--jobs=1")
    wait_until(lambda: hung(tmp_path))
    sleeper = psutil.Process(hung(tmp_path)[0])
    for process in reversed([sleeper, *itertools.takewhile(lambda p: p.pid != driver.pid, sleeper.parents())]):
        with suppress(psutil.NoSuchProcess):  # The worker's end may already have taken its descendants.
            process.terminate()
    wait_until(lambda: len([cost for cost in builds(tmp_path) if cost != "9"]) == 2)
    driver.send_signal(signal.SIGTERM)
    output = driver.communicate()[0]
    assert driver.returncode == 75, output
    assert [trial.value for trial in trials_in(study)] == [9]
    assert not hung(tmp_path)
