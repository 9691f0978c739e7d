"""References and the check of the samples, in the test's own process."""

from dataclasses import replace
from functools import partial

import ml_dtypes
import numpy as np
import onnx
import pytest

from optroute.api.model_setup import make_backend, prepare_workload, provide_references
from optroute.api.tune import settings_for
from optroute.backends.onnxruntime.backend import OnnxRuntimeBackend
from optroute.backends.tensorrt.backend import TensorRTBackend
from optroute.errors import AccuracyFailed, InputError, MachineFault
from optroute.evaluation.samples import check_cases
from optroute.settings.accuracy_rules import prepare_gate
from optroute.workers.device import InlineDevice
from optroute.workload import tensors
from tests.support.models import perceptron, write_model


@pytest.fixture
def prepare(tmp_path, monkeypatch):
    monkeypatch.setattr("optroute.workers.steps.LocalDevice", InlineDevice)

    def prepared(model, **given):
        settings, scratch = settings_for(model, given), tmp_path / f"scratch{len(list(tmp_path.iterdir()))}"
        scratch.mkdir()
        workload = prepare_workload(settings, scratch)
        gate = prepare_gate(settings, workload)
        backend, default = make_backend(TensorRTBackend, settings, workload), {}
        if settings.check_against == "default":  # Only this runs the backend.
            backend = make_backend(OnnxRuntimeBackend, settings, workload)
            default = backend.describe().space.default
        return provide_references(settings, backend, gate, lambda: default, InlineDevice(), scratch)

    return prepared


def sample(path, **arrays):
    np.savez(path, **arrays)
    return path


def test_a_bfloat16_model_gets_its_reference_from_a_float32_copy(prepare, tmp_path):
    graph = """g (bfloat16[2, 3] x, bool flag) => (bfloat16[2, 3] y) {
        a = Mul(x, w)
        y = If(flag) <
            then_branch = t () => (bfloat16[2, 3] p) { f = Cast<to = 1>(a) p = Cast<to = 16>(f) },
            else_branch = e () => (bfloat16[2, 3] q) { q = Identity(a) }>
    }"""
    weight = np.array([0.5, -3, 1000], ml_dtypes.bfloat16)
    checked = prepare(write_model(tmp_path / "m.onnx", graph, w=weight))
    case = checked.workload.cases[0]
    expected = tensors.load(case.inputs)["x"].astype(np.float32) * weight.astype(np.float32)
    np.testing.assert_array_equal(tensors.load(case.reference)["y"], expected)
    assert checked.section["reference"] == "onnxruntime-fp32"


def test_a_plugin_model_needs_a_reference_or_an_explicit_flag(prepare, tmp_path):
    model = write_model(tmp_path / "m.onnx", "g (float[n] x) => (float[n] y) { y = acme.Fancy(x) }")
    proto = onnx.load(model)
    proto.opset_import.add(domain="acme", version=1)
    onnx.save(proto, model)
    given = {"inputs": sample(tmp_path / "in.npz", x=np.ones(4)), "max_shapes": "8"}
    with pytest.raises(InputError, match=r"(?s)plugin operators: Fancy.*--references.*--check-against"):
        prepare(model, **given)
    skipped = prepare(model, **given, check_against="nothing")
    assert (skipped.section["reference"], skipped.gate) == ("none", None)
    assert "not checked" in skipped.notes[0]
    checked = prepare(model, **given, references=sample(tmp_path / "out.npz", y=np.ones(4)))
    assert checked.section["reference"] == "user"
    assert "run but not compared" in checked.notes[-1]
    sizes = []

    def run(inputs):
        sizes.append(len(inputs["x"]))
        return {"y": inputs["x"]}

    assert check_cases(run, checked.workload.cases, checked.gate, "final")["checked"] == {"search": 1}
    assert {4, 8} <= set(sizes)


