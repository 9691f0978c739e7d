"""How whole studies spend their time. The device is synthetic and the time simulated."""

import logging
import re
from dataclasses import replace

import numpy as np
import pytest

from optroute.study.ledger import USES
from optroute.study.storage.reader import StoredStudy
from scripts.benchmarks.simulate_budget import (
    EXACT_CPU,
    GPU,
    MANY_SAMPLES,
    QUICK_BUILDS,
    QUICK_GPU,
    SLOW_BUILDS,
    SLOW_CHECKS,
    SLOW_MODEL,
    SLOW_TIMINGS,
    TRANSFORMER,
    USUAL_BUILDS,
    WHOLE_MODEL,
    gain_at,
    no_gain,
    rising,
)
from scripts.benchmarks.simulated_host import Host, simulated_study

GRACE = 5


@pytest.mark.parametrize(
    ("host", "budget", "gain_of"),
    [
        pytest.param(replace(EXACT_CPU, build_spread=0), 60, no_gain, id="ten equal builds"),
        pytest.param(replace(EXACT_CPU, build=29, build_spread=0), 300, no_gain, id="the last does not fit"),
        pytest.param(QUICK_GPU, 240, lambda route: 1.002 if route else 1, id="a gain of 0.2% on a GPU"),
    ],
)
def test_with_nothing_to_confirm_the_search_gets_the_budget(tmp_path, host, budget, gain_of):
    result, _ = simulated_study(host, budget, gain_of, tmp_path)
    study = result.record["study"]
    assert (result.verdict, result.record["confirmation"]["complete"]) == ("no-gain", True)
    assert study["search_seconds"] >= 0.8 * budget
    assert 0.95 * budget <= study["spent_seconds"] <= budget + GRACE


@pytest.mark.parametrize("winner", [5, 20])
def test_a_short_study_on_a_gpu_searches_with_kept_builders_and_rebuilds_its_winner_in_a_fresh_one(tmp_path, winner):
    result, device = simulated_study(GPU, 300, gain_at(winner, 1.05), tmp_path)
    assert (result.best.route, result.record["route_credited"]) == ({"route": winner}, True)
    assert device.fresh_builds == [0, winner]
    assert len(result.trials) > 3 * GPU.jobs
    assert 285 <= result.record["study"]["spent_seconds"] <= 300 + GRACE


@pytest.mark.parametrize(
    ("host", "budget"), [(QUICK_BUILDS, 130), (USUAL_BUILDS, 160), (USUAL_BUILDS, 200), (SLOW_BUILDS, 200)]
)
@pytest.mark.parametrize("seed", range(3))
def test_a_budget_of_three_or_four_first_builds_still_credits_a_clear_gain(tmp_path, host, budget, seed):
    """So short a budget has no room for an unlucky second build, so these builds take their usual time."""
    result, _ = simulated_study(replace(host, build_spread=0), budget, rising, tmp_path, seed)
    assert (result.verdict, result.record["route_credited"]) == ("faster", True)
    assert result.record["study"]["spent_seconds"] <= budget + GRACE


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("host", "budgets", "checks"),
    [
        pytest.param(TRANSFORMER, (280, 420), (0, 10), id="a transformer on a GPU"),
        pytest.param(SLOW_CHECKS, (800, 1000), (30, 120), id="a slow set-up and slow checks"),
        pytest.param(SLOW_MODEL, (240, 300), (0, 15), id="slow timings"),
    ],
)
def test_a_clear_gain_in_the_very_last_trial_is_confirmed_in_time(tmp_path, host, budgets, checks, seed):
    rng = np.random.default_rng(seed)
    budget, host = rng.uniform(*budgets), replace(host, samples=rng.uniform(*checks), build_spread=0.3)
    level, _ = simulated_study(host, budget, no_gain, tmp_path / "level", seed)
    last = level.trials[-1].route
    assert last != {"route": 0}
    result, _ = simulated_study(host, budget, gain_at(last["route"], 2.5), tmp_path / "gain", seed)
    assert (result.verdict, result.best.route) == ("faster", last)
    assert max(each.record["study"]["spent_seconds"] for each in (level, result)) <= budget + 2


@pytest.mark.parametrize(
    ("host", "budget", "gain_of", "verdict"),
    [
        pytest.param(replace(WHOLE_MODEL, samples=25), 240, rising, "faster", id="a whole model"),
        pytest.param(MANY_SAMPLES, 75, gain_at(1, 1.2), "faster", id="many samples"),
        pytest.param(replace(MANY_SAMPLES, noise=0), 75, no_gain, "no-gain", id="many samples and no lead"),
        pytest.param(replace(SLOW_TIMINGS, noise=0.05), 75, gain_at(1, 1.2), "faster", id="slow and noisy timings"),
    ],
)
def test_the_search_leaves_time_for_the_checks_and_a_whole_test(tmp_path, host, budget, gain_of, verdict):
    result, _ = simulated_study(host, budget, gain_of, tmp_path, seed=1)
    assert (result.verdict, result.record["confirmation"]["complete"]) == (verdict, True)
    assert result.record["study"]["spent_seconds"] <= budget + 1


def test_with_no_time_for_a_fresh_build_the_engine_is_confirmed_and_its_route_is_not_credited(tmp_path):
    result, _ = simulated_study(USUAL_BUILDS, 130, rising, tmp_path, seed=1)
    assert (result.verdict, result.record["route_credited"]) == ("faster", False)
    assert result.record["study"]["spent_seconds"] <= 130 + GRACE


