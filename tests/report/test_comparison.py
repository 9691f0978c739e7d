import math

import numpy as np
import pytest
from scipy import stats

from optroute import InputError
from optroute.report.comparison import Comparison, Run

NAN = math.nan


def run(sampler, *costs):
    return Run(sampler, costs, [10.0 * trial for trial in range(1, len(costs) + 1)])


def test_the_budget_to_reach_90_percent_is_the_median_over_the_runs():
    quick = [run("quick", 10, 5.5, 9, 9), run("quick", 10, NAN, 5, 9), run("quick", 10, 9, 8, 7)]
    slow = [run("slow", 10, 9, 9, 5), run("slow", 10, 9, 9, 6), run("slow", 10, 11, 12, 13)]
    summary = Comparison("", quick + slow).summary
    assert summary.loc["quick", ["reached_90", "trials_to_90", "seconds_to_90"]].tolist() == [2, 3, 30]
    assert summary.loc["quick", "failed"] == pytest.approx(1 / 12)
    assert summary.loc["slow", "reached_90"] == 1
    assert math.isnan(summary.loc["slow", "trials_to_90"])
    assert summary["share"].tolist() == pytest.approx([2.5 / 3, 0.6])


def test_the_band_is_students_interval_for_the_mean():
    finals = [6.0, 6.2, 6.5, 7.0, 6.1]
    curve = Comparison("", [run("a", 10, final) for final in finals], best=5).curves().iloc[-1]
    expected = stats.ttest_1samp((10 - np.array(finals)) / 5, 0).confidence_interval()
    assert (curve["share_low"], curve["share_high"]) == pytest.approx(expected)


def test_a_gain_counts_only_once_its_trial_has_ended():
    curve = Comparison("", [run("a", 10, 8, 6)]).curves("time")
    assert [set(curve["share"][curve["seconds"].between(*span)]) for span in ((0, 19.9), (20, 29.9), (30, 30))] == [
        {0},
        {0.5},
        {1},
    ]
    assert curve["share_low"].isna().all()


@pytest.mark.parametrize("costs", [(-10, -15, -20), (0, -1, -2), (4, 0, -4)])
def test_costs_may_be_zero_or_negative(costs):
    assert Comparison("", [run("a", *costs)]).curves()["share"].tolist() == [0, 0.5, 1]


def test_a_lucky_timing_is_scored_by_its_true_cost():
    lucky = Run("a", [10, 7, 6], [1, 2, 3], true_costs=[10, 5, 9])
    assert Comparison("", [lucky], best=5).curves()["share"].tolist() == pytest.approx([0, 1, 0.2])


def test_no_gain_and_a_failed_default_are_said():
    flat = Comparison("", [run("a", 10, 11)])
    assert "no gain" in flat.notes[0]
    assert flat.rows()[1][4] == "not reached"
    broken = Comparison("", [run("a", NAN, 12, 10, 8)])
    assert "default route failed" in broken.notes[0]
    assert broken.curves()["share"].tolist() == [0, 0, 0, 1]
    with pytest.raises(InputError, match="Every trial failed"):
        Comparison("", [run("a", NAN)])