@pytest.mark.parametrize("against", ["onnxruntime", "default"])
def test_a_reference_that_differs_from_run_to_run_is_named(prepare, tmp_path, against):
    graph = "g (float[8] x, float[1] s) => (float[8] y) { r = RandomNormalLike(x) n = Mul(r, s) y = Add(x, n) }"
    model = write_model(tmp_path / "m.onnx", graph)

    def with_noise(scale):
        inputs = sample(tmp_path / "in.npz", x=np.ones(8), s=np.array([scale]))
        return prepare(model, inputs=inputs, check_against=against)

    with pytest.raises(InputError, match="differs from run to run"):
        with_noise(1)
    assert "run to run" in " ".join(with_noise(1e-4).notes)
    quiet = with_noise(0)
    assert "run to run" not in " ".join(quiet.notes)
    assert quiet.section["reference"] == against


def test_a_sample_that_the_model_refuses_is_not_quoted(prepare, tmp_path, capfd):
    graph = "g (int64[2] i) => (float[2, 4] y) { j = Mul(i, i) k = Div(j, i) y = Gather(table, k) }"
    model = write_model(tmp_path / "m.onnx", graph, table=(10, 4))
    with pytest.raises(InputError, match="cannot run the model on sample 1") as refusal:
        prepare(model, inputs=sample(tmp_path / "in.npz", i=np.array([1, 873_311])))
    assert "873311" not in f"{refusal.value}{capfd.readouterr()}"


def test_only_a_shape_inside_the_range_may_be_one_that_the_model_cannot_run(prepare, tmp_path):
    graph = "g (float[n] x) => (float[m, 8] y) { y = Reshape(x, rows) }"
    model = write_model(tmp_path / "m.onnx", graph, rows=np.array([-1, 8]))
    checked = prepare(model, shapes="8", max_shapes="24")
    assert {case.shapes["x"][0] for case in checked.workload.cases} == {8, 16, 24}
    assert any("shape 13 is left out" in note for note in checked.notes)
    with pytest.raises(InputError, match=r"(?s)shape 21, which is the upper end.*--max-shapes"):
        prepare(model, shapes="8", max_shapes="21")
    with pytest.raises(InputError, match=r"(?s)shape 3, which is the lower end.*--min-shapes"):
        prepare(model, shapes="8", min_shapes="3")
    with pytest.raises(InputError, match="on a generated sample of shape 21"):
        prepare(model, shapes="8", max_shapes="21", check_against="default")
    with pytest.raises(InputError, match="the served shape 21"):
        prepare(model, shapes=["8", "21"], inputs=sample(tmp_path / "in.npz", x=np.ones(8)))


@pytest.mark.parametrize(
    ("count", "note"), [(1, "1 distinct sample, and none is held out"), (3, "on 3 distinct samples."), (4, None)]
)
def test_too_few_samples_are_named(prepare, model, tmp_path, count, note):
    inputs = [sample(tmp_path / f"{index}.npz", x=np.full((4, 32), index + 1.0)) for index in range(count)]
    notes = prepare(model, inputs=inputs).notes
    assert note in notes[0] if note else not notes


def test_held_out_samples_judge_finalists_only(prepare, tmp_path):
    checked = prepare(perceptron(tmp_path / "m.onnx"))
    cases = checked.workload.cases
    answers = {tensors.load(c.inputs)["x"].tobytes(): tensors.load(c.reference) for c in cases if c.role == "search"}

    def by_heart(inputs):
        return answers.get(inputs["x"].tobytes(), {"y": np.zeros((4, 16))})

    assert check_cases(by_heart, cases, checked.gate, "search")["passed"]
    with pytest.raises(AccuracyFailed, match="on held-out sample 4, output 'y'"):
        check_cases(by_heart, cases, checked.gate, "final")


