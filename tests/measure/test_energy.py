import time

import pytest

from optroute import InputError
from optroute.measure import energy
from optroute.measure.energy import EnergyMeter, WindowTooShort, joules_per_run


def test_only_whole_steps_of_the_counter_inside_the_span_count():
    meter = EnergyMeter(lambda: 0.0)
    # 50 W until 0.15 s, then 300 W until 0.55 s.
    meter.updates = [(0.1, 5), (0.2, 22.5), (0.3, 52.5), (0.4, 82.5), (0.5, 112.5), (0.6, 130)]
    assert meter.joules(0.15, 0.55) == pytest.approx(300 * 0.4)
    with pytest.raises(WindowTooShort):
        meter.joules(0.15, 0.35)


def test_work_is_repeated_over_ten_steps_of_the_counter():
    spans = []

    def work():
        started = time.monotonic()
        time.sleep(0.005)
        spans.append(time.monotonic() - started)
        return 4

    joules = joules_per_run(work, lambda: int(time.monotonic() * 10) * 30.0)
    assert sum(spans) > 0.8
    assert joules == pytest.approx(300 * sum(spans) / len(spans) / 4, rel=0.25)


@pytest.mark.parametrize("reading", [None, 7.0])
def test_a_counter_that_is_absent_or_still_is_an_error(reading, monkeypatch):
    monkeypatch.setattr(energy, "_SILENT_COUNTER_SECONDS", 0.05)
    with pytest.raises(InputError, match="NVML"):
        joules_per_run(lambda: 1, lambda: reading)
