import re
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from unittest.mock import Mock

import pytest

import optroute as package
from optroute.api import tune
from optroute.api.planning import make_plan, set_up
from optroute.study.budget import Budget
from optroute.study.events import Listener
from optroute.study.forecast import Forecast
from optroute.study.meter import Meter
from optroute.study.plan import Limits, Plan
from optroute.study.run import run_study
from optroute.study.storage.folder import StudyFolder
from optroute.study.storage.reader import StoredStudy
from optroute.study.trial import Trial
from optroute.workers.steps import on_each, within
from tests.support.program import optroute, record_of, start, trials_in, wait_until
from tests.support.toy import builds, hung, shell_study

GRACE = 5
SPACE = package.Space([package.Knob("cost", range(100, 0, -1))])


def test_time_is_multiplied_by_the_devices_held():
    meter = Meter(100, spent=10, devices=3, started=time.monotonic() - 20, deadline=None)
    assert (meter.spent(), meter.left()) == pytest.approx((70, 10), abs=1)
    meter.lose_device()
    assert (meter.spent(), meter.left()) == pytest.approx((70, 15), abs=1)


def test_a_study_ends_in_its_time_though_builds_hang(tmp_path):
    file, started = shell_study(tmp_path, "[ $cost = 9 ] || sleep 600"), time.monotonic()
    result = package.tune(file, tmp_path / "s", budget="10s")
    assert time.monotonic() - started < 10 + GRACE
    assert (result.verdict, len(result.trials), hung(tmp_path)) == ("no-gain", 1, [])
    (warning,) = [warning for warning in result.record["warnings"] if "too small" in warning]
    assert re.search(r"--budget \d+m", warning)


def tune_with_cheap_routes(file, costs, **given):
    settings, folder = tune.settings_for(file, given), StudyFolder(file.parent / "s")
    with folder.locked(), set_up(settings, Listener()) as setup:
        plan = make_plan(settings, setup, folder, Listener())
        return run_study(replace(plan, cheap=[{"cost": cost} for cost in costs]), folder, Listener())


def test_a_cheap_route_starts_where_no_other_fits(tmp_path, monkeypatch):
    monkeypatch.setattr(Forecast, "trial", lambda self, cheap=False: 7200.0 * bool(self.store.trials and not cheap))
    result = tune_with_cheap_routes(shell_study(tmp_path), [3, 4], budget="1h", first="cost=1", jobs=1)
    assert ([trial.value for trial in result.trials], result.verdict) == ([9, 3, 4], "faster")


def test_cheap_routes_follow_the_users_and_precede_the_defaults_second_build(tmp_path):
    tune_with_cheap_routes(shell_study(tmp_path), [3, 4], trials=4, first="cost=1", jobs=1)
    assert builds(tmp_path)[:5] == ["9", "1", "3", "4", "9"]


@pytest.mark.parametrize("limit", ["budget", "deadline"])
def test_a_time_too_short_for_the_default_names_the_flag_to_raise(tmp_path, limit):
    with pytest.raises(package.InputError, match=rf"too small.* --{limit} \d+m"):
        package.tune(shell_study(tmp_path, "sleep 600"), tmp_path / "s", **{limit: "1s"})


def test_a_killed_run_is_charged_and_can_be_finished_at_once(tmp_path):
    file, study = shell_study(tmp_path, "[ $cost -lt 8 ] && sleep 600"), tmp_path / "s"
    driver = start("tune", file, "--study", study, "--budget=1h", "--first=cost=8", "--jobs=1", "--trial-timeout=1h")
    wait_until(lambda: hung(tmp_path) and len(trials_in(study)) == 2)
    assert "Another optroute" in optroute("resume", study, status=2)
    assert StoredStudy(study).status == "running"
    charged = trials_in(study)[-1].spent + 1
    wait_until(lambda: StoredStudy(study).spent > charged)
    driver.kill()
    driver.communicate()
    wait_until(lambda: not hung(tmp_path))
    assert StoredStudy(study).status == "stopped"
    assert package.finish(study).verdict == "faster"
    assert record_of(study)["study"]["spent_seconds"] > charged + record_of(study)["study"]["confirmation_seconds"]


