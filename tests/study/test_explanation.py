"""What a verdict says was ruled out, left untried and worth trying next."""

import numpy as np
import pytest

import optroute
from optroute.record import Record
from optroute.study.explanation import explain
from scripts.benchmarks.simulate_budget import USUAL_BUILDS, gain_at
from scripts.benchmarks.simulated_host import simulated_study

SPACE = optroute.Space([optroute.Knob(name, [0, 1], default=0) for name in ("idle", "slow", "broken", "unseen")])
FIRST = [{"idle": 1}, {"slow": 1}, {"broken": 1}, {"unseen": 1}]


def record_of(cost, trials, noise=1e-3, space=SPACE, **settings):
    rng = np.random.default_rng(0)

    def objective(route):
        if route.get("broken"):
            raise optroute.BuildFailed("no")
        return cost(route) * rng.normal(1, noise)

    return optroute.minimize(objective, space, "random", trials, 0, confirm=True, **settings).record


def test_no_gain_says_what_was_ruled_out_and_what_was_left():
    record = record_of(lambda route: 1 + route["slow"], 4, first=FIRST)
    coverage, text = record["coverage"], "\n".join(record["explanation"])
    assert (coverage["searched"], coverage["knobs_without_effect"]) == (True, ["idle"])
    assert (coverage["untried_knobs"], coverage["untried_routes"]) == (["unseen"], [{"unseen": 1}])
    for said in ("Within 1% of the default", "1 route failed (1 build)", "Never tried: 1 knob (unseen)"):
        assert said in text
    effect = {"knob": "slow", "value": 1, "gain": 0.5, "low": 0.4, "high": 0.6, "trials": 1}
    known = Record.model_validate({**record, "importance": {"effects": [effect], "causes": []}})
    assert "Worse than the default in the search: slow=1 (0.50×)." in explain(known)


def test_a_study_of_the_default_alone_says_that_nothing_was_searched():
    record = record_of(lambda route: 1, 1, first=FIRST[:1])
    assert (record["verdict"], record["coverage"]["searched"]) == ("no-gain", False)
    assert record["explanation"][0].startswith("Nothing was searched")
    assert "were not tried: idle=1." in record["explanation"][1]


def test_a_gain_that_is_too_small_is_delivered_once_the_least_gain_is_lowered(tmp_path):
    settings = {"cost": lambda route: 1 - 0.006 * route["idle"], "trials": 2, "first": FIRST[:1], "study": tmp_path}
    text = "\n".join(record_of(**settings)["explanation"])
    assert "below the 1%" in text
    assert record_of(**settings, min_gain=0)["verdict"] == "faster"


@pytest.mark.parametrize("others", [0.0, 0.2])
def test_each_group_that_the_winner_changes_has_its_gain(others):
    space = optroute.Space([optroute.Knob("variant", [0, 1], group="precision"), optroute.Knob("other", [0, 1])])
    record = record_of(lambda route: (1 - route["variant"] / 2) * (1 - others * route["other"]), 4, 0, space)
    gain = record["gains"]["precision"]
    assert (gain["speedup"]["estimate"], gain["isolated"]) == (pytest.approx(2), True)
    assert gain["without"]["speedup"]["estimate"] == pytest.approx(1 / (1 - others))


def test_a_second_build_that_is_the_timed_file_is_not_passed_off_as_another_measurement():
    record = record_of(lambda route: 1 - route["idle"] / 2, 2, first=FIRST[:1])
    artifact = {"path": "model.onnx", "sha256": "", "files": {}}
    for part in (record, record["winner"], record["default"]):
        part["artifact"] = artifact
    assert record["confirmation"]["second_build"] == record["speedup"]
    assert "gave the very file that was timed" in explain(Record.model_validate(record))[1]
    record["confirmation"]["second_build"] = {"estimate": 1.5, "low": 1.4, "high": 1.6}
    assert "A second build of the route measured 1.500×" in explain(Record.model_validate(record))[1]


def test_a_gain_with_no_second_build_says_what_to_ship(tmp_path):
    result, _ = simulated_study(USUAL_BUILDS, 115, gain_at(1, 1.3), tmp_path)
    assert (result.verdict, result.record["route_credited"]) == ("faster", False)
    assert "Ship the delivered file" in result.record["explanation"][1]
