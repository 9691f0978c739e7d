"""What users ask for and get, on ONNX Runtime."""

import subprocess
import sys

import numpy as np
import pytest

import optroute
from optroute import report
from optroute.cli.output import changes_text
from optroute.errors import InputError
from optroute.families.mixed_precision.parts import divide
from optroute.families.mixed_precision.ranges import Ranges
from optroute.onnx_graph.editing import Graph
from tests.report.test_page import page_of
from tests.support import precision
from tests.support.models import write_model
from tests.support.program import ROOT
from tests.support.workloads import onnxruntime_for

SHAPE = (16, 512)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """By size, since a test may not rest on timings."""
    folder = tmp_path_factory.mktemp("outlier")
    given = {"inputs": precision.samples(folder, SHAPE), "objective": "size", "duration": "5ms", "warm_up": "1ms"}
    model = precision.outlier(folder / "m.onnx", SHAPE[1])
    return optroute.tune(model, study=folder / "s", mixed_precision="int8", threshold=0.1, trials=2, **given)


def test_the_layer_that_reads_an_outlier_stays_high_and_the_record_says_why(study):
    section = study.record["deploy"]["precision"]
    assert study.verdict == "faster"
    assert [part["precision"][:4] for part in section["parts"]] == ["int8", "int8", "fp32", "int8"]
    assert [bool(part["reason"]) for part in section["parts"]] == [False, False, True, False]
    assert "it alone causes an error" in section["parts"][2]["reason"]
    assert (study.folder / "best" / section["model"]).exists()
    assert study.record["gains"]["precision"]["speedup"]["low"] > 1


def test_the_report_shows_the_parts_the_gain_and_the_plot(study):
    text = page_of(study.folder).sections["precision"]
    for expected in (
        "linear_512x512.3",
        "it alone causes an error",
        "Precision adds",
        "Error / threshold",
        "delivered",
    ):
        assert expected in text
    assert not report.plot_precision(study).absent


def test_a_trials_line_counts_its_parts_by_precision():
    changes = {"threads": 2, "precision:norm.1": "fp16", "precision:conv.1": "int8", "precision:conv.2": "int8"}
    assert changes_text(changes) == "[2 parts in int8, 1 part in fp16] threads=2"


def test_a_layer_that_reads_infinities_stays_high(tmp_path):
    graph = """g (float[16, 64] x) => (float[16, 64] y) {
        kept = Relu(x)
        logs = Log(kept)
        a = MatMul(logs, w)
        lost = IsNaN(a)
        b = Where(lost, x, a)
        y = MatMul(b, w)
    }"""
    given = {"mixed_precision": "int8", "inputs": precision.samples(tmp_path, (16, 64)), "threshold": 0.1}
    model = write_model(tmp_path / "m.onnx", graph, w=(64, 64))
    _, family, route = precision.analysed("onnxruntime", model, tmp_path, **given)
    assert [value[:4] for value in family.plan_of(route).values()] == ["fp32", "int8"]


@pytest.mark.parametrize("padding", [np.nan, -np.inf])
def test_padding_that_is_not_finite_has_no_part_in_the_ranges(padding, model):
    x = np.full((4, 32), padding, np.float32)
    x[1:3] = np.linspace(-2, 3, 32)
    graph = Graph.load(model)
    ranges = Ranges(graph, divide(graph), {"x"}, {"x": -1})
    for _ in range(8):
        assert not ranges.channels()  # The means of so few rows would be the rows themselves.
        ranges.observe({"x": x})
    assert [candidate["x"] for candidate in ranges.candidates()] == [(-2, 3)] * 2
    assert np.isfinite(ranges.channels()["x"]).all()


def test_a_pin_that_holds_no_node_gets_a_warning(tmp_path):
    given = {"mixed_precision": "int8", "inputs": precision.samples(tmp_path, (16, 64))}
    model = precision.outlier(tmp_path / "m.onnx")
    backend = onnxruntime_for(model, tmp_path, pin_nodes={"[ab]": "fp32", "a": "int8"}, **given)
    assert [warning[:29] for warning in backend.describe().warnings] == ["--pin-nodes 'a' has no effect"]


def test_held_out_samples_have_no_part_in_the_calibration(tmp_path):
    files = precision.samples(tmp_path, (16, 64))
    np.savez(files[-1], x=np.full((16, 64), 1000, np.float32))
    model = precision.outlier(tmp_path / "m.onnx")
    given = {"mixed_precision": "int8", "inputs": files, "threshold": 0.1}
    backend, family, route = precision.analysed("onnxruntime", model, tmp_path, **given)
    assert backend.workload.cases[-1].role == "held-out"
    assert family.calibration.ranges["x"][1] < 10
    assert 0.6 <= family.margin(route) <= 0.85
    assert family.margin(backend.describe().space.default) is None


@pytest.mark.parametrize("copies", [1, 8])
def test_int8_is_refused_where_no_sample_is_left_to_check_it(copies, model, tmp_path):
    np.save(tmp_path / "x.npy", np.ones((copies, 4, 32)))
    with pytest.raises(InputError, match="only one distinct sample"):
        onnxruntime_for(model, tmp_path, mixed_precision="int8", inputs=tmp_path / "x.npy")


def test_no_copy_of_a_held_out_sample_calibrates(model, tmp_path):
    values = np.array([1, 2, 3, 9, 9, 1, 2, 3], np.float32)
    np.save(tmp_path / "x.npy", values[:, None, None] * np.ones((4, 32)))
    given = {"mixed_precision": "int8", "inputs": tmp_path / "x.npy", "threshold": 0.1}
    backend, family, _ = precision.analysed("onnxruntime", model, tmp_path, **given)
    assert [case.role == "held-out" for case in backend.workload.cases] == list(values == 9)
    assert (family.survey.samples, family.calibration.ranges["x"][1]) == (3, pytest.approx(3, rel=0.01))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"mixed_precision": "int8"}, "INT8 needs real samples"),
        ({"mixed_precision": "fp16"}, "no FP16 arithmetic on the CPU"),
        ({"mixed_precision": "in8"}, "Did you mean 'int8'"),
        ({"mixed_precision": "fp32"}, "Name a precision below FP32"),
        ({"mixed_precision": "int8", "check_against": "nothing"}, "needs the accuracy check"),
        ({"pin_nodes": "y"}, "no effect without --mixed-precision"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(given, message, model, tmp_path):
    with pytest.raises(InputError, match=message):
        onnxruntime_for(model, tmp_path, **given)


def test_analysing_and_rewriting_take_about_three_times_the_models_size():
    command = [sys.executable, "-m", "scripts.benchmarks.precision_memory", "32"]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    shares = [float(line.split()[-1]) for line in printed.splitlines()]
    assert len(shares) == 4
    assert max(shares) < 3.5
