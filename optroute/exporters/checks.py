"""What a server may do with a delivered model, found out by running it with ONNX Runtime in a worker."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np

from optroute.errors import InputError, RouteFailed
from optroute.evaluation.batching import Check, obstacle_found
from optroute.settings import Settings
from optroute.settings.earlier import EarlierStudy
from optroute.study.storage.delivered import DeliveredModel
from optroute.workers.device import Job
from optroute.workers.local.device import LocalDevice
from optroute.workers.scratch import private_folder
from optroute.workers.steps import on_this_host, require_time
from optroute.workload import rows
from optroute.workload.ort_session import reason_in
from optroute.workload.samples.loader import LoaderRaised
from optroute.workload.tensors import numpy_type
from optroute.workload.types import Workload

_MOST_SECONDS = 300


class ServingChecks:
    """Each method gives the reason why the server must not batch or warm up, or None.

    What cannot be shown counts as a reason. An engine needs its GPU, so the model that it was built from runs in its
    place. `moved` may give that model's new path, and other samples. Synthetic inputs stand in for missing samples.
    """

    def __init__(self, delivered: DeliveredModel, earlier: EarlierStudy, moved: Settings) -> None:
        self._shapes, self._are_inputs_given = earlier.shapes_of_samples(), bool(moved.inputs)
        self._inputs = moved.inputs or ([] if "inputs" in earlier.missing_files() else earlier.settings.inputs)
        self._model, self._lack = delivered.file, None
        if delivered.record.backend != "onnxruntime":
            self._model = moved.model or Path(delivered.workload.model.path)
            if not _has_hash(self._model, delivered.workload.model.sha256):
                self._lack = f"The model that was tuned is not at {self._model}. Give its path with --model."
            if moved.model and self._lack:
                raise InputError(self._lack)
        elif moved.model:
            raise InputError("--model is for a TensorRT engine, and this study delivered an ONNX model. Leave it out.")

    def obstacle_to_batching(self) -> str | None:
        cure = "" if self._inputs else " The inputs were synthetic, so give real ones with --inputs."
        return self._obstacle(rows.obstacle_to_batching, self._inputs, cure)

    def obstacle_to_zeros(self) -> str | None:
        return self._obstacle(_run_on_zeros, [])

    def _obstacle(self, check: Check, inputs: Sequence[str], cure_of_failure: str = "") -> str | None:
        from optroute.workload.assemble import assemble  # The worker can do without ONNX.

        if self._lack:
            return self._lack
        with private_folder() as scratch, closing(LocalDevice()) as host:
            try:
                settings = Settings.read({"model": self._model, "inputs": inputs, **self._shapes})
                workload = assemble(settings.sources(), scratch, partial(require_time, "reading"), on_this_host)
                return host.run(Job(partial(obstacle_found, check, workload, scratch), timeout=_MOST_SECONDS)).value
            except RouteFailed as failure:
                return f"ONNX Runtime failed on the model: {reason_in(failure)}{cure_of_failure}"
            except InputError as error:
                # The advice on samples is written for `tune`, whose flags for shapes `export` lacks.
                reason = re.sub(r"[^.]*--\S*shapes\b.*", " Give --inputs of the shapes that were tuned.", str(error))
                if inputs and self._are_inputs_given:
                    raise InputError(reason) from None
                return "The loader fails. To see why, give --inputs." if isinstance(error, LoaderRaised) else reason


def _has_hash(model: Path, expected: str) -> bool:
    from optroute.workload.model.read import read_model

    try:
        return read_model(model).sha256 == expected
    except InputError:
        return False


def _run_on_zeros(workload: Workload, run: rows.Run) -> None:
    for served in workload.traffic:
        run({spec.name: np.zeros(served.shapes[spec.name], numpy_type(spec.dtype)) for spec in workload.model.inputs})
