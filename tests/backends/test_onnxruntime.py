import json
import platform
import subprocess
import sys

import pytest

from optroute.evaluation.base import Request
from tests.support import models
from tests.support.program import ROOT
from tests.support.workloads import measured, onnxruntime_for

# ONNX Runtime treats the first session of a process differently, so this needs a process of its own.
FLUSHING = """
import json, sys
from concurrent.futures import ThreadPoolExecutor
import numpy as np
from optroute.backends.onnxruntime.runner import SessionRunner

x = np.full(4, 1e-40, np.float32)
for settings in json.loads(sys.argv[2]):
    runner = SessionRunner(sys.argv[1], settings)
    is_flushed = lambda: not runner.run({"x": x})["y"].view(np.int32).any()
    print(ThreadPoolExecutor().submit(is_flushed).result(), is_flushed(), not (x + x).view(np.int32).any())
"""


@pytest.mark.parametrize("has_arena", [True, False])
def test_memory_includes_what_a_run_frees_again(tmp_path, has_arena):
    graph = """g (float[4096, 1] x) => (float[4096, 1] y) <int64[1] last = {1}> {
        row = Transpose(x)
        outer = Mul(x, row)
        y = ReduceSum(outer, last)
    }"""
    model = models.write_model(tmp_path / "m.onnx", graph)
    backend, artifact = onnxruntime_for(model, tmp_path, min_runs=1), tmp_path / "build" / "model.onnx"
    artifact.parent.mkdir()
    request = Request(
        {}, artifact, "none", details=backend.build({"enable_cpu_mem_arena": has_arena}, artifact).details
    )
    assert measured(backend, request).metrics["memory"] > 0.9 * 4096 * 4096 * 4


@pytest.mark.skipif(platform.machine() != "x86_64", reason="ONNX Runtime flushes denormals only on x86")
def test_denormals_are_flushed_as_each_session_says_and_never_for_its_caller(tmp_path):
    model = models.write_model(tmp_path / "m.onnx", "g (float[4] x) => (float[4] y) { y = Add(x, x) }")
    backend, artifact = onnxruntime_for(model, tmp_path), tmp_path / "build" / "model.onnx"
    artifact.parent.mkdir()
    sessions = [backend.build({"denormal_as_zero": on}, artifact).details["session"] for on in (True, False, True)]
    command = [sys.executable, "-c", FLUSHING, artifact, json.dumps(sessions)]
    lines = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    assert lines == ["True True False", "False False False", "True True False"]
