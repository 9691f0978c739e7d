"""A new evaluation and a knob that needs no build, each added without a change to any backend."""

from dataclasses import dataclass

import pytest

import optroute
from optroute import families
from optroute.api import model_setup
from optroute.backends.family import Declaration, KnobFamily
from optroute.backends.onnxruntime.backend import OnnxRuntimeBackend
from optroute.evaluation.base import Evaluation, Measurement
from optroute.space import Knob
from optroute.workload import tensors
from tests.support.in_process import QUICK, without_workers
from tests.support.toy import toy_study


class Repeats(KnobFamily):
    backends = ("onnxruntime",)
    run_time_knobs = frozenset({"repeats"})

    def declare(self, config, selection):
        return Declaration([Knob("repeats", [1, 2, 3])])


@dataclass(frozen=True)
class Rows(Evaluation):
    """Counts the rows that come out when the first sample is run `repeats` times."""

    sample: object

    metrics = frozenset({"rows"})

    def evaluate(self, runner, request, exclusive):
        outputs = [runner.run(tensors.load(self.sample))["y"] for _ in range(request.route["repeats"])]
        return Measurement({"rows": sum(map(len, outputs))})


def test_an_evaluation_gives_an_objective_and_a_run_time_knob_builds_nothing(model, tmp_path, monkeypatch):
    without_workers(monkeypatch)
    usual, build, built = model_setup.evaluations_of, OnnxRuntimeBackend.build, []
    monkeypatch.setattr(families, "FAMILIES", [*families.FAMILIES, f"{__name__}:Repeats"])
    monkeypatch.setattr(
        model_setup,
        "evaluations_of",
        lambda backend, *rest: [*usual(backend, *rest), Rows(backend.workload.cases[0].inputs)],
    )
    monkeypatch.setattr(OnnxRuntimeBackend, "build", lambda self, *job: built.append(job[0]) or build(self, *job))
    settings = {**QUICK, "trials": 3, "first": ["repeats=2", "repeats=3"], "objective": "max:rows"}
    result = optroute.tune(model, tmp_path / "study", **settings)
    one = result.trials[0].metrics["rows"]
    assert [trial.metrics["rows"] for trial in result.trials] == [one, 2 * one, 3 * one]
    assert [trial.build_seconds for trial in result.trials[1:]] == [0, 0]
    assert {route["repeats"] for route in built} == {1}
    assert (result.verdict, result.best.route["repeats"]) == ("faster", 3)


@pytest.mark.parametrize("jobs", [1, 3])
def test_a_knob_of_the_run_command_shares_the_build_of_its_route(tmp_path, jobs):
    file = toy_study(tmp_path, cost=[2, 1], mode=["slowly"])
    file.write_text(f'{file.read_text()}[knobs.unread]\nvalues = [0, 1, 2]\nenv = "UNREAD"\nonly = "run"\n')
    first = [f"cost=1,unread={value}" for value in range(3)]
    result = optroute.tune(file, tmp_path / "study", trials=4, first=first, jobs=jobs)
    assert sorted(trial.build_seconds > 0 for trial in result.trials[1:]) == [False, False, True]
    assert [(trial.value, trial.same_as) for trial in result.trials] == [(2, None)] + [(1, None)] * 3
