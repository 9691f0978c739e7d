import numpy as np
import onnxruntime
import pytest

from optroute.workload import tensors
from tests.support import models


def inputs_of(workload):
    return [tensors.load(case.inputs) for case in workload.cases]


def test_indices_cover_their_table_and_masks_keep_something_of_each_row(workload_of, encoder):
    workload = workload_of(encoder, shapes="16x64")
    assert workload.provenance["synthetic"]
    assert "synthetic" in workload.notes[0]
    for sample in inputs_of(workload):
        assert set(sample["ids"].flat) == set(range(50))
        assert set(sample["mask"].flat) == {0, 1}
        assert sample["mask"][:, 0].all()


@pytest.mark.parametrize(
    "graph",
    [
        "(int32[64] i) => (float[] y) { c = Cast<to = 7>(i) \n t = Identity(table) \n y = Gather<axis = 1>(t, c) }",
        "(int64[64] i) => (float[] y, float[] z) { y = Gather(table, i) \n z = Gather<axis = -1>(table, i) }",
        "(float[64] f) => (float[] y) { i = Cast<to = 7>(f) \n y = Gather(table, i) }",
        "(int64[64] i) => (float[] y) { t = Transpose(table) \n y = Gather(t, i) }",
        "(float[4, 6] x, int64[3] shape) => (float[] y) { y = Reshape(x, shape) }",
        "(float[4, 6] x, int64[1] k) => (float[] y, int64[] i) { y, i = TopK(x, k) }",
        "(float[64] x) => (float[] y) { y = Log(x) }",
        "(int32[64] a, int32[64] b) => (int32[] y) { y = Div(a, b) }",
        "(float[6, 6] x, int64[6] lengths) => (float[] y) { y = ReverseSequence(x, lengths) }",
    ],
)
def test_generated_inputs_run_and_give_finite_outputs(workload_of, tmp_path, graph):
    model = models.write_model(tmp_path / "m.onnx", f"g {graph}", table=(9, 3))
    session = onnxruntime.InferenceSession(model)
    for sample in inputs_of(workload_of(model)):
        assert all(output.size and np.isfinite(output).all() for output in session.run(None, sample))


def test_a_resized_sample_keeps_its_values_and_its_lengths_follow(workload_of, tmp_path):
    graph = "g (float[n, 80, t] x, int64[n] lengths) => (float[n, 80, t] y) { y = Relu(x) }"
    np.savez("s.npz", x=np.full((2, 80, 8), 7), lengths=[8, 4])
    model = models.write_model(tmp_path / "m.onnx", graph)
    for sample in inputs_of(workload_of(model, inputs="s.npz", min_shapes="1x80x2", max_shapes="4x80x16")):
        assert (sample["x"] == 7).all()
        assert sample["lengths"].max() == sample["x"].shape[2]