def test_what_the_confirmation_leaves_goes_back_to_the_search(tmp_path, caplog):
    caplog.set_level(logging.INFO, "optroute")
    result, _ = simulated_study(Host(build=2, timing=0.3, noise=0.002), 200, gain_at(1, 1.3), tmp_path, can_resume=True)
    assert caplog.text.count("Confirming") == caplog.text.count("the search goes on") == 1
    assert (result.best.route, result.record["confirmation"]["pairs"]) == ({"route": 1}, 4)
    assert result.record["study"]["spent_seconds"] >= 190
    assert StoredStudy(tmp_path).status == "finished"


def test_a_better_route_from_the_time_given_back_is_confirmed_with_half_the_alpha(tmp_path):
    host = Host(build=2, timing=0.3, noise=0.002, build_spread=0)
    result, _ = simulated_study(host, 200, lambda route: {1: 1.3, 65: 1.6}.get(route, 1), tmp_path)
    assert (result.best.route, result.record["route_credited"]) == ({"route": 65}, True)
    assert result.record["confirmation"]["alpha"] == pytest.approx(0.004 / 2)


def test_a_lead_that_comes_too_late_is_named_and_takes_no_gain_away(tmp_path):
    host = Host(build=2, timing=2.5, noise=0.002, build_spread=0)
    first, _ = simulated_study(host, 150, gain_at(1, 1.3), tmp_path, can_resume=True)
    late = len(first.trials)
    gain_of = lambda route: {1: 1.3, late: 1.6}.get(route, 1)  # noqa: E731
    result, _ = simulated_study(host, first.record["study"]["spent_seconds"] + 15, gain_of, tmp_path, can_resume=True)
    assert (result.best.route, result.speedup) == ({"route": 1}, first.speedup)
    assert result.record["confirmation"]["unconfirmed_trial"] == late


def test_a_short_resume_searches_and_the_time_of_both_runs_is_accounted_for(tmp_path):
    host = Host(build=1, timing=1.1, set_up=4, noise=0.002)
    first, _ = simulated_study(host, 60, gain_at(2, 1.2), tmp_path, can_resume=True)
    result, _ = simulated_study(host, 90, gain_at(2, 1.2), tmp_path, can_resume=True)
    assert len(result.trials) >= len(first.trials) + 8
    assert (result.verdict, result.speedup) == ("faster", first.speedup)
    study = result.record["study"]
    seconds = study["seconds_by_use"]
    assert tuple(seconds) == USES
    assert sum(seconds.values()) == pytest.approx(study["spent_seconds"])
    assert seconds["set-up"] == pytest.approx(8)
    assert seconds["confirming"] == pytest.approx(first.record["study"]["confirmation_seconds"])
    assert seconds["timing"] == pytest.approx(5 * seconds["checking"], rel=0.3)


def test_one_lucky_timing_does_not_keep_a_resume_from_confirming_a_better_route(tmp_path):
    host, timed = Host(build=2, timing=0.3, noise=0.002), []

    def lucky_once(route):
        timed.append(route)
        return (3 if timed.count(1) == 1 else 1.2) if route == 1 else 1

    first, _ = simulated_study(host, 30, lucky_once, tmp_path, can_resume=True)
    better = len(first.trials)
    result, _ = simulated_study(host, 60, lambda route: {1: 1.2, better: 1.5}.get(route, 1), tmp_path, can_resume=True)
    assert (first.best.route, result.best.route) == ({"route": 1}, {"route": better})


def test_a_tail_that_is_too_slow_to_confirm_still_gets_a_search(tmp_path):
    host = Host(build=1, timing=3, set_up=4, noise=0.02, finalist_extra=12)
    result, _ = simulated_study(host, 60, gain_at(3, 1.3), tmp_path)
    assert len(result.trials) >= 9
    assert any("its figure is rough" in warning for warning in result.record["warnings"])
    assert any("optroute finish" in warning for warning in result.record["warnings"])


def test_no_build_starts_that_cannot_finish_and_a_budget_that_would_do_is_named(tmp_path, caplog):
    caplog.set_level(logging.INFO, "optroute")
    host = Host(build=8, timing=0.3, build_spread=0)
    result, device = simulated_study(host, 16, no_gain, tmp_path, can_resume=True)
    assert device.fresh_builds == [0]
    assert result.record["study"]["spent_seconds"] < 12
    assert "Expected to finish at" in caplog.text
    assert int(re.search(r"too small.* --budget (\d+)m", caplog.text)[1]) >= 1
    _, device = simulated_study(host, 16, no_gain, tmp_path, can_resume=True)
    assert re.search(r"Nothing ran.* --budget \d+m", caplog.text)
    assert device.fresh_builds == []


def test_a_deadline_ends_builds_that_outlast_it_and_is_named(tmp_path):
    host = replace(QUICK_BUILDS, later_build=1000, jobs=1)
    result, _ = simulated_study(host, 150, no_gain, tmp_path, limit="deadline")
    assert (result.verdict, len(result.trials)) == ("no-gain", 1)
    assert result.record["study"]["spent_seconds"] <= 150 + GRACE
    assert re.search(r"too small.* --deadline \d+m", "".join(result.record["warnings"]))


def test_builds_under_way_are_not_given_up_for_a_lead_that_may_be_luck(tmp_path):
    host = replace(GPU, build=45, jobs=14, noise=0.001)
    result, _ = simulated_study(host, 200, gain_at(1, 1.007), tmp_path)
    assert len(result.trials) > host.jobs
