import json

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from optroute.accuracy.comparison import Sample
from optroute.accuracy.gate import AccuracyGate, share_of_threshold
from optroute.accuracy.metrics import METRICS, difference
from optroute.errors import AccuracyFailed, InputError
from optroute.settings import Settings
from optroute.settings.accuracy_rules import choose_rules, is_set_by_user
from optroute.workload.types import TensorSpec


def judge(outputs, reference, inputs=None, **settings):
    """The report, whether or not it passed. The settings go through their stored form first."""
    specs = [TensorSpec(name, tensor.dtype.name, None) for name, tensor in reference.items()]
    stored = json.loads(json.dumps(Settings.read(settings).given()))
    return AccuracyGate(choose_rules(Settings.read(stored), specs)).report([Sample(outputs, reference, inputs or {})])


def error_of(metric, actual, expected):
    return difference(metric, "y", Sample({"y": actual}, {"y": expected})).error


def passes(actual, expected, **settings):
    return judge({"y": np.asarray(actual)}, {"y": np.asarray(expected)}, **settings)["passed"]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


@pytest.mark.parametrize(
    ("metric", "error"),
    [
        ("l0", 0.5),
        ("l1", 0.75),
        ("l2", 1.25),
        ("lInf", 2),
        ("cos", 1 - 41 / (57 * 30) ** 0.5),
        ("relative-l2", 6**-0.5),
    ],
)
def test_formulas(metric, error):
    assert error_of(metric, np.array([[1.0, 2], [4, 6]]), np.array([[1.0, 2], [3, 4]])) == pytest.approx(error)


def test_trtexecs_corners_are_kept():
    assert error_of("cos", np.zeros(3), np.zeros(3)) == 1
    assert not passes([1.5], [1.0], metric="LINF", threshold=0.5)
    assert passes([1.05, 0.01], [1.0, 0.0], atol=0.02, rtol=0.04)


@pytest.mark.parametrize("shape", [(8, 128, 384), (4096, 384), (20000,), (5000, 2), (2, 3, 64, 64), (), (1, 4000, 1)])
def test_the_default_passes_rounding_errors_of_half_precision(shape):
    reference = normal(*shape)
    assert passes(reference + 3e-3 * normal(*shape, seed=1), reference)


@pytest.mark.parametrize("shape", [(100_000, 8), (4096, 384), (1, 50_000, 16), (64, 128, 32), (100_000,)])
@pytest.mark.parametrize("factor", [0, -1, 1.3])
def test_the_default_fails_one_wrong_row(shape, factor):
    reference = normal(*shape) + 1
    actual = reference.copy()
    actual.reshape(-1, shape[-1] if shape[1:] else 1)[6] *= factor
    assert not passes(actual, reference)


@given(st.floats(1e-12, 1e12))
def test_the_default_knows_no_scale(scale):
    reference = scale * normal(16, 16)
    assert passes(reference * 1.005, reference)
    assert not passes(reference * 1.05, reference)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, ml_dtypes.bfloat16])
def test_nan_and_infinity_fail_under_any_threshold(metric, poison, dtype):
    reference = normal(4, 8).astype(dtype)
    actual = reference.copy()
    actual[2, 3] = poison
    assert passes(reference, reference, metric=metric, threshold=1e30)
    assert not passes(actual, reference, metric=metric, threshold=1e30)


@pytest.mark.parametrize("metric", ["part-l2", "row-l2", "top-k", "exact", "l0", "cos"])
def test_nan_and_infinity_of_the_reference_are_expected(metric):
    reference = np.array([[-1.0, -np.inf, -2, np.nan]])
    assert passes(reference, reference, metric=metric)
    assert not passes([[-1.0, np.inf, -2, np.nan]], reference, metric=metric)


def test_integers_and_booleans_must_be_equal():
    large = np.full(1000, 2**60)
    assert not passes(large + (np.arange(1000) == 7), large)
    assert passes(np.arange(5, dtype=np.int32), np.arange(5))
    assert not passes([True, False], [True, True])
    assert passes([True, False], [True, True], tolerance="y=0.6")
    assert not passes(np.uint8([0]), np.uint8([255]), metric="l1", threshold=2)


def test_shapes_count_and_empty_outputs_pass():
    assert not passes(np.ones((2, 1)), np.ones(2))
    assert not passes(np.ones((0, 2)), np.ones((1, 2)))
    assert passes(np.ones((0, 2)), np.ones((0, 2)))
    assert not judge({}, {"y": np.ones(1)})["passed"]


def test_the_worst_sample_is_reported_and_its_error_shown_beside_the_threshold():
    gate = AccuracyGate(choose_rules(Settings(), [TensorSpec("y", "float32", None)]))
    pairs = [Sample({"y": np.full(3, factor)}, {"y": np.ones(3)}) for factor in (1.0, 1.5, 1.1, 1.0)]
    with pytest.raises(AccuracyFailed, match=r"'y' had an error of 0.5 against a threshold of 0.03") as failure:
        gate.judge(pairs)
    assert failure.value.accuracy["outputs"]["y"]["sample"] == 1


