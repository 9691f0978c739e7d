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


@pytest.mark.parametrize("prefix", ["", "MIG-"])
def test_a_mig_instance_has_its_own_name_and_the_clocks_of_its_card(monkeypatch, prefix):
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    instance = Telemetry(prefix + nvml.INSTANCE.removeprefix("MIG-"))
    assert (instance.name(), instance.driver()) == ("synthetic MIG", "1.0")
    assert instance.snapshot() == {"sm_mhz": 1000, "memory_mhz": 2000, "throttled_by": []}
    assert instance.joules() is None


def test_a_whole_card_is_found_by_the_uuid_that_cuda_gives(monkeypatch):
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    assert Telemetry(nvml.CARD.removeprefix("GPU-")).joules() > 0
