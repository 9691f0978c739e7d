from contextlib import nullcontext
from itertools import count

import pytest

from optroute.api import tune
from optroute.api.planning import set_up
from optroute.evaluation.base import OwnReport, Request, measure
from optroute.settings import command_backend
from optroute.study.events import Listener


class Commands(Listener):
    """A study file's backend, driven in this process."""

    def __init__(self, folder):
        self.folder, self.warnings, self._numbers = folder, [], count()

    def warn(self, text):
        self.warnings.append(text)

    def read(self, rest="", build='["touch", "{artifact}"]', run='["echo", "1"]'):
        file = self.folder / "study.toml"
        file.write_text(f"[command]\nbuild = {build}\nrun = {run}\n{rest}", encoding="utf-8")
        return self.open(file)

    def open(self, file):
        with set_up(tune.settings_for(file, {}), self) as self.setup:
            self.backend, self.space = self.setup.backend, self.setup.description.space
        return self

    def flags(self, step="build", **changes):
        return self.backend.commands.flags(step, self.space.default | changes)

    def build(self, **changes):
        self.artifact = self.folder / f"build-{next(self._numbers)}" / self.backend.artifact_name
        self.artifact.parent.mkdir()
        return self.backend.build(self.space.default | changes, self.artifact)

    def measure(self, *metrics, exclusive=nullcontext, **changes):
        self.build(**changes)
        request = Request(self.space.default | changes, self.artifact, "search", frozenset(metrics))
        return measure(request, self.backend, [OwnReport()], exclusive).metrics


@pytest.fixture
def commands(tmp_path, monkeypatch):
    monkeypatch.setattr(command_backend, "describe", lambda backend, devices: backend.describe())
    return Commands(tmp_path)
