"""The memory that a model needs to run, and the size of its files."""

from __future__ import annotations

from dataclasses import dataclass

from optroute.backends.model import Runner
from optroute.backends.serving import batch_of, streams_of
from optroute.evaluation.base import Evaluation, Measurement, Request
from optroute.workers.device import Exclusive
from optroute.workload.batches import inputs_for
from optroute.workload.types import Workload


@dataclass(frozen=True)
class Footprint(Evaluation):
    """It must come before the check, whose samples differ between search and confirmation, and whose memory stays."""

    workload: Workload

    metrics = frozenset({"memory", "size"})

    def evaluate(self, runner: Runner, request: Request, exclusive: Exclusive) -> Measurement:
        batch = batch_of(request.route)
        samples = [inputs_for(served, batch) for served in self.workload.traffic]
        if "memory" in request.metrics:  # A limit must hold for the whole range.
            largest = next((case for case in self.workload.cases if case.shapes == self.workload.largest), None)
            samples += [inputs_for(largest, batch)] if largest else []

        def exercise(stream: Runner) -> None:
            for inputs in samples:
                stream.run(inputs)  # ONNX Runtime plans its memory from the first run.
                stream.run(inputs)

        exercise(runner)
        runner.add_streams(streams_of(request.route), exercise)
        files = request.artifact.parent.glob(f"{request.artifact.name}*")
        return Measurement({"memory": float(runner.memory()), "size": float(sum(f.stat().st_size for f in files))})
