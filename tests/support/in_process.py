"""Model studies whose jobs run in this process, where a worker's start would be most of a test's time."""

import optroute
from optroute.workers.device import InlineDevice
from optroute.workers.local.device import LocalDevice

QUICK = {"backend": "onnxruntime", "trials": 1, "duration": "1ms", "warm_up": "1ms"}


def without_workers(monkeypatch):
    for name in ("run", "keep_ready", "capacity"):
        monkeypatch.setattr(LocalDevice, name, getattr(InlineDevice, name))


def tuned(model, folder, **settings):
    return optroute.tune(model, folder, **{**QUICK, **settings}).folder
