"""Finding out what a server may do with a model, by running it as it is written. This runs in a worker."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from optroute.backends.onnxruntime.runner import SessionRunner
from optroute.errors import InputError
from optroute.workers.blame import lacks_memory
from optroute.workload import rows
from optroute.workload.ort_session import reason_in
from optroute.workload.privacy import keeping_values_out
from optroute.workload.types import Workload

Check = Callable[[Workload, rows.Run], str | None]
"""Gives the reason why the server must not do it, or None."""


def obstacle_found(check: Check, workload: Workload, scratch: Path) -> str | None:
    from optroute.workload.model.to_fp32 import float32_copy

    model = float32_copy(workload.model.path, scratch) if workload.model.bfloat16 else workload.model.path
    plain = {"graph_optimization_level": "ORT_DISABLE_ALL", "execution_mode": "ORT_SEQUENTIAL", "config_entries": {}}
    with keeping_values_out(), closing(SessionRunner(model, plain)) as runner:
        return check(workload, runner.run)


def require_batching(workload: Workload, scratch: Path) -> None:
    """Of the model and of each variant, since any of them may be delivered."""
    for model in workload.models:
        _require_of_one(replace(workload, model=model), scratch)


def _require_of_one(workload: Workload, scratch: Path) -> None:
    try:
        obstacle = obstacle_found(rows.obstacle_to_batching, workload, scratch)
    except Exception as error:  # ONNX Runtime's exceptions share no base.
        if lacks_memory(error):
            raise
        obstacle = f"ONNX Runtime failed on it: {reason_in(error)}"
    if obstacle:
        raise InputError(
            f"--batches needs a model whose rows can be joined into batches of any size. {obstacle} "
            f"Correct {(workload.model.original or workload.model).path.name}, or leave --batches out. "
            "--streams works without it."
        )
