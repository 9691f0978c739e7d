"""Small ONNX models with random weights."""

import numpy as np
import onnx
from onnx import numpy_helper, parser


def write_model(path, graph, opset=17, **weights):
    """A model from ONNX's text form. Each weight is an array, or a shape to fill at random."""
    model = parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}]>\n{graph}')
    rng = np.random.default_rng(0)
    for name, weight in weights.items():
        array = rng.normal(0, 0.2, weight).astype(np.float32) if isinstance(weight, tuple) else weight
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    onnx.save(model, path)
    return path


def perceptron(path, batch="4"):
    graph = f"""g (float[{batch}, 32] x) => (float[{batch}, 16] y) {{
        a = MatMul(x, w1)
        b = Add(a, bias)
        c = Relu(b)
        y = MatMul(c, w2)
    }}"""
    return write_model(path, graph, w1=(32, 64), bias=(64,), w2=(64, 16))


def nonzero(path):
    """The size of its first output depends on the data."""
    graph = """g (float[4, 32] x) => (int64[2, n] where, float[4, 32] y) {
        y = Relu(x)
        positive = Greater(x, zero)
        where = NonZero(positive)
    }"""
    return write_model(path, graph, zero=np.zeros((), np.float32))


def reshaper(path):
    """Its second input is a shape tensor."""
    graph = """g (float[4, 6] x, int64[2] shape) => (float[a, b] y) {
        r = Relu(x)
        y = Reshape(r, shape)
    }"""
    return write_model(path, graph)