@pytest.mark.parametrize("kept", [None, 0, -1], ids=["removed", "emptied", "cut short"])
@pytest.mark.parametrize("role", ["search", "held-out", "range"])
def test_a_lost_copy_of_a_reference_is_the_machines_fault_and_no_pass(prepare, tmp_path, role, kept):
    model = write_model(tmp_path / "m.onnx", "g (float[n] x) => (float[n] y) { y = Identity(x) }")
    checked = prepare(model, shapes="8", max_shapes="9")
    check = partial(check_cases, lambda inputs: {"y": inputs["x"]}, checked.workload.cases, checked.gate, "final")
    assert check()["passed"]
    file = checked.workload.distinct(role)[0].reference
    file.unlink() if kept is None else file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(MachineFault, match=f"{file}.*TMPDIR"):
        check()


@pytest.mark.parametrize("operator", ["Sqrt", "Log"])
def test_a_reference_without_a_finite_value_stops_the_study(prepare, tmp_path, operator):
    model = write_model(tmp_path / "m.onnx", f"g (float[2] x) => (float[2] y) {{ y = {operator}(x) }}")
    with pytest.raises(InputError, match="'y' is all NaN or infinite for every sample"):
        prepare(model, inputs=sample(tmp_path / "in.npz", x=np.full(2, -1 if operator == "Sqrt" else 0)))
    assert not prepare(model, inputs=sample(tmp_path / "in.npz", x=np.array([-1, 2]))).gate.vacuous


def test_a_wrong_score_fails_alike_in_the_search_and_at_the_end_wherever_its_sample_stands(prepare, tmp_path):
    model = write_model(tmp_path / "m.onnx", "g (float[n, 5] x) => (float[n, 5] y) { y = Identity(x) }")
    rows = np.random.default_rng(0).uniform(0.5, 1, (8, 1, 5)).astype(np.float32) * np.float32([640] * 4 + [1])
    errors, generated = set(), set()

    def run(inputs):
        return {"y": np.where(inputs["x"] == rows[0, 0, 4], 0, inputs["x"])}

    for shift in (0, 5):
        checked = prepare(model, inputs=sample(tmp_path / "in.npz", x=np.roll(rows, shift, 0)), max_shapes="2x5")
        generated |= {case.digest for case in checked.workload.distinct("range")}
        for check in ("search", "final"):
            with pytest.raises(AccuracyFailed, match=f"on sample {shift + 1},") as failure:
                check_cases(run, checked.workload.cases, checked.gate, check)
            errors.add(failure.value.accuracy["outputs"]["y"]["error"])
    assert len(errors) == len(generated) == 1


def test_a_trial_reads_only_the_references_that_its_verdict_rests_on(prepare, tmp_path):
    model = write_model(tmp_path / "m.onnx", "g (float[1, 5] x) => (float[1, 5] y) { y = Identity(x) }")
    rows = np.random.default_rng(0).uniform(0.5, 1, (200, 1, 5)).astype(np.float32) * np.float32([640] * 4 + [1])
    checked = prepare(model, inputs=sample(tmp_path / "in.npz", x=rows))
    check = partial(check_cases, lambda inputs: {"y": inputs["x"] + 0.001}, gate=checked.gate, check="search")
    cases = checked.workload.cases
    with_all = check([replace(case, is_pooled=True) for case in cases])
    unread = [case.reference for case in cases if case.role == "held-out" and not case.is_pooled]
    for file in unread:
        file.unlink()
    assert sum(case.is_pooled for case in cases) == 16 < len(unread)
    assert check(cases) == with_all


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"check_against": "nothing", "threshold": 1}, "--threshold has no effect"),
        ({"detections": "y"}, "does not pass its own check"),
        ({"top_k": 16}, "tell nothing"),
        ({"accuracy_function": f"{__file__}:absent"}, "defines no function 'absent'"),
    ],
)
def test_a_check_that_cannot_work_stops_the_study_before_any_build(prepare, model, given, cause):
    with pytest.raises(InputError, match=cause):
        prepare(model, **given)
