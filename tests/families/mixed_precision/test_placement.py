"""Where Q/DQ goes, and what a study on TensorRT builds first. TensorRT-RTX really builds the forms."""

import numpy as np
import onnx
import pytest

from optroute.api.planning import first_routes
from optroute.families.mixed_precision.offer import gains_on_a_gpu
from optroute.families.mixed_precision.placement import sites_of
from optroute.onnx_graph.editing import Graph
from optroute.space.narrowing import narrowed
from tests.support import int8
from tests.support.attention import exported, layer, session
from tests.support.models import write_model
from tests.support.versions import pretend

PLAIN = {"graph:attention": "plain", "graph:tokens": "needed"}


def reading_int8(path):
    """The nodes whose inputs from the data all come through Q/DQ, also with a smoothing undone after it."""
    graph = Graph.load(path)

    def is_quantised(name):
        node = graph.producers.get(name, onnx.NodeProto())
        is_restored = node.op_type == "Mul" and node.input[1] not in graph.data
        return is_quantised(node.input[0]) if is_restored else node.op_type == "DequantizeLinear"

    nodes = (node for node in graph.nodes if node.output[0] in graph.data and node.op_type != "Mul")
    return [node for node in nodes if all(map(is_quantised, graph.data.intersection(node.input)))]


def with_sites(route, *kinds):
    return {name: name[4:] in kinds if name.startswith("qdq:") else value for name, value in route.items()}


@pytest.mark.parametrize("name", ["bert-script-fixed", "bert-eager-script-fixed", "vit-script-fixed"])
def test_both_products_of_attention_are_sites_however_it_was_exported(name, tmp_path):
    graph = Graph.load(exported(name, tmp_path))
    kinds, layers = [site.kind for site in sites_of(graph)], [node.op_type for node in graph.nodes].count("Softmax")
    assert kinds.count("attention") == kinds.count("residual") == 2 * layers > 0


@pytest.mark.parametrize("form", [{}, PLAIN])
def test_each_knob_of_a_transformer_quantises_its_own_sites(form, tmp_path, monkeypatch):
    pretend("8.6", monkeypatch)
    backend, _, route = int8.analysed(model := int8.encoder(tmp_path / "m.onnx", outlier=30), int8.TOKENS)
    sample, found = dict(np.load(tmp_path / "0.npz")), []
    expected = session(model).run(None, sample)[0]
    for kinds in ([], ["attention"], ["attention", "residual"]):
        with backend.rewritten(with_sites(route, *kinds) | form, tmp_path) as rewritten:
            operators = [node.op_type for node in reading_int8(rewritten.path)]
            found.append((operators.count("MatMul"), operators.count("Add")))
            error = np.linalg.norm(session(rewritten.path).run(None, sample)[0] - expected)
            assert 0 < error < 0.15 * np.linalg.norm(expected)
    assert found == [(6, 0), (8, 0), (8, 2)]


def test_values_are_int8_before_the_flag_of_masked_rows_and_such_a_row_stays_right(tmp_path, monkeypatch):
    pretend("8.6", monkeypatch)
    model, rng = layer(tmp_path / "m.onnx", sizes=(2, 64), width=32), np.random.default_rng(0)
    for index in range(4):
        sample = {"x": rng.normal(0, 0.1, (2, 64, 32)).astype(np.float32), "mask": np.tri(2, 64, 40, int)}
        np.savez(tmp_path / f"{index}.npz", **sample)
    backend, _, route = int8.analysed(model, None, inputs=str(tmp_path / "*.npz"))
    sample["mask"][0] = 0
    with backend.rewritten(with_sites(route, "attention") | {"graph:attention": "plain"}, tmp_path) as rewritten:
        graph, found = Graph.load(rewritten.path), session(rewritten.path).run(None, sample)[0]
    (flagging,) = (node for node in graph.nodes if node.op_type == "Mul" and graph.data.issuperset(node.input))
    assert [graph.producers[name].op_type for name in flagging.input] == ["DequantizeLinear", "Cast"]
    np.testing.assert_allclose(found, session(model).run(None, sample)[0], atol=0.02)


