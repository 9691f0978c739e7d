"""Where a build route's effect goes on a real GPU. Give a route that makes the model clearly slower.

    python scripts/benchmarks/route_isolation.py MODEL.onnx -- -kgen:reduction_algo=2

One process builds the default, the route, and the default again, which shows whether a route leaves anything behind.
It then builds the route with the default's timing cache, which shows whether the cache hides it. The engines are
timed in fresh processes without the variable that carries the route, and the route's engine also with it.
"""

from __future__ import annotations

import os
import shutil
import statistics
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest import mock

sys.path.insert(1, str(Path(__file__).parents[2]))

from optroute.api.planning import set_up
from optroute.api.tune import settings_for
from optroute.evaluation.base import Request, measure
from optroute.families.build_routes import variable
from optroute.space.expression import route_of
from optroute.study.events import Listener
from optroute.workers.device import Job

TIMINGS = 2
CACHED = "route with the default's cache"


def main(model: Path, text: str) -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        settings = settings_for(model, {"backend": "tensorrt", "precision": "fp16"})
        setup = stack.enter_context(set_up(settings, Listener()))
        backend, device, route = setup.backend, setup.devices[0], route_of(text)
        requests = {}
        for name, changes in {"default": {}, "route": route, "default again": {}, CACHED: route}.items():
            (artifact := folder / name / "engine").parent.mkdir()
            caches = folder / ("route" if name == CACHED else name) / "caches"
            if name == CACHED:  # A study never does this. Each route has a cache of its own.
                shutil.copyfile(next((folder / "default" / "caches").iterdir()), next(caches.iterdir()))
            done = device.run(Job(partial(backend.build, changes, artifact, caches), shares_worker=True))
            requests[name] = Request(changes, artifact, "none", details=done.value.details)
            facts = f"used builder: {done.in_used_worker}, cache: {done.value.details['used_timing_cache']}"
            print(f"{name}: built in {done.seconds:.0f} s, {artifact.stat().st_size:,} bytes, {facts}", flush=True)
        device.keep_ready("measure", None, 0)
        for name, request in requests.items():
            for value in ("", text) if name == "route" else ("",):
                with mock.patch.dict(os.environ, {variable.NAME: value}):
                    jobs = [Job(partial(measure, request, backend, setup.evaluations), "measure")] * TIMINGS
                    latency = statistics.median(device.run(job).value.metrics["latency"] for job in jobs)
                print(f"{name}, loaded {'with' if value else 'without'} the variable: {latency:.4f} ms", flush=True)


if __name__ == "__main__":
    if len(arguments := [argument for argument in sys.argv[1:] if argument != "--"]) < 2:
        sys.exit(__doc__)
    main(Path(arguments[0]), " ".join(arguments[1:]))