def test_a_resume_that_is_stopped_while_it_sets_up_is_charged(tmp_path, monkeypatch):
    def slow_set_up(*_, **__):
        time.sleep(0.3)
        raise KeyboardInterrupt

    package.tune(shell_study(tmp_path), tmp_path / "s", trials=1)
    folder = StudyFolder(tmp_path / "s")
    before = folder.read_spent()
    package.resume(folder.path)
    assert folder.read_spent() == before
    monkeypatch.setattr("optroute.api.tune.set_up", slow_set_up)
    with pytest.raises(KeyboardInterrupt):
        package.resume(folder.path, trials=2)
    assert folder.read_spent() >= before + 0.29


def test_a_set_up_that_outlasts_the_time_is_cut_short(device):
    with pytest.raises(package.InputError, match=r"too small.* while resting"), within(-2.5):
        on_each([device], partial(time.sleep, 600), "resting")


def test_a_confirmation_with_no_time_leaves_the_delivered_gain(tmp_path):
    study = package.tune(shell_study(tmp_path), tmp_path / "s", trials=2).folder
    delivered = record_of(study)
    with closing(StudyFolder(study).open()) as store:  # As after a kill, with the budget spent.
        store.add(replace(store.trials[1], number=2, spent=3600))
    assert package.resume(study, budget="1h", trials=9).verdict == "faster"
    assert record_of(study) == delivered


def test_patience_ends_a_search_that_finds_nothing_better():
    assert len(package.minimize(lambda route: 1.0, SPACE, "random", trials=50, patience=7).trials) == 8


@pytest.mark.parametrize(("patience", "expected"), [(2, True), (3, False)])
def test_withdrawn_trials_use_up_no_patience(patience, expected):
    trials = [Trial(number, SPACE, (number,), costs=(1.0 + number,)) for number in (0, 1, 7)]
    store, meter = Mock(trials=trials, default=trials[0], state={}), Meter(None, 0, 1, time.monotonic(), None)
    budget = Budget(Limits(patience=patience), meter, store, Mock(), Forecast(store), None)
    assert ("--patience" in dict(budget.limits_reached())) is expected


def test_the_target_ends_a_search_at_the_first_trial_that_reaches_it():
    result = package.minimize(lambda route: route["cost"], SPACE, "random", trials=100, seed=0, target=10)
    assert [trial.value <= 10 for trial in result.trials] == [False] * (len(result.trials) - 1) + [True]


@pytest.mark.parametrize(("samples", "factor"), [({"search": 100, "held-out": 198, "range": 2}, 3), ({}, 1)])
def test_a_finalists_check_is_expected_to_grow_with_the_samples_that_it_sees(samples, factor):
    plan = Plan(
        Mock(), [], SPACE, Mock(), Limits(), "random", context=Mock(workload=Mock(samples=samples), accuracy=None)
    )
    assert (
        Forecast(Mock(state={"check_seconds": 10}), final_check_factor=plan.final_check_factor).check() == 10 * factor
    )


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        pytest.param([], 45, id="neighbours slow it"),
        pytest.param([(5, True)] * 4, 45, id="cached builds say nothing of a cold one"),
        pytest.param([(8, False)], 45, id="nor does one quick route"),
        pytest.param([(70, False), (80, False), (75, False), (5, True)], 75, id="cold builds do"),
    ],
)
def test_the_next_trial_is_expected_to_be_cold_and_among_others(others, expected):
    trials = [
        Trial(number, SPACE, (number,), build_seconds=seconds, cached=cached)
        for number, (seconds, cached) in enumerate([(30, False), *others])
    ]
    assert Forecast(Mock(trials=trials, default=trials[0]), builds_use_gpu=True).trial() == expected
