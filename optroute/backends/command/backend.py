"""The command backend. Its artifact is whatever the build command writes."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from optroute.backends.base import Backend, Built, Description, Exclusive, Measurement, Request
from optroute.backends.command.arguments import ARTIFACT, Commands, Step, has_placeholder
from optroute.backends.command.environment import hidden
from optroute.backends.command.options_file import write_options
from optroute.backends.command.program import NotStarted, Program
from optroute.backends.command.results import read_metrics
from optroute.errors import AccuracyFailed, BuildFailed, Crashed, InputError
from optroute.files import digest, hash_files
from optroute.hardware.gpu import Telemetry, visible_gpu
from optroute.measure.energy import EnergyMeter, WindowTooShort, inferences, joules_per_run
from optroute.space import Route, Space

_TRIES_FOR_ENERGY = 3


@dataclass(frozen=True)
class Run:
    """One run's metrics, and the span of `time.monotonic` in which it had the device."""

    metrics: dict[str, float]
    started: float
    ended: float


@dataclass(frozen=True)
class CommandBackend(Backend):
    folder: Path
    commands: Commands
    artifact_name: str
    compiler: str
    handshake: bool = False
    """Whether the run prints `ready` after its start-up, and then waits for a line."""

    name = "command"

    def describe(self) -> Description:
        gpu = Telemetry(visible_gpu())
        identity = {"gpu": name} if (name := gpu.name()) else {}
        environment = {**identity, "driver": gpu.driver()} if identity else {}
        return Description(Space(option.knob for option in self.commands.options), identity, environment)

    def build(self, route: Route, artifact: Path, caches: Path | None = None) -> Built:
        self._start("build", route, artifact).finish(BuildFailed)
        if not artifact.is_file():
            raise BuildFailed(f"the build command wrote no file at {ARTIFACT}")
        # A file beside the artifact, such as a library, may be part of what runs.
        hashes = hash_files(artifact.parent)
        return Built(digest([hashes, self.commands.argv("run", route), self.commands.environment("run", route)]))

    def measure(self, request: Request, exclusive: Exclusive) -> Measurement:
        started = time.monotonic()
        if self.commands.check and request.check != "none":
            self._start("check", request.route, request.artifact).finish(AccuracyFailed)
        check_seconds = time.monotonic() - started
        if "energy" not in request.metrics:
            metrics = self._run(request, exclusive).metrics
        elif self.handshake:
            metrics = self._with_energy_after_start_up(request, exclusive)
        else:
            metrics = self._with_energy_of_whole_runs(request, exclusive)
        return Measurement({"size": request.artifact.stat().st_size, **metrics}, check_seconds=check_seconds)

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

    def _run(self, request: Request, exclusive: Exclusive) -> Run:
        waiting = self._ready_to_run(request) if self.handshake else None
        with exclusive():
            started = time.monotonic()
            program = waiting.go() if waiting else self._start("run", request.route, request.artifact)
            program.finish(Crashed)
        memory = {"memory": float(program.peak_memory)} if "memory" in request.metrics else {}
        return Run({**memory, **read_metrics(program.last_line, program.mask.text)}, started, program.spoke_at)

    def _ready_to_run(self, request: Request) -> Program:
        program = self._start("run", request.route, request.artifact)
        if program.wait_until_ready():
            return program
        program.finish(Crashed)
        with suppress(Crashed):
            read_metrics(program.last_line, program.mask.text)  # It may have found its own results wrong.
        raise Crashed("the run ended without printing the line `ready`, which handshake = true asks of it")

    def _with_energy_of_whole_runs(self, request: Request, exclusive: Exclusive) -> dict[str, float]:
        joules = Telemetry(visible_gpu()).joules
        with exclusive():
            metrics = self._run(request, nullcontext).metrics
            if "energy" not in metrics:
                metrics["energy"] = joules_per_run(lambda: inferences(self._run(request, nullcontext).metrics), joules)
        return metrics

    def _with_energy_after_start_up(self, request: Request, exclusive: Exclusive) -> dict[str, float]:
        meter = EnergyMeter(Telemetry(visible_gpu()).joules)

        @contextmanager
        def metered() -> Iterator[None]:
            with exclusive(), meter.running():
                yield

        tries_left = _TRIES_FOR_ENERGY
        while "energy" not in (run := self._run(request, metered)).metrics:
            try:
                return {**run.metrics, "energy": meter.joules(run.started, run.ended) / inferences(run.metrics)}
            except WindowTooShort:
                if not (tries_left := tries_left - 1):
                    raise
        return run.metrics

    def _start(self, step: Step, route: Route, artifact: Path) -> Program:
        argv, env = self.commands.argv(step, route, str(artifact)), self.commands.environment(step, route)
        try:
            return Program(argv, self.folder, env, self.commands.env, handshake=self.handshake and step == "run")
        except NotStarted as error:
            if has_placeholder(self.commands.template(step)[0]):
                raise (BuildFailed if step == "build" else Crashed)(f"cannot run {error}") from error
            raise InputError(
                f"The {step} command cannot run {error}. Install or build it, or correct the study file. "
                f"Commands run in {self.folder}, with no shell."
            ) from error
