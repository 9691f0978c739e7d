"""The command backend. Its artifact is whatever the build command writes."""

from __future__ import annotations

import json
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from optroute.backends.base import Backend, Built, Description, Exclusive, Measurement, Request
from optroute.errors import AccuracyFailed, BuildFailed, Crashed, InputError, OutOfMemory, RouteFailed
from optroute.files import sha256
from optroute.measure.objective import BARE
from optroute.space import Route, Space


@dataclass(frozen=True)
class CommandBackend(Backend):
    folder: Path
    build_command: tuple[str, ...]
    run_command: tuple[str, ...]
    check_command: tuple[str, ...]
    space: Space
    flags: dict[str, str]

    name = "command"

    @property
    def artifact_name(self) -> str:
        return "artifact"

    def describe(self) -> Description:
        return Description(self.space)

    def build(self, route: Route, artifact: Path, caches: Path | None = None) -> Built:
        self._run(self.build_command, route, artifact, BuildFailed)
        if not artifact.is_file():
            raise BuildFailed("the build command wrote nothing to {artifact}")
        return Built(None if "{flags}" in self.run_command else sha256(artifact))

    def measure(self, request: Request, exclusive: Exclusive) -> Measurement:
        if self.check_command and request.check != "none":
            self._run(self.check_command, request.route, request.artifact, AccuracyFailed)
        with exclusive():
            output = self._run(self.run_command, request.route, request.artifact, Crashed, capture=True)
        try:
            reported = json.loads(output.strip().splitlines()[-1])
            metrics = reported if isinstance(reported, dict) else {BARE: reported}
            return Measurement({"size": request.artifact.stat().st_size, **{k: float(v) for k, v in metrics.items()}})
        except (IndexError, ValueError, TypeError) as error:
            raise Crashed("the run's last line is neither a number nor a JSON object of numbers") from error

    def _run(
        self, command: tuple[str, ...], route: Route, artifact: Path, blame: type[RouteFailed], capture: bool = False
    ) -> str:
        flags = [flag.replace("{value}", str(route[name])) for name, flag in self.flags.items()]
        argv = [
            word
            for part in command
            for word in (flags if part == "{flags}" else [part.replace("{artifact}", str(artifact))])
        ]
        try:
            ended = subprocess.run(
                argv, cwd=self.folder, stdout=subprocess.PIPE if capture else sys.stdout, check=False
            )
        except (FileNotFoundError, PermissionError) as error:
            raise InputError(f"Cannot run {argv[0]!r}: {error.strerror}. Check the study file's commands.") from error
        if ended.returncode < 0:
            raise (OutOfMemory if ended.returncode == -signal.SIGKILL else Crashed)(
                f"{argv[0]} died of signal {-ended.returncode}"
            )
        if ended.returncode:
            raise blame(f"{argv[0]} exited with status {ended.returncode}")
        return (ended.stdout or b"").decode(errors="replace")
