"""Models for the throughput benchmark: real architectures with random weights, so no download is needed."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

BATCH = 8


class Graph:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._weights: list[TensorProto] = []
        self._rng = np.random.default_rng(0)

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        self._nodes.append(helper.make_node(kind, inputs, [name := f"t{len(self._nodes)}"], name, **attributes))
        return name

    def constant(self, value: Any, dtype: type = np.float32) -> str:
        self._weights.append(numpy_helper.from_array(np.asarray(value, dtype), name := f"w{len(self._weights)}"))
        return name

    def weight(self, *shape: int, spread: float = 0.02, mean: float = 0.0) -> str:
        return self.constant(self._rng.normal(mean, spread, shape))

    def linear(self, x: str, inputs: int, outputs: int) -> str:
        return self.op(
            "Add", self.op("MatMul", x, self.weight(inputs, outputs, spread=inputs**-0.5)), self.weight(outputs)
        )

    def save(self, path: Path, takes: list[int], result: str, gives: list[int]) -> None:
        x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in (("x", takes), (result, gives)))
        graph = helper.make_graph(self._nodes, path.stem, [x], [y], self._weights)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


def encoder(path: Path, layers: int = 4, width: int = 256, heads: int = 4, tokens: int = 128) -> None:
    """The encoder of BERT-mini, from embeddings to hidden states."""
    g, x, shape = Graph(), "x", [BATCH, tokens, width]

    def split(tensor: str, order: list[int]) -> str:
        by_head = g.constant([BATCH, tokens, heads, width // heads], np.int64)
        return g.op("Transpose", g.op("Reshape", g.linear(tensor, width, width), by_head), perm=order)

    def add_and_norm(a: str, b: str) -> str:
        return g.op("LayerNormalization", g.op("Add", a, b), g.weight(width, mean=1), g.weight(width), axis=-1)

    for _ in range(layers):
        scores = g.op("MatMul", split(x, [0, 2, 1, 3]), split(x, [0, 2, 3, 1]))
        attention = g.op("Softmax", g.op("Div", scores, g.constant((width // heads) ** 0.5)), axis=-1)
        mixed = g.op("Transpose", g.op("MatMul", attention, split(x, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
        x = add_and_norm(x, g.linear(g.op("Reshape", mixed, g.constant(shape, np.int64)), width, width))
        wide = g.linear(x, width, 4 * width)
        gate = g.op("Add", g.op("Erf", g.op("Div", wide, g.constant(2**0.5))), g.constant(1))
        x = add_and_norm(x, g.linear(g.op("Mul", g.op("Mul", wide, gate), g.constant(0.5)), 4 * width, width))
    g.save(path, shape, x, shape)


def resnet(path: Path, stages: tuple[int, ...], blocks: int, side: int, classes: int) -> None:
    """Batch normalisation is folded into the convolutions. Large images get ImageNet's stem, and small ones CIFAR's."""
    g = Graph()

    def conv(x: str, inputs: int, outputs: int, size: int, stride: int = 1) -> str:
        kernel = g.weight(outputs, inputs, size, size, spread=(inputs * size * size) ** -0.5)
        return g.op("Conv", x, kernel, g.weight(outputs), strides=[stride] * 2, pads=[size // 2] * 4)

    channels = stages[0]
    if side > 64:
        x = g.op("Relu", conv("x", 3, channels, 7, 2))
        x = g.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    else:
        x = g.op("Relu", conv("x", 3, channels, 3))
    for width in np.repeat(stages, blocks).tolist():
        stride = width // channels
        inner = conv(g.op("Relu", conv(x, channels, width, 3, stride)), width, width, 3)
        x = g.op("Relu", g.op("Add", inner, x if stride == 1 else conv(x, channels, width, 1, stride)))
        channels = width
    logits = g.linear(g.op("Flatten", g.op("GlobalAveragePool", x)), channels, classes)
    g.save(path, [BATCH, 3, side, side], logits, [BATCH, classes])


GENERATORS: dict[str, Callable[[Path], None]] = {
    "bert-mini": encoder,
    "resnet-18": lambda path: resnet(path, (64, 128, 256, 512), blocks=2, side=224, classes=1000),
    "resnet-20": lambda path: resnet(path, (16, 32, 64), blocks=3, side=32, classes=10),
}
