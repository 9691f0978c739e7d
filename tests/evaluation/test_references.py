"""The accuracy check in whole studies."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest

import optroute
from optroute.api.model_setup import prepare_workload
from optroute.api.tune import settings_for
from optroute.evaluation import references
from optroute.settings import accuracy_rules
from optroute.workload.reference import write_references
from tests.support.in_process import tuned, without_workers
from tests.support.models import write_model

DETECTOR = """g (float[50, 8] x) => (float[50, 12] head, float[50, 8] blank) {
    logits = MatMul(x, w)
    unit = Sigmoid(logits)
    head = Mul(unit, scales)
    blank = Sub(x, x)
}"""
VACUOUS = "the reference of output 'blank' is all zeros for every sample, so it proves nothing"


def detector(path, scores=1.0):
    return write_model(path, DETECTOR, w=(8, 12), scales=np.float32([640] * 4 + [scores] * 8))


def notes_before_the_search(folder, scores=1.0, **given):
    settings = settings_for(detector(folder / "model.onnx", scores), given)
    workload = prepare_workload(settings, folder)
    gate = accuracy_rules.prepare_gate(settings, workload)
    return "\n".join(references._examined(write_references(workload), workload, gate).notes)


@pytest.mark.parametrize(
    ("given", "warning"),
    [
        ({}, None),
        ({"detections": "head"}, None),
        ({"tolerance": "head=cos"}, "cannot see the part [:, 4:12] of output 'head'"),
        ({"detections": "head", "scores": 0.1}, "'head' is empty of confident detections"),
    ],
)
def test_weak_evidence_is_told_before_the_search(tmp_path, given, warning):
    notes = notes_before_the_search(tmp_path, **given)
    assert VACUOUS in notes
    assert warning in notes if warning else "'head'" not in notes


@pytest.mark.parametrize(("gain", "is_vacuous"), [(0.001, True), (1, False)])
def test_a_reference_that_varies_less_than_the_threshold_proves_nothing(tmp_path, gain, is_vacuous):
    graph = "g (float[2, 8] x) => (float[2, 8] y) { scaled = Mul(x, gain) y = Sigmoid(scaled) }"
    settings = settings_for(write_model(tmp_path / "model.onnx", graph, gain=np.float32([gain])), {})
    workload = prepare_workload(settings, tmp_path)
    found = references.from_onnxruntime(workload, accuracy_rules.prepare_gate(settings, workload)).gate.vacuous
    assert found == ({"y": "is the same for every sample, to within the threshold"} if is_vacuous else {})


def test_a_function_with_the_wrong_signature_stops_the_study_before_the_search(tmp_path):
    (tmp_path / "check.py").write_text("def agrees(outputs): return True")
    with pytest.raises(optroute.InputError, match=r"Define it as agrees\(outputs, reference\) or"):
        notes_before_the_search(tmp_path, accuracy_function=f"{tmp_path}/check.py:agrees")


@pytest.mark.parametrize("chosen", [{}, {"metric": "row-l2"}])
def test_a_study_of_the_first_release_is_judged_by_todays_default_unless_it_chose(chosen, tmp_path, monkeypatch):
    without_workers(monkeypatch)
    model, broken = detector(tmp_path / "model.onnx"), detector(tmp_path / "broken.onnx", scores=0.5)
    with monkeypatch.context() as first_release:
        first_release.setattr(accuracy_rules, "DEFAULT_METRIC", "row-l2")
        study = tuned(model, tmp_path / "s", variant=broken, pin={"variant": "broken.onnx"}, **chosen)
    with closing(sqlite3.connect(study / "study.db")) as db, db:
        db.execute("UPDATE study_system_attributes SET value_json = '1' WHERE key = 'optroute:format'")
    assert optroute.verify(study).passed == optroute.verify(study / "best").passed == bool(chosen)
    resumed = optroute.resume(study)
    assert [trial.failure for trial in resumed.trials] == [None]
    assert resumed.verdict == ("no-gain" if chosen else "nothing-eligible")
