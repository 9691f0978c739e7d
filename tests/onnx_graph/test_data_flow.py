import pytest

from optroute.workload.model.read import read_model
from tests.support import models

BRANCH = """y = If(flip) <
    then_branch = flipped () => (float[n, 4] a) { a = Neg(x) },
    else_branch = kept () => (float[n, 4] b) { b = Relu(x) }
>"""
LOOP = """y = Loop(two, yes, x) <
    body = round (int64 count, bool going, float[n, 4] before) => (bool on, float[n, 4] after) {
        after = Neg(before)
        %s
    }
>"""


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("y = Relu(x)", False),
        (f"size = Size(x)\n flip = Greater(size, two)\n {BRANCH}", False),
        (f"total = ReduceSum<keepdims = 0>(x)\n flip = Greater(total, zero)\n {BRANCH}", True),
        (LOOP % "on = Identity(going)", False),
        (LOOP % "total = ReduceSum<keepdims = 0>(after)\n on = Greater(total, zero)", True),
    ],
)
def test_only_branches_that_read_values_count(tmp_path, nodes, expected):
    constants = "<int64 two = {2}, float zero = {0}, bool yes = {1}>"
    path = models.write_model(tmp_path / "m.onnx", f"g (float[n, 4] x) => (float[n, 4] y) {constants} {{ {nodes} }}")
    assert read_model(path).branches_on_data is expected
