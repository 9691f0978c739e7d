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


def encoder(path):
    """The signature of a text encoder: dynamic token ids with their mask."""
    graph = """g (int64[batch, tokens] ids, int64[batch, tokens] mask) => (float[batch, tokens, 8] hidden)
    <int64[1] last = {2}> {
        embedded = Gather(table, ids)
        keep = Cast<to = 1>(mask)
        column = Unsqueeze(keep, last)
        hidden = Mul(embedded, column)
    }"""
    return write_model(path, graph, table=(50, 8))


def half(path, batch="4"):
    """The perceptron's FP16 form, which also takes and gives FP16."""
    model = onnx.load(perceptron(path, batch))
    for weight in model.graph.initializer:
        weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight).astype(np.float16), weight.name))
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    onnx.save(model, path)
    return path


def odd(path):
    """Odd names, int64, bool, FP16 and scalar tensors, and weights in a file of their own."""
    graph = """g (float16[n, 16] x, int64[n] rows, bool[n, 16] keep, float scale) => (float[n, 16] y, bool[n, 16] z) {
        wide = Cast<to = 1>(x)
        picked = Gather(table, rows)
        scaled = Mul(picked, scale)
        y = Where(keep, wide, scaled)
        z = Not(keep)
    }"""
    model = onnx.load(write_model(path, graph, table=(20, 16)))
    names = {"x": "serving/x:0", "rows": "rows,cols", "y": "head/y:0"}
    for value in (*model.graph.input, *model.graph.output):
        value.name = names.get(value.name, value.name)
    for node in model.graph.node:
        for side in (node.input, node.output):
            side[:] = [names.get(name, name) for name in side]
    onnx.save(model, path, save_as_external_data=True, location="weights.bin")
    return path


def branches(path):
    graph = """g (float[4, 32] x, bool flip) => (float[4, 32] y) {
        y = If(flip) <
            then_branch = flipped () => (float[4, 32] a) { a = Neg(x) },
            else_branch = kept () => (float[4, 32] b) { b = Relu(x) }
        >
    }"""
    return write_model(path, graph)


def quantised(path):
    """A convolution between Q/DQ pairs."""
    graph = """g (float[1, 16, 8, 8] x) => (float[1, 16, 8, 8] y) <float step = {0.0078125}, int8 zero = {0}> {
        xq = QuantizeLinear(x, step, zero)
        xd = DequantizeLinear(xq, step, zero)
        wq = QuantizeLinear(w, step, zero)
        wd = DequantizeLinear(wq, step, zero)
        y = Conv<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(xd, wd)
    }"""
    return write_model(path, graph, w=(16, 16, 3, 3))


def suppressor(path):
    """Non-maximum suppression, whose output's size depends on the data."""
    graph = """g (float[1, 32, 4] boxes, float[1, 1, 32] scores) => (int64[kept, 3] selected)
    <int64[1] most = {32}, float[1] overlap = {0.3}, float[1] least = {0.0}> {
        selected = NonMaxSuppression(boxes, scores, most, overlap, least)
    }"""
    return write_model(path, graph)


def bfloat16(path):
    return write_model(path, "g (bfloat16[4, 32] x) => (bfloat16[4, 32] y) { y = Add(x, x) }")


def attention(path):
    """Two heads of self-attention in FP16, with a rotation of halves as in rotary embeddings."""
    graph = """g (float[2, 64, 128] x) => (float[2, 64, 128] y)
    <int64[4] by_head = {2, 64, 2, 64}, int64[3] whole = {2, 64, 128}> {
        h = Cast<to = 10>(x)
        projected = MatMul(h, w)
        heads = Reshape(projected, by_head)
        v = Transpose<perm = [0, 2, 1, 3]>(heads)
        first, second = Split<axis = 3>(v)
        negated = Neg(second)
        q = Concat<axis = 3>(negated, first)
        k = Transpose<perm = [0, 2, 3, 1]>(heads)
        scores = MatMul(q, k)
        weights = Softmax(scores)
        mixed = MatMul(weights, v)
        tokens = Transpose<perm = [0, 2, 1, 3]>(mixed)
        joined = Reshape(tokens, whole)
        y = Cast<to = 1>(joined)
    }"""
    return write_model(path, graph, w=np.random.default_rng(0).normal(0, 0.05, (128, 128)).astype(np.float16))
