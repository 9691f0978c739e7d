"""Models with attention, as exporters write it and as it can be written by hand. All weights are random."""

import gzip
from pathlib import Path

import numpy as np
import onnxruntime

from tests.support.models import write_model

EXPORTS = sorted((Path(__file__).parents[1] / "fixtures" / "attention").glob("*.onnx.gz"))
SCALES = {
    "apart": "qs = Mul(q, root)  ks = Mul(root, k)  scaled = MatMul(qs, ks)",
    "queries": "qs = Div(q, two)  scaled = MatMul(qs, k)",
    "after": "product = MatMul(q, k)  scaled = Div(product, two)",
    "from shape": """sizes = Shape(q)  size = Gather(sizes, last)  real = Cast<to = 1>(size)  width = Sqrt(real)
        qs = Div(q, width)  scaled = MatMul(qs, k)""",
}
_PADDING = "kept = Cast<to = 9>(mask)  by_key = Reshape(kept, key_shape)"
_POSITIONS = """of_x = Shape(x)  tokens = Gather(of_x, index)  positions = Range(start, tokens, index)
    keys_at = Reshape(positions, row)  queries_at = Reshape(positions, column)"""
_ADDED = "scores = Add(scaled, added)"
MASKS = {
    "none": "scores = Identity(scaled)",
    "zeros": f"{_POSITIONS}  all = Greater(queries_at, before)  added = Where(all, zero, hidden)  {_ADDED}",
    "causal": f"{_POSITIONS}  later = Greater(keys_at, queries_at)  added = Where(later, hidden, zero)  {_ADDED}",
    "only earlier": f"{_POSITIONS}  past = Less(keys_at, queries_at)  added = Where(past, zero, hidden)  {_ADDED}",
    "padding": f"{_PADDING}  added = Where(by_key, zero, hidden)  scores = Add(added, scaled)",
    "finite": f"{_PADDING}  added = Where(by_key, zero, lowest)  {_ADDED}",
    "filled": f"{_PADDING}  scores = Where(by_key, scaled, hidden)",
    "causal and padding": f"""{_PADDING}  {_POSITIONS}  later = Greater(keys_at, queries_at)  seen = Not(later)
        both = And(seen, by_key)  added = Where(both, zero, hidden)  {_ADDED}""",
    "for each head": f"added = Identity(bias)  {_ADDED}",
}
GUARD = "nan = IsNaN(weights)  safe = Where(nan, zero, weights)"
CONSTANTS = """<int64[4] key_shape = {0, 1, 1, -1},
    int64[4] row = {1, 1, 1, -1}, int64[4] column = {1, 1, -1, 1}, int64 last = {3}, int64 index = {1},
    int64 start = {0}, int64 before = {-1}, float root = {0.7}, float two = {2.0}, float zero = {0.0},
    float hidden = {-inf}, float lowest = {-3.4028234663852886e38}>"""


def exported(name, folder):
    file = next(each for each in EXPORTS if each.name == f"{name}.onnx.gz")
    (folder / file.stem).write_bytes(gzip.decompress(file.read_bytes()))
    return folder / file.stem


def layer(path, scale="apart", mask="padding", guard=GUARD, sizes=("n", "t"), opset=17, more="", outputs="", width=8):
    """Two heads of self-attention with the output projection and the residual addition."""
    n, t = sizes
    inputs = f"float[{n}, {t}, {width}] x"
    inputs += f", int64[{n}, {t}] mask" if "(mask)" in MASKS[mask] else ""
    inputs += f", float[{n}, 2, {t}, {t}] bias" if "(bias)" in MASKS[mask] else ""
    heads = "".join(
        f"{at}p = MatMul(x, w{at})  {at}h = Reshape({at}p, by_head)  {at} = Transpose<perm = {perm}>({at}h) "
        for at, perm in {"q": [0, 2, 1, 3], "k": [0, 2, 3, 1], "v": [0, 2, 1, 3]}.items()
    )
    graph = f"""g ({inputs}) => (float[{n}, {t}, {width}] y{outputs}) {CONSTANTS} {{
        {heads}  {SCALES[scale]}  {MASKS[mask]}
        weights = Softmax<axis = 3>(scores)  {guard or "safe = Identity(weights)"}
        mixed = MatMul(safe, v)  apart = Transpose<perm = [0, 2, 1, 3]>(mixed)  merged = Reshape(apart, joined)
        projected = MatMul(merged, wo)  biased = Add(projected, bo)  y = Add(biased, x)  {more}
    }}"""
    shapes = {"by_head": np.array([0, 0, -1, width // 2]), "joined": np.array([0, 0, width])}
    return write_model(path, graph, opset, **shapes, **{f"w{at}": (width, width) for at in "qkvo"}, bo=(width,))


def session(path):
    """With no optimiser, which could turn two forms into one."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(path, options)


def random_inputs(model, rng):
    """At random sizes. Masks are random too, and hide every key of some rows."""
    sizes, inputs = {}, {}
    for given in model.get_inputs():
        shape = [each if isinstance(each, int) else sizes.setdefault(each, rng.integers(1, 8)) for each in given.shape]
        shown = rng.random(shape) < rng.choice([0, 0.5, 1], [*shape[:-1], 1]) if len(shape) > 1 else True
        if "mask" in given.name:
            inputs[given.name] = ~shown if "bool" in given.type else shown.astype(np.int64)
        elif "int" in given.type:
            inputs[given.name] = rng.integers(20, size=shape)
        else:
            values = rng.normal(0, 2, shape).astype(np.float32)
            inputs[given.name] = np.where(shown, values, np.float32("-inf")) if given.name == "bias" else values
    return inputs


def assert_equal_outputs(original, rewritten, seed=0, samples=6):
    rng, sessions = np.random.default_rng(seed), (session(original), session(rewritten))
    for _ in range(samples):
        inputs = random_inputs(sessions[0], rng)
        for expected, found in zip(*(each.run(None, inputs) for each in sessions), strict=True):
            rounding = 5e-5 * np.abs(np.nan_to_num(expected, neginf=0)).max()
            np.testing.assert_allclose(found, expected, atol=rounding, strict=True)
