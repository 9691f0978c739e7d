"""Running a study's commands for one route."""

from __future__ import annotations

import time
from collections.abc import Iterator, Set
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from optroute.backends.base import SelfTimed
from optroute.backends.command.arguments import Commands, Step, has_placeholder
from optroute.backends.command.program import NotStarted, Program
from optroute.backends.command.results import read_metrics
from optroute.errors import AccuracyFailed, BuildFailed, Crashed, InputError
from optroute.hardware.gpu import Telemetry, visible_gpu
from optroute.measure.energy import EnergyMeter, WindowTooShort, inferences, joules_per_run
from optroute.space import Route
from optroute.workers.device import Exclusive

_TRIES_FOR_ENERGY = 3


@dataclass(frozen=True)
class Run:
    """One run's metrics, and the span of `time.monotonic` in which it had the device."""

    metrics: dict[str, float]
    started: float
    ended: float


@dataclass(frozen=True)
class CommandRunner(SelfTimed):
    folder: Path
    commands: Commands
    handshake: bool
    route: Route
    artifact: Path

    def check(self) -> None:
        if self.commands.check:
            self.start("check").finish(AccuracyFailed)

    def run(self, wanted: Set[str], exclusive: Exclusive) -> dict[str, float]:
        if "energy" not in wanted:
            metrics = self._run(wanted, exclusive).metrics
        elif self.handshake:
            metrics = self._with_energy_after_start_up(wanted, exclusive)
        else:
            metrics = self._with_energy_of_whole_runs(wanted, exclusive)
        return {"size": self.artifact.stat().st_size, **metrics}

    def _run(self, wanted: Set[str], exclusive: Exclusive) -> Run:
        waiting = self._ready_to_run() if self.handshake else None
        with exclusive():
            started = time.monotonic()
            program = waiting.go() if waiting else self.start("run")
            program.finish(Crashed)
        memory = {"memory": float(program.peak_memory)} if "memory" in wanted else {}
        return Run({**memory, **read_metrics(program.last_line, program.mask.text)}, started, program.spoke_at)

    def _ready_to_run(self) -> Program:
        program = self.start("run")
        if program.wait_until_ready():
            return program
        program.finish(Crashed)
        with suppress(Crashed):
            read_metrics(program.last_line, program.mask.text)  # It may have found its own results wrong.
        raise Crashed("the run ended without printing the line `ready`, which handshake = true asks of it")

    def _with_energy_of_whole_runs(self, wanted: Set[str], exclusive: Exclusive) -> dict[str, float]:
        joules = Telemetry(visible_gpu()).joules
        with exclusive():
            metrics = self._run(wanted, nullcontext).metrics
            if "energy" not in metrics:
                metrics["energy"] = joules_per_run(lambda: inferences(self._run(wanted, nullcontext).metrics), joules)
        return metrics

    def _with_energy_after_start_up(self, wanted: Set[str], exclusive: Exclusive) -> dict[str, float]:
        meter = EnergyMeter(Telemetry(visible_gpu()).joules)

        @contextmanager
        def metered() -> Iterator[None]:
            with exclusive(), meter.running():
                yield

        tries_left = _TRIES_FOR_ENERGY
        while "energy" not in (run := self._run(wanted, metered)).metrics:
            try:
                return {**run.metrics, "energy": meter.joules(run.started, run.ended) / inferences(run.metrics)}
            except WindowTooShort:
                if not (tries_left := tries_left - 1):
                    raise
        return run.metrics

    def start(self, step: Step) -> Program:
        argv, env = (
            self.commands.argv(step, self.route, str(self.artifact)),
            self.commands.environment(step, self.route),
        )
        try:
            return Program(argv, self.folder, env, self.commands.env, handshake=self.handshake and step == "run")
        except NotStarted as error:
            if has_placeholder(self.commands.template(step)[0]):
                raise (BuildFailed if step == "build" else Crashed)(f"cannot run {error}") from error
            raise InputError(
                f"The {step} command cannot run {error}. Install or build it, or correct the study file. "
                f"Commands run in {self.folder}, with no shell."
            ) from error