def test_each_knob_of_a_cnn_quantises_its_own_site_and_all_are_on_at_first(tmp_path, monkeypatch):
    pretend("8.6", monkeypatch)
    backend, _, route = int8.analysed(int8.detector(tmp_path / "m.onnx"), int8.IMAGES)
    sites = {"pooling": "pooled", "resize": "large", "concat": "joined", "silu-add": "added"}
    assert route == with_sites(route, *sites)
    for kind, site in sites.items():
        with backend.rewritten(with_sites(route, kind), tmp_path) as rewritten:
            found = {node.output[0] for node in reading_int8(rewritten.path)}
            assert found == {"stem", "inner", "small", "merged", site}


@pytest.mark.parametrize("version", ["8.6", "11.1"])
@pytest.mark.parametrize(("make", "shape"), [(int8.encoder, int8.TOKENS), (int8.detector, int8.IMAGES)])
def test_tensorrt_builds_every_site_in_int8(make, shape, version, tmp_path, monkeypatch):
    pretend(version, monkeypatch)
    model = make(tmp_path / "m.onnx", **({"outlier": 30} if make is int8.encoder else {}))
    backend, family, route = int8.analysed(model, shape)
    route = with_sites(route, *(site.kind for site in family.sites)) | backend.describe().base
    details = backend.build(route, tmp_path / "model.engine").details
    shares = backend.deliver(route, details, tmp_path)["precision"]["share_of_work"]
    assert set(shares) == {"int8", "fp16"}
    assert sum(shares.values()) == pytest.approx(1, abs=1e-3)
    if version == "8.6":  # Its parser takes nothing else.
        with backend.rewritten(route, tmp_path) as rewritten:
            graph = Graph.load(rewritten.path)
        pairs = [list(map(graph.constant, node.input[1:])) for node in graph.nodes if "uantize" in node.op_type]
        assert graph.opset == 17
        assert {(scale.dtype.name, zero.dtype.name, zero.any()) for scale, zero in pairs} == {
            ("float32", "int8", False)
        }


@pytest.mark.parametrize(
    ("x", "weights", "gains"),
    [("8, 64", (64, 64), True), ("n, 64", (64, 64), True), ("1, 1, 64", (64, 64), False), ("8, 64", (64, 2), False)],
)
def test_narrow_layers_and_products_with_a_vector_are_left_out(x, weights, gains, tmp_path):
    text = f"g (float[{x}] x) => (float[] y) {{ y = MatMul(x, w) }}"
    graph = Graph.load(write_model(tmp_path / "m.onnx", text, w=weights))
    assert gains_on_a_gpu(graph, graph.nodes[0]) == gains


def test_the_first_wave_has_the_best_fp16_form_and_both_likely_placements_on_it(tmp_path, monkeypatch):
    pretend("8.6", monkeypatch)
    backend, _, _ = int8.analysed(int8.encoder(tmp_path / "m.onnx"), int8.TOKENS)
    described = backend.describe()
    wave = [described.space.default | route for route in first_routes(described, backend.guide(), described.space)][:3]
    assert all(route.items() >= PLAIN.items() for route in wave)
    found = [("int8" in route.values(), route["qdq:attention"], route["qdq:residual"]) for route in wave]
    assert found == [(True, True, False), (True, True, True), (False, False, False)]


def test_the_first_routes_keep_to_the_users_pins(tmp_path, monkeypatch):
    pretend("8.6", monkeypatch)
    backend, _, _ = int8.analysed(int8.encoder(tmp_path / "m.onnx"), int8.TOKENS)
    described = backend.describe()
    space = narrowed(described.space, {"qdq:attention": False, "graph:tokens": "original"})
    route = space.default | next(first_routes(described, backend.guide(), space))
    assert "int8" in route.values()
    assert (route["qdq:attention"], route["graph:attention"], route["graph:tokens"]) == (False, "plain", "original")
