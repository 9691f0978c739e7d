"""What a trtexec command needs of the installed TensorRT."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from optroute.backends.choice import probe
from optroute.backends.selection import Selection
from optroute.backends.tensorrt.backend import TensorRTBackend
from optroute.errors import InputError, MachineFault
from optroute.families.build_routes import channel
from optroute.families.builder_settings import BuilderSettings
from optroute.space.catalogue import Catalogue
from optroute.trtexec.command_line import CommandLine
from optroute.workers.place import Place
from optroute.workers.steps import in_worker

_OF_ROUTES = ("--tuneBuildRoutes", "--tuneBuildRouteFile", "--setBuildRoute")


@dataclass(frozen=True)
class Installation:
    version: str
    catalogue: Catalogue | None
    builder_knobs: frozenset[str]


def ask_tensorrt(line: CommandLine, place: Place, runs: bool) -> Installation:
    """Raises where it cannot do what the flags ask."""
    with ExitStack() as stack:
        (device,) = place.open(stack, "gpu")
        found = probe(TensorRTBackend, device)
        unusable = InputError(f"TensorRT cannot run here: {str(found.obstacle).rstrip('.')}. See `optroute doctor`.")
        if found.version is None:
            raise unusable
        try:
            catalogue, knobs = in_worker(device, _catalogue_and_knobs, "reading TensorRT's catalogue")
        except MachineFault as fault:
            raise (unusable if found.obstacle else fault) from None
    asking = ["--helpBuildRoute"] if "--helpBuildRoute" in line else [f for f in _OF_ROUTES if line.get(f).strip()]
    if asking and catalogue is None:
        raise channel.unsupported(asking[0], found.version)
    if runs and found.obstacle:
        raise unusable
    if found.obstacle and list(place.devices) not in ([], ["0"]):  # Any machine can check a line for the default GPU.
        raise InputError(f"{unusable} To check the rest of the line on this machine, leave out --device.")
    return Installation(found.version, catalogue, knobs)


def _catalogue_and_knobs() -> tuple[Catalogue | None, frozenset[str]]:
    declared = BuilderSettings().declare(TensorRTBackend.new_config(), Selection())
    return channel.installed_catalogue(), frozenset(knob.name for knob in declared.optional)


def help_on_routes(line: CommandLine) -> dict[str, Any]:
    """The catalogue, or the part of it on one knob."""
    catalogue = ask_tensorrt(line, Place(), runs=False).catalogue
    assert catalogue
    if name := line.get("--helpBuildRoute").strip():
        option = catalogue[f"-{name.removeprefix('-')}"]
        catalogue = Catalogue(catalogue.version, {option.name: option})
    return catalogue.to_json()
