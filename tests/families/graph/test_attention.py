"""Each form of attention gives the original's outputs, at any shape and under any mask."""

from collections import Counter

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

from optroute.families.graph.finding import find_sites
from optroute.families.graph.folding import dims, folded
from optroute.families.graph.sites import MULTI_HEAD, OPSET_23, PLAIN
from optroute.families.graph.spelling import respelt
from optroute.onnx_graph.editing import Graph
from tests.support.attention import EXPORTS, GUARD, MASKS, SCALES, assert_equal_outputs, exported, layer, session
from tests.support.models import write_model

OPERATORS = {PLAIN: "Softmax", OPSET_23: "Attention", MULTI_HEAD: "MultiHeadAttention"}


def forms_of(model):
    """Each form that changes the model, as a file with the counts of its operators."""
    layers = find_sites(model).attention
    for form in OPERATORS:
        if any(each.takes(form) for each in layers):
            graph = respelt(Graph.load(model), layers, form)
            graph.save(file := model.with_name(f"{form}.onnx"))
            yield form, file, Counter(node.op_type for node in graph.nodes)


@given(
    scale=st.sampled_from(list(SCALES)),
    mask=st.sampled_from(list(MASKS)),
    guard=st.sampled_from([GUARD, ""]),
    sizes=st.sampled_from([("n", "t"), (1, "t"), (3, 5), (2, 1)]),
    opset=st.sampled_from([11, 14, 18]),
    seed=st.integers(0, 999),
)
def test_every_form_of_every_spelling_equals_the_original(tmp_path_factory, scale, mask, guard, sizes, opset, seed):
    model = layer(tmp_path_factory.mktemp("forms") / "model.onnx", scale, mask, guard, sizes, opset)
    forms, (found,) = list(forms_of(model)), find_sites(model).attention
    keeps_guard = bool(guard) and found.masked_rows == "unknown"
    assert MULTI_HEAD in [form for form, _, _ in forms]
    for form, file, operators in forms:
        assert (operators[OPERATORS[form]], operators["IsNaN"]) == (1, keeps_guard)
        assert_equal_outputs(model, file, seed)


@pytest.mark.parametrize("name", [file.name.removesuffix(".onnx.gz") for file in EXPORTS])
def test_what_the_exporters_write_is_found_and_keeps_its_outputs(name, tmp_path):
    model, family = exported(name, tmp_path), name.rsplit("-", 2)[0]
    layers = find_sites(model).attention
    assert len(layers) == (1 if family == "cross" else 2)
    for each in layers:
        assert each.scale == pytest.approx(0.5 if family == "llama" else 8**-0.5)
        assert each.takes(PLAIN) == (family != "bert-eager")
        assert (each.mask is None) == (family in ("vit", "timm"))
        assert each.needs_guard == (family in ("bert", "llama"))
        assert each.masks_by_key == (family in ("bert", "bert-eager", "cross"))
        assert each.heads == (4 if family == "llama" else 2)
    for form, file, operators in forms_of(model):
        assert (operators[OPERATORS[form]], operators["IsNaN"]) == (len(layers), 0)
        is_flagged = family in ("bert", "llama") or (family, form) == ("bert-eager", OPSET_23)
        assert operators["ReduceMax"] == is_flagged  # The layers share their flags.
        assert_equal_outputs(model, file)


@pytest.mark.parametrize(
    ("mask", "is_masked", "masked_rows", "masks_by_key"),
    [
        ("none", False, "none", False),
        ("zeros", False, "none", False),
        ("causal", True, "none", False),
        ("only earlier", True, "zeros", False),
        ("padding", True, "zeros", True),
        ("finite", True, "uniform", True),
        ("causal and padding", True, "zeros", False),
        ("for each head", True, "unknown", False),
    ],
)
def test_a_mask_or_a_guard_goes_only_where_the_graph_proves_it_idle(
    mask, is_masked, masked_rows, masks_by_key, tmp_path
):
    (found,) = find_sites(layer(tmp_path / "model.onnx", mask=mask)).attention
    assert (bool(found.mask), found.masked_rows, found.masks_by_key) == (is_masked, masked_rows, masks_by_key)


def test_a_wholly_masked_row_gives_zeros_in_every_form(tmp_path):
    model = layer(tmp_path / "model.onnx")
    bias = next(onnx.numpy_helper.to_array(each) for each in onnx.load(model).graph.initializer if each.name == "bo")
    inputs = {"x": np.ones((2, 3, 8), np.float32), "mask": np.array([[0, 0, 0], [1, 1, 0]])}
    results = {form: session(file).run(None, inputs)[0] for form, file, _ in forms_of(model)}
    assert set(results) == set(OPERATORS)
    for y in results.values():
        np.testing.assert_array_equal(y[0], np.tile(1 + bias, (3, 1)))


@pytest.mark.parametrize("read", ["weights", "safe", "scores", "scaled"])
@pytest.mark.parametrize("in_branch", [False, True])
def test_a_layer_whose_insides_are_read_is_left_alone(read, in_branch, tmp_path):
    branch = f"b () => (float[n, 2, t, t] inner) {{ inner = Neg({read}) }}"
    choice = f"total = ReduceSum<keepdims = 0>(x)  c = Less(total, zero)  z = If<then_branch = {branch}, else_branch = {branch}>(c)"  # noqa: E501
    more = choice if in_branch else f"z = Neg({read})"
    assert not find_sites(layer(tmp_path / "model.onnx", more=more, outputs=", float[n, 2, t, t] z"))


