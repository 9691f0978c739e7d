"""Detectors' raw heads, with synthetic boxes and scores."""

import numpy as np
import pytest

from optroute.accuracy.comparison import Mismatch, Sample
from optroute.accuracy.detections import Detections

OBJECTS = [3, 40, 41, 90]


def head(classes, side):
    """Rows of a centre, a size and one score for each class. Four rows hold an object."""
    rng = np.random.default_rng(0)
    rows = np.hstack([side * rng.uniform(0.1, 0.9, (100, 4)), rng.uniform(1e-4, 0.02, (100, classes))])
    rows[OBJECTS, 4] = 0.9, 0.8, 0.6, 0.26
    return rows


def error(actual, reference, **options):
    return Detections("y", **options).compare(Sample({"y": actual[None]}, {"y": reference[None]})).error


def changed(rows, place, value):
    rows = rows.copy()
    rows[place] = value
    return rows


@pytest.mark.parametrize("layout", [np.asarray, np.transpose], ids=["rows", "columns"])
@pytest.mark.parametrize("side", [1, 640])
@pytest.mark.parametrize("classes", [1, 2, 80, 200])
def test_a_head_is_read_along_either_axis(layout, side, classes):
    rows = head(classes, side)
    honest = [rows.astype(np.float16), rows[::-1], changed(rows, (90, 4), 0.24)]
    wrong = [changed(rows, np.s_[:, 4:], 0), changed(rows, (3, 4), 0.7), changed(rows, (7, -1), 0.8)]
    wrong += [changed(rows, np.s_[40, :4], rows[40, :4] / 2)]
    if classes > 1:
        wrong += [changed(rows, np.s_[3, 4:6], rows[3, [5, 4]])]
    assert [error(layout(each), layout(rows)) for each in honest] == [0] * len(honest)
    assert all(error(layout(each), layout(rows)) > 0 for each in wrong)


def test_scores_that_are_logits_need_the_layout():
    rows = head(8, 640)
    rows[:, 4:] = np.log(rows[:, 4:] / (1 - rows[:, 4:]))
    with pytest.raises(Mismatch, match="add head=rows or head=columns"):
        error(rows, rows)
    assert error(rows.T + 0.01, rows.T, head="columns") == 0
    assert error(changed(rows, (3, 4), -5), rows, head="rows") > 0


def test_a_head_without_confident_scores_finds_nothing():
    rows = head(8, 640)
    assert Detections("y").finds_any({"y": rows})
    assert not Detections("y").finds_any({"y": changed(rows, (OBJECTS, 4), 0.1)})
    assert Detections("y", cutoff=0.01).finds_any({"y": changed(rows, (OBJECTS, 4), 0.1)})


@pytest.mark.parametrize("layout", [np.asarray, np.transpose], ids=["rows", "columns"])
def test_the_axis_is_found_where_scores_are_as_large_as_boxes(layout):
    rows = head(3, 0.4)
    rows[:, 4:] = np.random.default_rng(0).dirichlet([0.1] * 3, 100)
    rows[7, 4] = 1.0000001
    assert error(layout(rows[::-1].astype(np.float16)), layout(rows)) == 0
    assert error(layout(rows * [1, 1, 1.3, 1.3, 1, 1, 1]), layout(rows)) > 0.5


def test_thousands_of_rows_of_one_class_are_a_head():
    rows = np.tile(head(1, 640), (30, 1))
    assert error(changed(rows, (7, 4), 0.15), rows) == 0
    assert error(changed(rows, (7, 4), 0.5), rows) > 0


@pytest.mark.parametrize("options", [{}, {"head": "rows"}])
def test_keypoints_are_not_taken_for_logits(options):
    rows = np.hstack([head(1, 640), head(1, 640)[:, :4]])
    with pytest.raises(Mismatch, match="keypoints or masks, leave out --detections"):
        error(changed(rows, np.s_[:, 5:], 100), rows, **options)
