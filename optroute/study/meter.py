"""The meter of spent time, which is elapsed time multiplied by the devices held."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from optroute.errors import InputError, MachineFault
from optroute.progress import repeating
from optroute.study.events import Reporter
from optroute.study.storage.folder import StudyFolder
from optroute.workers.device import Device


class Meter:
    """Counts the time spent and left. `started` and `deadline` are readings of `time.monotonic`."""

    def __init__(self, total: float | None, spent: float, devices: int, started: float, deadline: float | None) -> None:
        self.total = total
        self._deadline = deadline
        self._account = spent, started, devices
        self.span = min(
            math.inf if total is None else total / devices, math.inf if deadline is None else deadline - started
        )
        """The wall time that the study has in all."""
        self.run_span = self.span if total is None else min(self.span, (total - spent) / devices)
        """The part of it that this run has."""

    @property
    def devices(self) -> int:
        return self._account[2]

    def spent(self) -> float:
        before, since, devices = self._account
        return before + (time.monotonic() - since) * devices

    def left(self) -> float:
        """Wall seconds until the budget or the deadline is reached."""
        by_budget = math.inf if self.total is None else (self.total - self.spent()) / self.devices
        return by_budget if self._deadline is None else min(by_budget, self._deadline - time.monotonic())

    def lose_device(self) -> None:
        self._account = self.spent(), time.monotonic(), max(1, self.devices - 1)

    @contextmanager
    def reported_to(self, write: Callable[[float], None]) -> Iterator[None]:
        """Write the spent time often, so that a killed run is charged too."""

        def report() -> None:
            with suppress(OSError):  # A full disk is noticed where it matters more.
                write(self.spent())

        with repeating(report):
            yield


class DevicePool(list[Device]):
    """The devices that a run holds and is charged for."""

    def __init__(self, devices: Iterable[Device], meter: Meter, reporter: Reporter) -> None:
        super().__init__(devices)
        self.meter, self._reporter = meter, reporter

    def lose(self, device: Device, fault: MachineFault) -> None:
        """Go on without the device, or raise the fault if it is the last."""
        if len(self) == 1:
            raise fault
        self.remove(device)
        self.meter.lose_device()
        self._reporter.warn(f"Lost {device.name}, and going on without it: {fault}")


@contextmanager
def charging_set_up(folder: StudyFolder, devices: int, started: float) -> Iterator[None]:
    """Charge a resume that is stopped while it sets up. One that gets further charges itself, or nothing if refused."""
    if not folder.exists():
        yield
        return
    earlier = folder.read_set_up_time()
    meter = Meter(None, earlier, devices, started, None)
    try:
        with meter.reported_to(folder.write_set_up_time):
            yield
    except InputError:
        folder.write_set_up_time(earlier)
        raise
    folder.write_set_up_time(earlier)
