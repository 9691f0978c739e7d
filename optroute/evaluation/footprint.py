"""The memory that a model needs to run, and the size of its files."""

from __future__ import annotations

from dataclasses import dataclass

from optroute.backends.model import Runner
from optroute.evaluation.base import Evaluation, Measurement, Request
from optroute.workers.device import Exclusive
from optroute.workload import tensors
from optroute.workload.types import Workload


@dataclass(frozen=True)
class Footprint(Evaluation):
    """It must come before the check, whose samples differ between search and confirmation, and whose memory stays."""

    workload: Workload

    metrics = frozenset({"memory", "size"})

    def evaluate(self, runner: Runner, request: Request, exclusive: Exclusive) -> Measurement:
        samples = [served.inputs for served in self.workload.traffic]
        if "memory" in request.metrics:  # A limit must hold for the whole range.
            samples += [case.inputs for case in self.workload.cases if case.shapes == self.workload.largest][:1]
        for inputs in map(tensors.load, samples):
            runner.run(inputs)  # ONNX Runtime plans its memory from the first run.
            runner.run(inputs)
        files = request.artifact.parent.glob(f"{request.artifact.name}*")
        return Measurement({"memory": float(runner.memory()), "size": float(sum(f.stat().st_size for f in files))})
