"""Refusing a model that the backend cannot load, and saying what else a user should know of it."""

from __future__ import annotations

from dataclasses import replace

from optroute.backends.base import Description
from optroute.backends.model import ModelBackend
from optroute.backends.tensorrt.loading import FOR_LACKING_OPERATORS
from optroute.errors import InputError
from optroute.workload.types import Model


def describe_if_it_loads(backend: ModelBackend) -> Description:
    """This runs in a worker. While one form of the model loads, the others only fail their own trials."""
    description, models = backend.describe(), backend.workload.models
    refusals = [
        f"{backend.title} cannot load {model.path.name}. {reason}"
        for model in models
        if (reason := backend.refusal(model))
    ]
    if len(refusals) == len(models):
        raise InputError(refusals[0])
    return replace(description, warnings=(*description.warnings, *refusals))


def quantised_already(model: Model) -> str | None:
    if "DequantizeLinear" not in model.operators:
        return None
    return (
        f"{model.path.name} is quantised already: it holds Q/DQ (QuantizeLinear and DequantizeLinear) nodes. "
        "The default is built with them, so a gain is measured against the quantised model."
    )


def lacking_in_tensorrt(model: Model) -> str | None:
    if not model.runtime_operators:
        return None
    return (
        f"{model.path.name} uses {', '.join(sorted(model.runtime_operators))}, which TensorRT lacks. "
        f"That matters only if you tune it there. {FOR_LACKING_OPERATORS}"
    )