@pytest.mark.parametrize("read", ["mixed", "v", "qs", "added"])
def test_other_readers_of_its_inputs_and_its_result_get_what_they_did(read, tmp_path):
    model = layer(tmp_path / "model.onnx", outputs=f", float[] {read}")
    forms = list(forms_of(model))
    assert len(forms) == 3
    for _, file, _ in forms:
        assert_equal_outputs(model, file)


@pytest.mark.parametrize(
    "body",
    [
        "s = MatMul(q, k)  p = Softmax<axis = 1>(s)  y = MatMul(p, v)",
        "s = MatMul(q, k)  t = Mul(s, v)  p = Softmax(t)  y = MatMul(p, v)",
        "s = MatMul(q, k)  p = Softmax(s)  n = IsNaN(p)  g = Where(n, one, p)  y = MatMul(g, v)",
        "s = MatMul(q, k)  c = Less(v, one)  t = Where(c, one, s)  p = Softmax(t)  y = MatMul(p, v)",
        "s = MatMul(q, k)  t = Add(s, zeros)  p = Softmax(t)  y = MatMul(p, v)",
    ],
    ids=["another axis", "a scale for each score", "another fill", "a mild fill", "a mask that adds rows"],
)
def test_what_only_looks_like_attention_is_left_alone(body, tmp_path):
    graph = f"g (float[1, 4, 4] q, float[1, 4, 4] k, float[1, 4, 4] v) => (float[] y) <float one = {{1}}> {{ {body} }}"
    assert not find_sites(write_model(tmp_path / "model.onnx", graph, zeros=np.zeros((3, 4, 4), np.float32)))


@pytest.mark.parametrize("tokens", ["past + 1", "?", "number of tokens"])
def test_the_name_of_an_axis_proves_nothing(tokens, tmp_path):
    proto = onnx.load(model := layer(tmp_path / "model.onnx", mask="causal and padding"))
    for value in proto.graph.input:
        value.type.tensor_type.shape.dim[1].dim_param = tokens
    onnx.save(proto, model)
    assert dims(folded(Graph.load(model)).graph.inputs[0]) == ("n0", "n1", 8)
    assert len(list(forms_of(model))) == 3


@pytest.mark.parametrize(
    ("inputs", "mask"),
    [
        ("float[1, 2, 3, 4] q, float[1, 2, 4, 4] k, float[c, 1, 1, 1] x", "s = Shape(x)  m = ConstantOfShape(s)"),
        ("float[b, 2, 3, 4] q, float[b, 2, 4, 4] k, float[c, 1, 1, 4] x", "m = Identity(x)"),
        ("float[b, 2, 3, 4] q, float[c, 2, 4, 4] k, float[4] x", "m = Identity(x)"),
    ],
    ids=["more masks than rows", "masks with their own batch", "keys with their own batch"],
)
def test_a_batch_that_is_broadcast_stays_so(inputs, mask, tmp_path):
    graph = f"""g ({inputs}) => (float[] y) <float half = {{0.5}}> {{
        {mask}  h = Mul(q, half)  p = MatMul(h, k)  t = Add(p, m)  w = Softmax(t)  y = MatMul(w, k)
    }}"""
    model = write_model(tmp_path / "model.onnx", graph)
    ((form, file, _),) = forms_of(model)
    original, rng = session(model), np.random.default_rng(0)
    shapes = {each.name: [{"b": 1, "c": 3}.get(n, n) for n in each.shape] for each in original.get_inputs()}
    given = {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    assert form == PLAIN
    np.testing.assert_allclose(session(file).run(None, given)[0], original.run(None, given)[0], atol=1e-5, strict=True)


def test_a_row_that_overflows_under_a_finite_fp16_mask_still_gives_zeros(tmp_path):
    """ONNX Runtime computes FP16 in FP32, so this takes ONNX's own evaluator."""
    graph = """g (float16[1, 2, 2] q, float16[1, 2, 2] k, bool[1, 1, 2] kept) => (float16[1, 2, 2] y) {
        p = MatMul(q, k)  m = Where(kept, zero, lowest)  t = Add(p, m)  w = Softmax(t)
        n = IsNaN(w)  g = Where(n, zero, w)  y = MatMul(g, k)
    }"""
    numbers = {"zero": np.array(0, np.float16), "lowest": np.array(-65504, np.float16)}
    ((_, file, _),) = forms_of(write_model(tmp_path / "model.onnx", graph, **numbers))
    given = {"q": np.full((1, 2, 2), -8, np.float16), "k": np.full((1, 2, 2), 4, np.float16)}
    with np.errstate(all="ignore"):
        (y,) = ReferenceEvaluator(str(file)).run(None, {**given, "kept": np.zeros((1, 1, 2), bool)})
    np.testing.assert_array_equal(y, 0)


def test_external_weights_and_nodes_out_of_order_are_rewritten(tmp_path):
    proto = onnx.load(exported("gpt2-script-dynamic", tmp_path))
    nodes = list(proto.graph.node)[::-1]
    del proto.graph.node[:]
    proto.graph.node.extend(nodes)
    onnx.save(proto, model := tmp_path / "model.onnx", save_as_external_data=True, location="data", size_threshold=1024)
    forms = list(forms_of(model))
    assert len(forms) == 3
    for _, file, _ in forms:
        assert file.with_name(f"{file.name}.data").stat().st_size >= 4 * 4096
        assert_equal_outputs(model, file)
