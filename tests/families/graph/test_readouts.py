"""Layers compute only the token that is read, and the outputs stay the same."""

import onnx
import pytest

from optroute.families.graph.finding import find_sites
from optroute.families.graph.readouts import with_needed_tokens
from optroute.onnx_graph.editing import Graph
from tests.support.attention import assert_equal_outputs, exported
from tests.support.models import write_model

NORM = "m = ReduceMean<axes = [-1]>(r)  n = Sub(r, m)"


def classifier(path, index=0, norm=NORM, more="", outputs=""):
    graph = f"""g (float[b, 5, 8] x) => (float[b, 8] y{outputs}) <int64 index = {{{index}}}> {{
        p = MatMul(x, w)  placed = Add(p, positions)  a = Relu(placed)  r = Add(a, x)  {norm}
        y = Gather<axis = 1>(n, index)  {more}
    }}"""
    return write_model(path, graph, w=(8, 8), positions=(5, 8), gains=(8,))


def rows_of_products(model):
    """The tokens that each product with weights computes, once the model is cut."""
    cut = model.with_name("cut.onnx")
    with_needed_tokens(Graph.load(model), find_sites(model).readouts).save(cut)
    assert_equal_outputs(model, cut)
    graph = onnx.shape_inference.infer_shapes(onnx.load(cut), strict_mode=True, data_prop=True).graph
    shapes = {value.name: value.type.tensor_type.shape.dim for value in graph.value_info}
    return [shapes[node.output[0]][-2].dim_value for node in graph.node if node.op_type == "MatMul"]


@pytest.mark.parametrize("index", [0, -1])
@pytest.mark.parametrize("norm", [NORM, "n = LayerNormalization(r, gains)"])
def test_the_first_or_the_last_token_is_all_that_is_computed(index, norm, tmp_path):
    assert rows_of_products(classifier(tmp_path / "model.onnx", index, norm)) == [1]


@pytest.mark.parametrize("name", ["vit-script-fixed", "vit-dynamo-dynamic", "timm-script-dynamic"])
def test_an_image_classifier_skips_the_other_tokens_after_its_last_attention(name, tmp_path):
    rows = rows_of_products(exported(name, tmp_path))
    assert rows[-3:] == [1, 1, 1]
    assert 1 not in rows[:-3]


@pytest.mark.parametrize(
    "given",
    [
        {"index": 2},
        {"norm": "m = ReduceMean<axes = [1]>(r)  n = Sub(r, m)"},
        {"norm": "n = LayerNormalization<axis = 1>(r, positions)"},
        {"outputs": ", float[b, 5, 8] a"},
        {"more": "z = Neg(placed)", "outputs": ", float[b, 5, 8] z"},
        {"more": "z = Shape(r)", "outputs": ", int64[3] z"},
    ],
    ids=["a middle token", "a mean of tokens", "a norm of tokens", "an output", "another reader", "a reader of shapes"],
)
def test_nothing_is_cut_that_something_else_needs(given, tmp_path):
    assert not find_sites(classifier(tmp_path / "model.onnx", **given))
