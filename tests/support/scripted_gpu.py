"""Studies in this process. TensorRT-RTX builds each engine as 11.1, and a scripted GPU stands in to run it."""

from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import numpy as np

from optroute.backends.model import Runner, Timer
from optroute.backends.tensorrt import library, probe
from optroute.backends.tensorrt.backend import TensorRTBackend
from optroute.workers.device import InlineDevice
from optroute.workers.local.device import LocalDevice
from tests.support import models
from tests.support.cuda_driver import Driver
from tests.support.routes import with_routes


@dataclass
class ScriptedGpu:
    """Routes are named by their values, as in `off/2`."""

    routes_set: list
    times: dict = field(default_factory=dict)
    """The milliseconds of a route, or a function that gives those of each timing. Otherwise 10."""
    spoilers: dict = field(default_factory=dict)
    """What a route does to its outputs."""
    engines: dict = field(default_factory=dict)
    """The route of each engine that was run."""

    @classmethod
    def install(cls, monkeypatch):
        gpu = cls(with_routes(monkeypatch, dropping="-gen:Wide=on"))
        monkeypatch.setattr(library, "new_network", _numbered(library.new_network))
        run_in_this_process(monkeypatch)
        Driver().install(monkeypatch.setattr)
        monkeypatch.setattr(probe, "runs_an_engine", lambda: True)
        monkeypatch.setattr(TensorRTBackend, "open", lambda _, route, file, details: nullcontext(gpu.open(route, file)))
        return gpu

    def route_in(self, engine):
        return self.engines[Path(engine).read_bytes()]

    def open(self, route, artifact):
        name = "/".join(str(value) for knob, value in route.items() if knob.startswith("-"))
        self.engines[artifact.read_bytes()] = name
        return _Runner(self.times.get(name, 10.0), self.spoilers.get(name, lambda outputs: {}))


def run_in_this_process(monkeypatch):
    monkeypatch.setattr(LocalDevice, "run", InlineDevice.run)
    monkeypatch.setattr(LocalDevice, "keep_ready", InlineDevice.keep_ready)
    monkeypatch.setattr(LocalDevice, "capacity", InlineDevice.capacity)


def _numbered(new_network):
    """The double's routes do nothing to an engine, so the network's name makes each one a file of its own."""
    numbers = count()

    def numbered(*arguments, **keywords):
        network = new_network(*arguments, **keywords)
        network.name = f"network {next(numbers)}"
        return network

    return numbered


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

    def another(self):
        return _Runner(self._milliseconds, self._spoil)

    def release(self):
        pass


def write_model(path, batch=2):
    """The one model that the scripted GPU runs."""
    x, positive = f"float[{batch}, 4]", f"bool[{batch}, 4] positive"
    graph = f"g ({x} x) => ({x} y, {positive}) {{ y = Relu(x)  positive = Greater(x, zero) }}"
    models.write_model(path, graph, zero=np.zeros((), np.float32))
