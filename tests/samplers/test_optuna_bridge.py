"""The samplers in a study of the user's own."""

import math
import pickle

import optuna
import pytest

from optroute.samplers import make_sampler


def optimised(objective, trials, name="auto", n_jobs=1, **options):
    study = optuna.create_study(sampler=make_sampler(name, 0, trials), **options)
    study.optimize(objective, trials, n_jobs=n_jobs, catch=ArithmeticError)
    return study


def bowl(trial):
    x = trial.suggest_float("x", -5, 5)
    rate = trial.suggest_float("rate", 1e-6, 1, log=True)
    depth = trial.suggest_int("depth", 2, 40, step=2)
    kind = trial.suggest_categorical("kind", [None, "a", 1.5])
    trial.suggest_int("fixed", 3, 3)
    return 1 + (x - 2) ** 2 + (math.log10(rate) + 4) ** 2 + ((depth - 30) / 8) ** 2 + 3 * (kind is not None)


def test_floats_ints_and_choices_are_maximised():
    assert optimised(lambda trial: -bowl(trial), 50, direction="maximize").best_value > -1.3


@pytest.mark.parametrize("name", ["auto", "tpe", "cma", "genetic", "random", "fast"])
def test_a_seed_repeats_and_the_sampler_can_be_pickled(name):
    first, second = (optimised(bowl, 12, name) for _ in range(2))
    assert [trial.params for trial in first.trials] == [trial.params for trial in second.trials]
    assert pickle.loads(pickle.dumps(first.sampler)).seed == 0


def test_parameters_may_be_conditional_or_change_their_range():
    def objective(trial):
        trial.suggest_int("shifting", 0, 5 + trial.number)
        if trial.suggest_categorical("branch", ["left", "right"]) == "left":
            return 1.5 + trial.suggest_float("a", 0, 1)
        return 1 + 4 * (trial.suggest_float("b", 0, 1) - 0.7) ** 2

    assert optimised(objective, 30).best_value < 1.02


@pytest.mark.parametrize("way", ["pruned", "raised", "infinite", "constraint"])
def test_every_way_to_fail_is_learnt(way):
    def objective(trial):
        switches = [trial.suggest_int(f"k{index}", 0, 1) for index in range(12)]
        if switches[0] and way in ("pruned", "raised"):
            raise optuna.TrialPruned if way == "pruned" else ArithmeticError
        trial.set_constraint("fits", switches[0] * (way == "constraint"))
        return math.inf if switches[0] and way == "infinite" else 20 - sum(switches)

    assert sum(trial.params["k0"] for trial in optimised(objective, 25).trials[12:]) <= 2


def test_several_objectives_spread_along_the_front():
    def objective(trial):
        x, waste = trial.suggest_float("x", 0, 1), trial.suggest_float("waste", 0, 1)
        return 1 + x + waste, -2 + x - waste

    study = optimised(objective, 40, directions=["minimize", "maximize"])
    front = [trial.params["x"] for trial in study.best_trials if trial.params["waste"] < 0.05]
    assert len(front) >= 6
    assert max(front) - min(front) > 0.5


def test_threads_get_distinct_routes():
    study = optimised(lambda trial: sum(trial.suggest_int(f"k{index}", 0, 3) for index in range(12)), 24, n_jobs=4)
    assert len({str(trial.params) for trial in study.trials}) == 24
