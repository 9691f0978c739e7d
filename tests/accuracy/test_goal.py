"""The statistics of a goal, and its scores as a rule of the gate."""

import numpy as np
import pytest

from optroute.accuracy.comparison import Sample
from optroute.accuracy.drop import of_counts, of_jackknife
from optroute.accuracy.functions import Function
from optroute.accuracy.gate import AccuracyGate, accuracy_text
from optroute.accuracy.goal import SCORE, Goal
from optroute.accuracy.scores import TopClass, UserScore
from optroute.errors import AccuracyFailed, InputError
from scripts.benchmarks import simulate_goal

AGREEMENT, ACCURACY = TopClass("y", False), TopClass("y", True)


def gate_of(score, goal=0.01, **given):
    return AccuracyGate({SCORE: Goal(goal, score, sizes={"y": 1.0}, **given)})


def sample(now, before, labels=None, role="held-out", **inputs):
    return Sample({"y": now}, {"y": before}, inputs or {"x": before}, role=role, labels=labels)


def users(function, has_labels=True, **given):
    return UserScore(Function.in_memory(function), has_labels, ["y"], **given)


def drop_of(score, *samples):
    tally = score.tally()
    for each in samples:
        tally.add(each, each.labels)
    return tally.drop()


@pytest.mark.parametrize(("rows", "lost", "gained"), [(100, 0.01, 0), (1200, 0.01, 0.005), (300, 0.2, 0.15)])
def test_the_interval_of_counts_covers_the_true_drop(rows, lost, gained):
    counts = np.random.default_rng(0).multinomial(rows, [lost, gained, 1 - lost - gained], 1000).tolist()
    drops = [of_counts(each[0], each[1], rows, rows) for each in counts]
    assert np.mean([drop.low <= lost - gained <= drop.high for drop in drops]) > 0.92
    assert np.mean([drop.high < lost - gained for drop in drops]) < 0.035


def test_the_jackknife_covers_a_score_that_is_no_mean_and_is_no_wider_than_it_must_be():
    rows = np.random.default_rng(0).normal(0, 1, (500, 10, 40))
    drops = [of_jackknife(each.std(), [np.delete(each, at, 0).std() for at in range(10)], 400) for each in rows]
    assert 0.93 < np.mean([drop.low <= 1 <= drop.high for drop in drops]) < 0.98


def test_a_ranking_score_always_gets_the_passages_of_a_query_together():
    def hit_rate(outputs, labels):
        assert (labels.reshape(-1, 8).sum(axis=1) == 1).all()
        return np.mean(outputs["y"].reshape(-1, 8).argmax(axis=1) == labels.reshape(-1, 8).argmax(axis=1))

    right = np.eye(8)[0]
    queries = [sample(np.eye(8)[int(at < 3)], right, right, x=right) for at in range(30)]
    assert drop_of(users(hit_rate), *queries).estimate == pytest.approx(0.1)


def test_tokens_that_change_together_do_not_narrow_the_interval():
    rng, before = np.random.default_rng(0), np.tile(np.float32([1, 0]), (100, 20, 1))
    flipped = (np.where(rng.random((100, 1, 1)) < 0.05, -before, before) for _ in range(200))
    drops = [drop_of(AGREEMENT, sample(now, before)) for now in flipped]
    assert np.mean([drop.low <= 0.05 <= drop.high for drop in drops]) > 0.92


@pytest.mark.parametrize("name", simulate_goal.SCORES)
def test_half_the_goal_passes_and_twice_the_goal_does_not(name):
    good, bad = (simulate_goal.share_passed(name, 0.05, drop, runs=150, seed=0) for drop in (0.025, 0.1))
    assert good >= 0.9 and bad <= 0.05


