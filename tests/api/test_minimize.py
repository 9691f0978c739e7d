import threading

import optuna
import pytest

import optroute
from optroute import InputError, Knob, Space

SPACE = Space([Knob("unroll", ["1", "2", "4"], default="1"), Knob("tile", [8, 16.5, True], default=8)])


def cost(route):
    if route["tile"] is True:
        raise optroute.AccuracyFailed("wrong") if route["unroll"] == "1" else optroute.BuildFailed("no")
    return 10 / int(route["unroll"]) + route["tile"]


def counting(objective):
    def counted(route):
        assert threading.current_thread() is threading.main_thread()
        counted.calls.append(route)
        return objective(route)

    counted.calls = []
    return counted


def test_it_finds_the_best_route_calling_the_default_first():
    objective = counting(cost)
    result = optroute.minimize(objective, SPACE, trials=100, seed=0)
    assert (result.best.route, result.best.value, result.verdict) == ({"unroll": "4", "tile": 8}, 10.5, None)
    assert (objective.calls[0], len(objective.calls)) == (SPACE.default, 9)


def test_a_stored_study_resumes_and_opens_in_optuna(tmp_path):
    objective = counting(cost)
    for trials in (4, 4, 9):
        result = optroute.minimize(objective, SPACE, trials=trials, seed=0, study=tmp_path / "a b?%")
    assert len(objective.calls) == len({str(route) for route in objective.calls}) == 9
    (tmp_path / "a b?%").rename(tmp_path / "moved")
    study = optuna.load_study(study_name=None, storage=f"sqlite:///{tmp_path}/moved/study.db")
    assert [trial.params for trial in study.trials] == objective.calls
    assert study.best_params == result.best.route
    pruned = study.get_trials(states=[optuna.trial.TrialState.PRUNED])
    assert sorted(trial.user_attrs["failure"] for trial in pruned) == ["accuracy", "build", "build"]


def test_a_bug_in_the_objective_reaches_the_caller_and_is_no_trial(tmp_path):
    with pytest.raises(ZeroDivisionError):
        optroute.minimize(lambda route: 1 / (route == SPACE.default), SPACE, trials=5, study=tmp_path)
    assert len(optroute.minimize(cost, SPACE, trials=1, study=tmp_path).trials) == 1


def test_a_value_that_is_not_finite_fails_its_trial():
    result = optroute.minimize(lambda route: 1.0 if route == SPACE.default else float("nan"), SPACE, trials=3)
    assert [trial.failure for trial in result.trials] == [None, "crash", "crash"]


def test_costs_may_be_zero_or_negative():
    result = optroute.minimize(lambda route: 1 - int(route["unroll"]), SPACE, trials=9, confirm=True)
    assert (result.best.value, result.verdict) == (-3, "faster")


def test_a_deterministic_objective_needs_almost_no_repeats():
    objective = counting(cost)
    result = optroute.minimize(objective, SPACE, trials=9, confirm=True)
    assert result.verdict == "faster"
    assert result.speedup.low == result.speedup.high == pytest.approx(18 / 10.5)
    assert len(objective.calls) <= 9 + 6


def fails_on(failing):
    def objective(route):
        if failing(route):
            raise optroute.BuildFailed
        return float(route["tile"])

    return objective


@pytest.mark.parametrize(
    ("objective", "verdict", "tile"),
    [
        (lambda route: 1.0, "no-gain", 8),
        (fails_on(lambda route: route == SPACE.default), "default-failed", True),
        (fails_on(lambda route: True), "nothing-eligible", None),
    ],
)
def test_the_other_verdicts(objective, verdict, tile):
    result = optroute.minimize(objective, SPACE, trials=9, confirm=True)
    assert (result.verdict, result.best and result.best.route["tile"]) == (verdict, tile)


def test_users_pin_exclude_forbid_and_name_first_routes():
    objective = counting(lambda route: 1.0)
    space = Space([*SPACE, Knob("a", [0, 1]), Knob("b", [0, 1])])
    options = {"pin": {"a": 1}, "exclude": "b*", "forbid": [{"unroll": ["2", "4"], "tile": 16.5}]}
    optroute.minimize(objective, space, trials=99, first=[{"unroll": "4", "tile": True}], **options)
    assert objective.calls[1] == {"unroll": "4", "tile": True, "a": 1, "b": 0}
    assert len(objective.calls) == 7
    assert {(route["a"], route["b"]) for route in objective.calls} == {(1, 0)}


def test_patience_and_target_end_the_search():
    assert len(optroute.minimize(lambda route: 1.0, SPACE, trials=9, patience=3).trials) == 4
    assert len(optroute.minimize(cost, SPACE, trials=9, target=1.2, first=[{"unroll": "2"}]).trials) == 2


def test_another_space_cannot_resume(tmp_path):
    optroute.minimize(cost, SPACE, trials=2, study=tmp_path)
    with pytest.raises(InputError, match=r"knobs.*--from"):
        optroute.minimize(cost, Space(SPACE.knobs[:1]), trials=3, study=tmp_path)


@pytest.mark.parametrize(
    ("options", "cause"),
    [({}, "budget or a number of trials"), ({"trials": 0}, "trials is 0"), ({"trials": 2, "sampler": "tep"}, "'tpe'")],
)
def test_bad_arguments_name_cause_and_cure(options, cause):
    with pytest.raises(InputError, match=cause):
        optroute.minimize(cost, SPACE, **options)
