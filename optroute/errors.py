"""The exceptions, sorted by who is to blame: the user's input, the machine or one route."""

from __future__ import annotations

import errno
from typing import Any, ClassVar

MACHINE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EROFS, errno.ESTALE)
"""An `OSError` with one of these is a `MachineFault`."""


class OptrouteError(Exception):
    """The base of every error that optroute raises on purpose."""


class InputError(OptrouteError, ValueError):
    """Bad input. The message names the cause and the cure."""


class MachineFault(OptrouteError):
    """The machine failed, whatever the route. A study that stops with this can be resumed."""


class DeviceLost(MachineFault):
    """One device is gone for good. Others may carry on."""


class Cancelled(OptrouteError):
    """A job was ended from outside, so it says nothing about its route."""


class RouteFailed(OptrouteError):
    """One route cannot be used. Its trial is pruned and the study goes on."""

    failure: ClassVar[str]
    log = ""
    in_used_worker = False
    """Whether its worker had built before, so that an earlier route may be to blame."""
    accuracy: dict[str, Any] | None = None

    @property
    def is_measured(self) -> bool:
        """Whether figures show the route to be at fault. Any other failure may be the machine's."""
        return self.accuracy is not None or isinstance(self, LimitExceeded)


class BuildFailed(RouteFailed):
    """The builder refused the route."""

    failure = "build"


class Crashed(RouteFailed):
    """A step died of a signal, or the run failed."""

    failure = "crash"


class OutOfMemory(Crashed):
    """Memory ran out, which neighbouring builds may have caused."""


class TimedOut(RouteFailed):
    """A step outlasted the trial's deadline."""

    failure = "timeout"


class AccuracyFailed(RouteFailed):
    """The route's outputs are too far from the reference."""

    failure = "accuracy"


class LimitExceeded(RouteFailed):
    """A metric is beyond the limit that the user set on it."""

    failure = "limit"