@pytest.mark.parametrize("score", [AGREEMENT, users(simulate_goal.agreement, has_labels=False)])
def test_the_expected_drop_tracks_the_true_one_and_scatters_less_than_the_count(score):
    before, noise = np.random.default_rng(0).normal(size=(2, 100, 300, 4))
    drops = [drop_of(score, sample(was + 0.015 * error, was)) for was, error in zip(before, noise, strict=True)]
    expected, counted = np.array([(drop.expected, drop.estimate) for drop in drops]).T
    assert expected.mean() == pytest.approx(counted.mean(), rel=0.15)
    assert expected.std() < 0.7 * counted.std()


def test_lucky_labels_do_not_hide_an_error_from_the_search():
    before = np.tile(np.float32([1, 0]), (100, 1))
    now, labels = np.where(np.arange(100)[:, None] < 9, -before, before), np.arange(100) < 5
    drop = drop_of(ACCURACY, sample(now, before, labels))
    assert drop.estimate < 0 < drop.expected


def test_ignored_labels_and_padding_do_not_count():
    before = np.tile(np.float32([1, 0]), (2, 3, 1))
    now, labels = before * np.float32([1, -1, -1])[:, None], np.array([[0, -100, -100], [0, 0, -100]])
    assert drop_of(ACCURACY, sample(now, before, labels)).estimate == pytest.approx(1 / 3)
    masked = sample(now, before, mask=labels + 100)
    assert drop_of(TopClass("y", False, mask="mask"), masked).estimate == pytest.approx(1 / 3)


def test_the_classes_of_an_image_are_not_guessed():
    scores = np.ones((1, 3, 8, 8))
    with pytest.raises(InputError, match="--axis"):
        drop_of(AGREEMENT, sample(scores, scores))
    assert drop_of(TopClass("y", False, axis=1), sample(scores, scores)).estimate == 0
    assert AGREEMENT.axis_in(("n", 3, 1, 1)) == 1


@pytest.mark.parametrize("score", [AGREEMENT, users(simulate_goal.agreement, has_labels=False)])
@pytest.mark.parametrize(("wrong", "words"), [(np.full((2, 2), np.nan), "NaN"), (np.eye(3), "has the shape")])
def test_nan_and_a_wrong_shape_fail_at_once(score, wrong, words):
    samples = iter([sample(wrong, np.eye(2)), sample(np.eye(2), np.eye(2))])
    with pytest.raises(AccuracyFailed, match=words):
        (gate := gate_of(score)).judge(samples, gate.pool([]), "held-out")
    assert next(samples)


@pytest.mark.parametrize(("sign", "role", "seen"), [(-1, "search", 2), (1, "search", 2), (-1, "held-out", 40)])
def test_a_trial_stops_once_it_is_decided_and_a_finalist_sees_every_row(sign, role, seen):
    before = np.eye(32)
    report = gate_of(AGREEMENT).report([sample(sign * before, before, role=role)] * 40, scored=role)
    assert (report["samples"], report["passed"]) == (seen, sign == 1)


def test_rows_that_steered_do_not_judge_and_few_rows_prove_nothing():
    steered, judged = sample(-np.eye(100), np.eye(100), role="search"), sample(np.eye(100), np.eye(100))
    report = gate_of(AGREEMENT).judge([steered, judged, judged], scored="held-out")
    assert "was 0 points (95% interval 0 to 1.88) on 200 held-out rows" in accuracy_text(report)
    with pytest.raises(AccuracyFailed, match="cannot rule out twice the goal"):
        gate_of(AGREEMENT).judge([judged], scored="held-out")


def test_a_detectors_score_gets_each_images_detections_however_many_they_are():
    def recall(outputs, labels):
        return np.mean([len(boxes) / len(truth) for boxes, truth in zip(outputs["y"], labels, strict=True)])

    samples = [sample(np.ones((found, 4)), np.ones((2, 4)), [["a", "b"]], x=np.ones((1, 9))) for found in (1, 2)]
    gate = gate_of(users(recall, is_selected=True), any_length=frozenset("y"))
    assert gate.report(samples, scored="held-out")["outputs"][SCORE]["drop"] == 0.25
    assert drop_of(users(recall, is_selected=True), samples[0]).estimate == 0.5