def test_top_k_follows_its_axis_and_forgives_ties():
    reference = np.array([[9.0, 8, 1], [1, 2, 3]])
    swapped = np.array([[8.0, 9, 1], [1, 2, 3]])
    assert not passes(swapped, reference, metric="top-k")
    assert passes(swapped, reference, top_k=2)
    assert passes(swapped, reference, metric="top-k", axis=0)
    assert passes([5.0, 6, 1], [5.0, 5, 1], metric="top-k")
    with pytest.raises(InputError, match="tell nothing"):
        passes(reference, reference, top_k=3)


@pytest.mark.parametrize("mask", [np.array([[1, 1, 1], [1, 1, 0]]), np.array([[0, 0, 0], [0, 0, -1e4]])])
def test_pooled_cos_is_the_worst_row_over_the_kept_tokens(mask):
    reference = np.tile([1.0, 0], (2, 3, 1))
    actual = reference.copy()
    actual[0, :2, 1], actual[1, 2] = (5, -5), 99

    def report(inputs, **settings):
        return judge({"y": actual}, {"y": reference}, inputs, metric="pooled-cos", **settings)

    inputs = {"special_tokens_mask": np.ones((2, 3)), "attention_mask": mask}
    assert report(inputs)["outputs"]["y"]["error"] == 0
    assert report({"kept": mask}, tolerance="y=mask=kept")["passed"]
    assert not report({})["passed"]
    actual[1, 0, 1] = 2
    worst = report(inputs, threshold=0.1)
    assert (worst["outputs"]["y"]["error"], worst["outputs"]["y"]["part"]) == (round(1 - 0.5**0.5, 3), "[1]")
    assert share_of_threshold(worst) == pytest.approx(2.93)
    with pytest.raises(InputError, match="no input 'atention_mask'"):
        report(inputs, tolerance="y=mask=atention_mask")


def test_pooled_cos_takes_pooled_vectors_and_fails_zeros():
    assert passes([[2.0, 0], [0, 0]], [[1.0, 0], [0, 0]], metric="pooled-cos")
    assert not passes([[1.0, 0], [0, 0]], [[1.0, 0], [0, 1]], metric="pooled-cos", threshold=0.9)


def test_a_set_may_be_reordered_and_recounted():
    picked = np.arange(30).reshape(10, 3)
    assert passes(picked[::-1], picked, metric="set")
    assert not passes(picked[1:], picked, metric="set")
    assert passes(picked[1:].T, picked.T, metric="set", axis=1, threshold=0.2)


@pytest.mark.parametrize("own", ["a:0=0.5", "a:0 = cos", "a:0=lInf:0.2", {"a:0": {"metric": "l1", "threshold": 1}}])
def test_one_output_has_its_own_tolerance(own):
    reference = {"a:0": np.ones(4), "b": np.ones(4)}
    report = judge({name: 1.1 * tensor for name, tensor in reference.items()}, reference, tolerance=own)
    assert {name: finding["passed"] for name, finding in report["outputs"].items()} == {"a:0": True, "b": False}


@pytest.mark.parametrize("order", [1, -1])
def test_a_pattern_gives_way_to_a_longer_one_and_to_a_name(order):
    given = ["present.*=0.1", "present.*.key=0.2", "present.1.key=0.3", "kv[0]*=0.4", "*present.1.key*=0.5"]
    settings = Settings.read({"tolerance": given[::order]})
    wanted = {"present.0.value": 0.1, "present.0.key": 0.2, "present.1.key": 0.3, "kv[0]": 0.4, "logits": 0.03}
    rules = choose_rules(settings, [TensorSpec(name, "float32", None) for name in wanted])
    assert {name: rule.threshold for name, rule in rules.items()} == wanted
    assert [is_set_by_user(settings, *entry) for entry in rules.items()] == [True] * 4 + [False]


def test_it_is_known_which_thresholds_the_user_set():
    settings = Settings.read({"threshold": 0.1})
    rules = choose_rules(settings, [TensorSpec("y", "float16", None), TensorSpec("ids", "int64", None)])
    assert [is_set_by_user(settings, *entry) for entry in rules.items()] == [True, False]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"metric": "cosin"}, "Did you mean 'cos'"),
        ({"metric": "l1"}, "needs a threshold"),
        ({"metric": "cos", "atol": 1}, "atol is for the metric l0"),
        ({"threshold": "inf"}, "finite"),
        ({"threshold": -1}, "greater than or equal to 0"),
        ({"tolerance": "why=0.1"}, "no output 'why'"),
        ({"tolerance": "why.*=0.1"}, r"no output 'why\.\*'"),
        ({"tolerance": "0.1"}, "Write it like OUTPUT=0.01"),
        ({"tolerance": "y=0.1,0.2"}, "twice"),
        ({"tolerance": "y=cos,kk=2"}, "kk is not a known key"),
        ({"detections": "scores=y"}, "boxes is missing"),
        ({"accuracy_function": "check.py"}, "checks.py:my_function"),
        ({"accuracy_function": "absent.py:f"}, "no file"),
    ],
)
def test_bad_settings_name_their_cause(settings, cause):
    with pytest.raises(InputError, match=cause):
        passes([1.0], [1.0], **settings)


