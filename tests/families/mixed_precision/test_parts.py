import onnx
import pytest

from optroute.errors import InputError
from optroute.families.mixed_precision.offer import offered_parts
from optroute.families.mixed_precision.parts import divide
from optroute.onnx_graph.editing import Graph
from tests.support import models, precision


def offered(path, pins):
    return offered_parts(Graph.load(path), ["fp32", "fp16", "int8"], lambda graph, layer: ["int8"], pins)


def test_patterns_that_a_compiler_fuses_stay_whole(tmp_path):
    parts = {part.name: part.nodes for part in divide(Graph.load(precision.overflowing(tmp_path / "m.onnx")))}
    assert parts["attention.1"] == ("scores", "attended", "mixed")
    assert parts["norm.1"] == ("squares", "mean", "positive", "root", "normed")
    assert parts["linear_64x192.1"] == ("q", "k", "v", "keys")
    assert parts["residual.1"] == ("sum",)


def test_names_play_no_part(tmp_path):
    model = onnx.load(named := precision.overflowing(tmp_path / "named.onnx"))
    numbers = {node.output[0]: str(999 - at) for at, node in enumerate(model.graph.node[:-1])}
    for side in (side for node in model.graph.node for side in (node.input, node.output)):
        side[:] = [numbers.get(name, name) for name in side]
    onnx.save(model, tmp_path / "numbered.onnx")
    expected = [
        (part.name, tuple(numbers.get(node, node) for node in part.nodes)) for part in divide(Graph.load(named))
    ]
    assert [(part.name, part.nodes) for part in divide(Graph.load(tmp_path / "numbered.onnx"))] == expected


def test_thousands_of_nodes_give_tens_of_parts_and_each_node_is_in_one(tmp_path):
    block = "n{0} = LayerNormalization(h{0}, scale)\nu{0} = MatMul(n{0}, up)\na{0} = Tanh(u{0})\n"
    block += "d{0} = MatMul(a{0}, down)\nh{1} = Add(h{0}, d{0})\n"
    text = f"g (float[4, 8] h0) => (float[4, 8] h400) {{ {''.join(block.format(n, n + 1) for n in range(400))} }}"
    graph = Graph.load(models.write_model(tmp_path / "m.onnx", text, scale=(8,), up=(8, 16), down=(16, 8)))
    parts = divide(graph)
    assert 20 < len(parts) < 50
    assert sorted(node for part in parts for node in part.nodes) == sorted(graph.producers)


def test_only_layers_with_weights_are_offered_int8_and_pinned_nodes_leave_their_parts(tmp_path):
    parts = offered(precision.overflowing(tmp_path / "m.onnx"), {"s[cq]*": "fp32", "y": "int8"})
    choices = {node: part.choices for part in parts for node in part.nodes}
    assert choices["q"] == ("fp32", "fp16", "int8")
    assert choices["mixed"] == ("fp32", "fp16")
    assert choices["scores"] == choices["squares"] == ("fp32",)
    assert choices["y"] == ("int8",)


@pytest.mark.parametrize(
    ("pins", "message"), [({"scoers": "fp32"}, "Did you mean 'scores'"), ({"root": "int8"}, "cannot be int8 here")]
)
def test_a_pin_that_cannot_hold_is_refused(pins, message, tmp_path):
    with pytest.raises(InputError, match=message):
        offered(precision.overflowing(tmp_path / "m.onnx"), pins)
