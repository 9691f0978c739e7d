"""Build ONNX's own operator tests with TensorRT, in each precision that optroute writes into a graph.

    python -m scripts.precision_sweep [PATTERN]

It prints each test that builds as it is and fails once it is rewritten, and then exits with 1. TensorRT-RTX needs no
GPU for this. Nothing is run. The pattern, such as '*conv*', chooses tests by name.
"""

from __future__ import annotations

import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from copy import deepcopy
from fnmatch import fnmatchcase
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase

from optroute.backends.tensorrt import library
from optroute.backends.tensorrt.network import Network
from optroute.errors import BuildFailed
from optroute.families.mixed_precision import forms
from optroute.families.mixed_precision.halves import BF16_OPSET
from optroute.families.mixed_precision.parts import channel_axis
from optroute.families.mixed_precision.types import Calibration
from optroute.onnx_graph.editing import Graph

FORMS = ("fp16", "bf16", "int8", "int8+fp16", "int8+bf16")


def models_of(case: TestCase) -> Iterator[onnx.ModelProto]:
    """With its first floating input as the only one, and then with all of those. The others are stored."""
    inputs, values = case.model.graph.input, case.data_sets[0][0]
    if "_expanded" in case.name or not all(isinstance(value, np.ndarray | np.generic) for value in values):
        return
    arrays = {given.name: np.asarray(value) for given, value in zip(inputs, values, strict=True)}
    floats = tuple(name for name, array in arrays.items() if array.dtype in ("float32", "float16"))
    for kept in dict.fromkeys([floats[:1], floats]) if floats else ():
        model = deepcopy(case.model)
        model.graph.initializer.extend(numpy_helper.from_array(arrays[n], n) for n in arrays if n not in kept)
        del model.graph.input[:]
        model.graph.input.extend(given for given in inputs if given.name in kept)
        yield model


def rewritten(graph: Graph, form: str) -> Graph:
    if "int8" not in form:
        return forms.whole(graph, form)
    layers = [node for node in graph.nodes if channel_axis(graph, node) is not None and graph.floats(node.output)]
    # A plan's half precision holds around its INT8 layers, whichever node has it.
    plan = {node.output[0]: "int8" for node in layers} | {"another node": form.partition("+")[2]}
    ranges = {node.input[0]: (-1.0, 1.0) for node in layers}
    return forms.strongly_typed(graph, plan, Calibration(ranges)) if layers else graph


def outcome(path: Path, form: str) -> str:
    """`built`, `unchanged`, or why it failed. No form stands for the model as it is."""
    library.take_errors()  # Those of an earlier test.
    try:
        if form:
            graph = Graph.load(path)
            changed = rewritten(graph, form)
            if changed.nodes == graph.nodes:
                return "unchanged"
            changed.save(path := path.with_name("rewritten.onnx"))
            # A graph whose opset could not be raised has types that only TensorRT takes.
            onnx.checker.check_model(path, full_check="bf16" not in form or changed.opset >= BF16_OPSET)
        network, config = Network(path), library.builder().create_builder_config()
        network.keep_own_types()
        config.builder_optimization_level = 0
        if library.builder().build_serialized_network(network.definition, config) is None:
            raise library.failure(BuildFailed, "TensorRT could not build the engine")
    except Exception as error:
        return " ".join(f"{type(error).__name__}: {error}".split())[:400]
    return "built"


class Builder:
    """It builds in another process, since TensorRT crashes on some tests."""

    def __init__(self) -> None:
        self._pool = ProcessPoolExecutor(1)

    def outcome(self, path: Path, form: str = "") -> str:
        try:
            return self._pool.submit(outcome, path, form).result()
        except BrokenProcessPool:
            self._pool = ProcessPoolExecutor(1)
            return "The builder crashed."


def main(pattern: str = "*") -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Some tests overflow on purpose.
        cases = [case for case in collect_testcases(None) if fnmatchcase(case.name, pattern)]
    builder, counts = Builder(), Counter()
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        for name, model in ((case.name, model) for case in cases for model in models_of(case)):
            onnx.save(model, path)
            if builder.outcome(path) != "built":
                continue
            counts["models that build as they are"] += 1
            for form in FORMS:
                if (found := builder.outcome(path, form)) not in ("built", "unchanged"):
                    print(f"{name} in {form}: {found}", flush=True)
                    found = "failed"
                counts[f"{form} {found}"] += 1
    print(*(f"{count} {what}" for what, count in sorted(counts.items())), sep="\n")
    return int(any(what.endswith("failed") for what in counts))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
