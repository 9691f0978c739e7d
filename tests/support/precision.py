"""Small models with random weights for mixed precision, and backends that have analysed them in this process."""

from dataclasses import replace

import numpy as np

from tests.support.models import write_model
from tests.support.workloads import backend_for, gate_for


def overflowing(path):
    """A transformer's block with a spelt-out norm. Its residual stream is beyond FP16."""
    graph = """g (float[2, 64, 64] x) => (float[2, 64, 64] y)
    <float large = {400.0}, float two = {2.0}, float least = {1e-6}> {
        scaled = Mul(x, large)
        stream = Mul(scaled, large)
        q = MatMul(x, wq)
        k = MatMul(x, wk)
        v = MatMul(x, wv)
        keys = Transpose<perm = [0, 2, 1]>(k)
        scores = MatMul(q, keys)
        attended = Softmax(scores)
        mixed = MatMul(attended, v)
        projected = MatMul(mixed, wo)
        sum = Add(stream, projected)
        squares = Pow(sum, two)
        mean = ReduceMean<axes = [-1]>(squares)
        positive = Add(mean, least)
        root = Sqrt(positive)
        normed = Div(sum, root)
        y = MatMul(normed, head)
    }"""
    return write_model(path, graph, **dict.fromkeys(("wq", "wk", "wv", "wo", "head"), (64, 64)))


def residual_block(path):
    graph = """g (float[2, 32, 16, 16] x) => (float[2, 32, 16, 16] y) {
        a = Conv<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x, w1, bias)
        b = Relu(a)
        c = Conv<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(b, w2)
        d = Add(c, x)
        y = Relu(d)
    }"""
    return write_model(path, graph, w1=(32, 32, 3, 3), w2=(32, 32, 3, 3), bias=(32,))


def outlier(path, width=64):
    """Four layers. One input channel of the third is 2,000 times the rest, behind a node that bars smoothing."""
    graph = f"""g (float[16, {width}] x) => (float[16, {width}] y) {{
        a = MatMul(x, w1)
        b = MatMul(a, w2)
        turned = Neg(b)
        c = MatMul(turned, w3)
        y = MatMul(c, w4)
    }}"""
    weights = np.random.default_rng(0).normal(0, width**-0.5, (4, width, width)).astype(np.float32)
    weights[1, :, 0] *= 2000
    weights[2, 0] /= 2000
    return write_model(path, graph, **{f"w{number}": weight for number, weight in enumerate(weights, 1)})


def samples(folder, shape, count=6):
    rng = np.random.default_rng(1)
    for index in range(count):
        np.savez(folder / f"{index}.npz", x=rng.normal(size=shape).astype(np.float32))
    return [folder / f"{index}.npz" for index in range(count)]


def analysed(name, model, folder, **given):
    """The backend, its family of parts, and the first route that this suggests."""
    backend = backend_for(name, model, folder, **given)
    (before,) = (family for family in backend.families if family.needs_analysis)
    family = before.analysed(backend.workload, gate_for(backend, **given))[0]
    backend = replace(backend, families=tuple(family if other is before else other for other in backend.families))
    space = backend.describe().space
    return backend, family, {**space.default, **next(family.guide().first(space))}
