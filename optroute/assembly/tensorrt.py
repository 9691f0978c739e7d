"""The TensorRT backend from the settings."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from optroute.accuracy.gate import AccuracyGate
from optroute.assembly.setup import in_worker
from optroute.assembly.warm_start import cached_routes
from optroute.backends.tensorrt.backend import TensorRTBackend, selected_knobs
from optroute.backends.tensorrt.selection import Selection
from optroute.errors import InputError
from optroute.files import sha256
from optroute.measure.timing import TimingOptions
from optroute.settings import Settings
from optroute.space import Route, Space, Value
from optroute.space.expression import Expression
from optroute.study.events import Listener
from optroute.workers.device import Device
from optroute.workload.shapes.resolve import read_shapes
from optroute.workload.shapes.traffic import Range
from optroute.workload.types import Shapes, Workload


def tensorrt_backend(
    settings: Settings, workload: Workload, gate: AccuracyGate | None, timing: TimingOptions
) -> TensorRTBackend:
    if missing := [plugin for plugin in settings.plugins if not plugin.is_file()]:
        raise InputError(f"There is no plugin library {missing[0]}. Check the path.")
    if any(model.branches_on_data for model in (workload.model, *workload.variants.values())):
        # TensorRT 8.6 lets it be captured, and the graph then replays the branch that it saw, whatever the input.
        timing = replace(timing, cuda_graph=False)
    precisions = tuple(settings.precision) or ("fp32",)
    return TensorRTBackend(
        workload,
        gate,
        timing,
        precisions,
        settings.profiles,
        tuple(settings.plugins),
        _selection(settings),
        _tuned_for(settings, workload),
    )


def tensorrt_space(settings: Settings, device: Device, listener: Listener) -> Space:
    """The knobs of the installed TensorRT, with no model."""
    knobs, notes = in_worker(device, partial(selected_knobs, _selection(settings)), "listing TensorRT's knobs")
    for note in notes:
        listener.note(note)
    return Space(knobs)


def tensorrt_identity(settings: Settings) -> dict[str, str]:
    return {
        "precision": ",".join(settings.precision) or "fp32",
        "plugins": sha256(*settings.plugins) if settings.plugins else "",
        "favoured shapes": settings.opt_shapes or "",
        "route expression": str(_expression(settings) or ""),
        "included knobs": " ".join(sorted(settings.include)),
    }


def _tuned_for(settings: Settings, workload: Workload) -> Shapes | None:
    if settings.opt_shapes is None:
        return None
    if settings.profiles:
        raise InputError("--profiles searches the shape that --opt-shapes fixes. Leave one out.")
    shapes = read_shapes(workload.model, settings.opt_shapes, workload.traffic[0].shapes)
    Range(workload.smallest, workload.largest).require(shapes, "--opt-shapes")
    return shapes


def _expression(settings: Settings) -> Expression | None:
    if settings.routes is not None and settings.routes_file:
        raise InputError("--routes and --routes-file both give the route expression. Leave one out.")
    if settings.routes_file:
        return Expression.read(settings.routes_file)
    return None if settings.routes is None else Expression.parse(settings.routes)


def _selection(settings: Settings) -> Selection:
    named, recalled = _values_in([settings.pin, *settings.first]), _values_in(cached_routes(settings.from_))
    return Selection(_expression(settings), tuple(settings.include), named, frozenset(settings.pin), recalled)


def _values_in(routes: Iterable[Route]) -> dict[str, tuple[Value, ...]]:
    values: dict[str, tuple[Value, ...]] = {}
    for name, value in dict.fromkeys(item for route in routes for item in route.items()):
        values[name] = (*values.get(name, ()), value)
    return values