# Two corners, a score and a class.
BOXES = np.array([[0, 0, 10, 10, 0.9, 1], [20, 20, 40, 50, 0.8, 2], [5, 30, 15, 45, 0.31, 1]])


def changed(row, column, value):
    boxes = BOXES.copy()
    boxes[row, column] = value
    return boxes


@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize(
    ("found", "agrees"),
    [
        (BOXES[::-1] + np.array([0.1, 0.1, 0.1, 0.1, 0.01, 0]), True),
        (BOXES[:2], True),
        (np.vstack([BOXES, [60, 60, 70, 70, 0.3, 3], np.zeros(6)]), True),
        (BOXES[1:], False),
        (BOXES[:0], False),
        (BOXES[[0, 0, 1, 2]], False),
        (changed(0, 5, 2), False),
        (changed(0, 4, 0.7), False),
        (changed(1, 2, 30), False),
        (changed(2, 0, np.nan), False),
    ],
)
def test_detections_are_matched_as_sets(found, agrees, packed):
    def outputs(rows):
        return {"a,b": rows} if packed else {"a,b": rows[:, :4], "s": rows[:, 4], "c": rows[:, 5].astype(int)}

    rule = "a,b" if packed else "boxes=a,b,scores=s, classes=c"
    assert judge(outputs(found), outputs(BOXES), detections=rule)["passed"] == agrees


def test_detections_are_counted_and_stay_in_their_image():
    batch = np.stack([BOXES, BOXES[::-1]])
    reference, rule = {"boxes": batch, "n": np.array([[1], [2]])}, {"boxes": "boxes", "count": "n"}
    junk = batch.copy()
    junk[:, 2] = 0.99
    assert judge({**reference, "boxes": junk}, reference, detections=rule)["passed"]
    assert not judge({"boxes": batch[::-1], "n": np.array([[2], [1]])}, reference, detections=rule)["passed"]
    assert not judge({**reference, "n": np.array([[1], [7]])}, reference, detections=rule)["passed"]


def test_the_only_detection_cannot_pass_for_a_marginal_one():
    assert not passes(BOXES[:0], BOXES[:1], detections="y")
    assert passes(BOXES[:0], BOXES[:1], detections="y,cutoff=0.88")


def same_sign(outputs, reference):
    print("outputs:", outputs)
    assert outputs["y"].max() < 100, outputs
    return np.all(np.sign(outputs["y"]) == np.sign(reference["y"]))


def gap(outputs, reference):
    return np.abs(outputs["y"] - reference["y"]).max()


def test_a_users_function_decides_but_cannot_pass_nan_or_leak_values(capsys):
    assert passes([5.0], [1.0], accuracy_function=same_sign)
    assert not passes([-1.0], [1.0], accuracy_function=same_sign)
    assert not passes([np.inf], [1.0], accuracy_function=f"{__file__}:gap", threshold=1e30)
    assert passes([5.0], [1.0], accuracy_function=gap, threshold=4.5)
    with pytest.raises(InputError, match="--threshold"):
        passes([1.0], [1.0], accuracy_function=gap)
    report = str(judge({"y": np.array([4321.0])}, {"y": np.ones(1)}, accuracy_function=same_sign))
    assert "raised AssertionError at line" in report
    assert "4321" not in report + str(capsys.readouterr())


@pytest.mark.parametrize(
    ("parameters", "answer"),
    [
        ("a, b, c", "c['x'] == 7"),
        ("a, b, inputs=None", "inputs['x'] == 7"),
        ("a, b, slack=1, *, inputs", "slack == 1 and inputs['x'] == 7"),
        ("a, b, slack=1", "slack == 1"),
        ("*both, **others", "len(both) == 2 and not others"),
        ("a", None),
        ("a, b, c, d", None),
        ("a, b, *, slack", None),
        ("inputs, outputs, reference", None),
    ],
)
def test_a_function_gets_the_inputs_if_it_takes_them(tmp_path, parameters, answer):
    (tmp_path / "check.py").write_text(f"def f({parameters}): return bool({answer})")
    arguments = {"y": np.ones(1)}, {"y": np.ones(1)}, {"x": np.array(7)}
    if answer:
        assert judge(*arguments, accuracy_function=f"{tmp_path}/check.py:f")["passed"]
    else:
        with pytest.raises(InputError, match=r"wrong signature.* f\(outputs, reference, inputs\)"):
            judge(*arguments, accuracy_function=f"{tmp_path}/check.py:f")
