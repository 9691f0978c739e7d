"""What a trtexec command needs of the installed TensorRT."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

from optroute.assembly.backends import probe
from optroute.assembly.devices import open_devices
from optroute.assembly.setup import in_worker
from optroute.backends.tensorrt.backend import TensorRTBackend
from optroute.errors import InputError, MachineFault
from optroute.families.build_routes import channel
from optroute.settings import Settings
from optroute.space.catalogue import Catalogue
from optroute.trtexec.command_line import CommandLine

_OF_ROUTES = ("--tuneBuildRoutes", "--tuneBuildRouteFile", "--setBuildRoute")


def ask_tensorrt(line: CommandLine, settings: Settings, runs: bool) -> Catalogue | None:
    """Its catalogue, if it has one. Raises where it cannot do what the flags ask."""
    with ExitStack() as stack:
        (device,) = open_devices(stack, settings, "gpu")
        found = probe(TensorRTBackend, device)
        unusable = InputError(f"TensorRT cannot run here: {str(found.obstacle).rstrip('.')}. See `optroute doctor`.")
        if found.version is None:
            raise unusable
        try:
            catalogue = in_worker(device, channel.installed_catalogue, "reading TensorRT's catalogue")
        except MachineFault as fault:
            raise (unusable if found.obstacle else fault) from None
    asking = ["--helpBuildRoute"] if "--helpBuildRoute" in line else [f for f in _OF_ROUTES if line.get(f).strip()]
    if asking and catalogue is None:
        raise channel.unsupported(asking[0], found.version)
    if "--stronglyTyped" in line and found.version.split(".")[0] in ("8", "9", "10"):
        raise InputError(f"--stronglyTyped is not supported with TensorRT {found.version}. Leave it out.")
    if runs and found.obstacle:
        raise unusable
    return catalogue


def help_on_routes(line: CommandLine) -> dict[str, Any]:
    """The catalogue, or the part of it on one knob."""
    catalogue = ask_tensorrt(line, Settings(), runs=False)
    assert catalogue
    if name := line.get("--helpBuildRoute").strip():
        option = catalogue[f"-{name.removeprefix('-')}"]
        catalogue = Catalogue(catalogue.version, {option.name: option})
    return catalogue.to_json()
