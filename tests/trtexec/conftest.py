"""`optroute trtexec` in this process. TensorRT-RTX builds each engine, and a scripted GPU stands in to run it."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from optroute.backends.model import Runner, Timer
from optroute.backends.tensorrt import cuda, probe
from optroute.backends.tensorrt.backend import TensorRTBackend
from optroute.cli.app import make_app
from optroute.workers.device import InlineDevice
from optroute.workers.local.device import LocalDevice
from tests.support import models
from tests.support.routes import with_routes


@dataclass
class Trtexec:
    """Routes are named by their values, as in `off/2`."""

    routes_set: list
    times: dict = field(default_factory=dict)
    """The milliseconds of a route, or a function that gives those of each timing. Otherwise 10."""
    spoilers: dict = field(default_factory=dict)
    """What a route does to its outputs."""
    engines: dict = field(default_factory=dict)
    """The route of each engine that was run."""

    def __call__(self, *arguments, status=0):
        if "--continue" not in arguments:
            arguments = ("--onnx=model.onnx", "--warmUp=0", "--duration=0", *arguments)
        result = CliRunner().invoke(make_app(["trtexec"]), ["trtexec", *arguments], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    def cache(self, name="best_config.json"):
        return [json.loads(line) for line in Path(name).read_text().splitlines()]

    def route_in(self, engine):
        return self.engines[Path(engine).read_bytes()]

    def open(self, route, artifact):
        name = "/".join(str(value) for knob, value in route.items() if knob.startswith("-"))
        self.engines[artifact.read_bytes()] = name
        return _Runner(self.times.get(name, 10.0), self.spoilers.get(name, lambda outputs: {}))


class _Runner(Runner):
    def __init__(self, milliseconds, spoil):
        self._milliseconds, self._spoil = milliseconds, spoil

    def run(self, inputs):
        outputs = {"y": np.maximum(inputs["x"], 0), "positive": inputs["x"] > 0}
        return {**outputs, **self._spoil(outputs)}

    def timer(self, inputs, options):
        time = self._milliseconds() if callable(self._milliseconds) else self._milliseconds
        return Timer(lambda runs: [time] * runs)

    def memory(self):
        return 1

    def close(self):
        pass


@pytest.fixture
def trtexec(tmp_path, monkeypatch):
    program = Trtexec(with_routes(monkeypatch, dropping="-gen:Wide=on"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(LocalDevice, "run", InlineDevice.run)
    monkeypatch.setattr(LocalDevice, "keep_ready", InlineDevice.keep_ready)
    monkeypatch.setattr(LocalDevice, "capacity", InlineDevice.capacity)
    monkeypatch.setattr(cuda, "describe_gpu", lambda: {"gpu": "scripted"})
    monkeypatch.setattr(cuda, "gpu_uuid", lambda: "GPU-0")
    monkeypatch.setattr(probe, "runs_an_engine", lambda: True)
    monkeypatch.setattr(TensorRTBackend, "open", lambda _, request: program.open(request.route, request.artifact))
    graph = "g (float[2, 4] x) => (float[2, 4] y, bool[2, 4] positive) { y = Relu(x)  positive = Greater(x, zero) }"
    models.write_model(tmp_path / "model.onnx", graph, zero=np.zeros((), np.float32))
    for pair, scale in enumerate((100, 1)):
        x = scale * np.linspace(-1, 1, 8, dtype=np.float32)
        for name, tensor in {"x": x, "y": np.maximum(x, 0), "positive": x > 0}.items():
            tensor.tofile(f"{name}{pair}.bin")
    return program
