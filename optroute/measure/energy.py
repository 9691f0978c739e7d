"""Energy per inference, from a GPU's counter."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from optroute.errors import Crashed, InputError
from optroute.hardware.gpu import Telemetry, visible_gpu
from optroute.objective import Metrics, MissingMetric

_LEAST_UPDATES, _WANTED_UPDATES = 3, 11
_POLL_SECONDS = 0.002
_SILENT_COUNTER_SECONDS = 3.0


class WindowTooShort(MissingMetric):
    """The work ended before the energy counter had moved often enough."""


def no_energy_counter() -> InputError:
    return InputError(
        "Energy comes from NVML's counter, and there is none here. It needs a Volta or later GPU and the package "
        "nvidia-ml-py. Choose another objective."
    )


class EnergyMeter:
    """Notes when the counter moves, from a thread of its own so that the GPU never waits for a reading.

    It moves only about ten times a second, so the difference of two readings at arbitrary moments would be wrong.
    """

    def __init__(self, read: Callable[[], float | None]) -> None:
        self._read = read
        self.has_counter = read() is not None
        self.updates: list[tuple[float, float]] = []
        """The `time.monotonic` and the joules of each."""

    @contextmanager
    def running(self) -> Iterator[None]:
        stop = threading.Event()
        watcher = threading.Thread(target=self._watch, args=(stop,), daemon=True)
        watcher.start()
        try:
            yield
        finally:
            stop.set()
            watcher.join()

    def joules(self, started: float, ended: float) -> float:
        """The energy of a span of steady work: the power from its first update to its last, times its length."""
        if not self.has_counter:
            raise no_energy_counter()
        inside = [(moment, joules) for moment, joules in self.updates if started <= moment <= ended]
        if len(inside) < _LEAST_UPDATES:
            raise WindowTooShort(
                f"Energy needs {_LEAST_UPDATES} updates of NVML's counter, and {len(inside)} came in the run's "
                f"{ended - started:.2f} s. Keep the GPU busy for longer: half a second or more."
            )
        (first_moment, first_joules), (last_moment, last_joules) = inside[0], inside[-1]
        return (last_joules - first_joules) / (last_moment - first_moment) * (ended - started)

    def _watch(self, stop: threading.Event) -> None:
        last = self._read()
        while self.has_counter and not stop.wait(_POLL_SECONDS):
            if (joules := self._read()) is not None and joules != last:
                self.updates.append((time.monotonic(), last := joules))


def joules_per_run(work: Callable[[], float], read: Callable[[], float | None]) -> float:
    """Repeat `work`, which says how many runs it did, until the counter has moved often enough."""
    meter, runs = EnergyMeter(read), 0.0
    with meter.running():
        started = ended = time.monotonic()
        while len(meter.updates) < _WANTED_UPDATES:
            moved = meter.updates[-1][0] if meter.updates else started
            if not meter.has_counter or ended - moved > _SILENT_COUNTER_SECONDS:
                raise no_energy_counter()
            runs += work()
            ended = time.monotonic()
    return meter.joules(started, ended) / runs


def inferences(metrics: Metrics) -> float:
    """How many inferences a run says that it did."""
    if not (runs := metrics.get("runs", 1.0)) > 0:
        raise Crashed(f"the run reported runs as {runs:g}, and its energy is divided by that")
    return runs


def with_energy(call: Callable[[], dict[str, float]]) -> dict[str, float]:
    """The metrics of one call, with its energy per inference unless it reports that itself."""
    meter = EnergyMeter(Telemetry(visible_gpu()).joules)
    with meter.running():
        started, metrics, ended = time.monotonic(), call(), time.monotonic()
    if "energy" in metrics:
        return metrics
    return {**metrics, "energy": meter.joules(started, ended) / inferences(metrics)}
