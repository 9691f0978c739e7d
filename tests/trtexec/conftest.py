"""`optroute trtexec` in this process, on a scripted GPU."""

import json
import os
import sqlite3
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from optroute.cli.app import make_app
from tests.support.scripted_gpu import ScriptedGpu, write_model


class Trtexec(ScriptedGpu):
    def __call__(self, *arguments, status=0):
        if "--continue" not in arguments:
            arguments = ("--onnx=model.onnx", "--warmUp=0", "--duration=0", *arguments)
        result = CliRunner().invoke(make_app(["trtexec"]), ["trtexec", *arguments], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    def cache(self, name="best_config.json"):
        return [json.loads(line) for line in Path(name).read_text().splitlines()]


@pytest.fixture
def without_waiting_for_the_disk(monkeypatch):
    """No test here cuts the power, and syncing a new store takes longer than a scripted study."""

    def unsynced(*arguments, connect=sqlite3.connect, **keywords):
        connection = connect(*arguments, **keywords)
        connection.execute("PRAGMA synchronous = OFF")
        return connection

    monkeypatch.setattr(sqlite3, "connect", unsynced)
    monkeypatch.setattr(os, "fsync", lambda _: None)


@pytest.fixture
def trtexec(tmp_path, monkeypatch, without_waiting_for_the_disk):
    program = Trtexec.install(monkeypatch)
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path / "model.onnx")
    for pair, scale in enumerate((100, 1)):
        x = scale * np.linspace(-1, 1, 8, dtype=np.float32)
        for name, tensor in {"x": x, "y": np.maximum(x, 0), "positive": x > 0}.items():
            tensor.tofile(f"{name}{pair}.bin")
    return program
