import sys
import time

import pytest

from optroute.hardware.gpu import Telemetry
from tests.support import nvml


def test_readings_come_from_the_named_gpu_or_are_absent(monkeypatch):
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    assert Telemetry("0").name() == "synthetic"
    assert Telemetry("0").joules() == pytest.approx(nvml.WATTS * time.monotonic(), abs=5 * nvml.WATTS)
    assert [Telemetry(gpu).joules() for gpu in ("1", "", "GPU-absent")] == [None] * 3
    monkeypatch.setitem(sys.modules, "pynvml", None)
    assert Telemetry("0").snapshot() is None
