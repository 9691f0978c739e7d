"""The command backend. Its artifact is whatever the build command writes."""

from __future__ import annotations

from collections.abc import Mapping, Set
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from optroute.backends.base import Backend, Built, Description
from optroute.backends.command.arguments import ARTIFACT, Commands, knobs_named_in
from optroute.backends.command.environment import hidden
from optroute.backends.command.options_file import write_options
from optroute.backends.command.runner import CommandRunner
from optroute.errors import BuildFailed
from optroute.files import digest, hash_files
from optroute.hardware.gpu import Telemetry, visible_gpu
from optroute.space import Route, Space


@dataclass(frozen=True)
class CommandBackend(Backend):
    folder: Path
    commands: Commands
    artifact_name: str
    compiler: str
    handshake: bool = False
    """Whether the run prints `ready` after its start-up, and then waits for a line."""

    name = "command"

    @property
    def run_time_knobs(self) -> Set[str]:
        of_the_run = {option.knob.name for option in self.commands.options if not option.reaches("build")}
        return of_the_run - set(knobs_named_in(self.commands.build))

    def describe(self) -> Description:
        gpu = Telemetry(visible_gpu())
        identity = {"gpu": name} if (name := gpu.name()) else {}
        environment = {**identity, "driver": gpu.driver()} if identity else {}
        return Description(Space(option.knob for option in self.commands.options), identity, environment)

    def build(self, route: Route, artifact: Path, caches: Path | None = None) -> Built:
        self._runner(route, artifact).start("build").finish(BuildFailed)
        if not artifact.is_file():
            raise BuildFailed(f"the build command wrote no file at {ARTIFACT}")
        # A file beside the artifact, such as a library, may be part of what runs.
        hashes = hash_files(artifact.parent)
        return Built(digest([hashes, self.commands.argv("run", route), self.commands.environment("run", route)]))

    def open(self, route: Route, artifact: Path, details: Mapping[str, Any]) -> nullcontext[CommandRunner]:
        return nullcontext(self._runner(route, artifact))

    def deliver(self, route: Route, details: dict[str, Any], folder: Path) -> dict[str, Any]:
        shown = replace(self.commands, env=hidden(self.commands.env))
        return {
            "options_file": write_options(self.commands.flags("build", route), self.compiler, folder),
            "folder": str(self.folder),
            "build": self.commands.argv("build", route),
            "build_env": shown.environment("build", route),
            "run": self.commands.argv("run", route),
            "run_env": shown.environment("run", route),
        }

    def _runner(self, route: Route, artifact: Path) -> CommandRunner:
        return CommandRunner(self.folder, self.commands, self.handshake, route, artifact)
