"""Joining a Ray cluster, and taking its devices."""

from __future__ import annotations

import logging
import math
import os
import signal
import socket
import threading
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from optroute.errors import InputError, MachineFault
from optroute.telemetry import NO_TELEMETRY
from optroute.workers.device import Device
from optroute.workers.ray.actor import NodeActor
from optroute.workers.ray.device import RayDevice

_CONNECT_SECONDS = 10
_FIRST_DEVICE_SECONDS = 120
_OTHER_DEVICES_SECONDS = 30
_SHARE_FOR_OTHERS = 0.25
_MOST_CALLS = 256
# Ray would kill the supervisors along with their parent, and leave the compilers under them running.
_ENVIRONMENT = {"RAY_kill_child_processes_on_worker_exit": "false"}


@dataclass(frozen=True)
class _Place:
    node: dict[str, Any]
    gpu: int | None
    siblings: int

    @property
    def name(self) -> str:
        node = f"{self.node['NodeManagerHostname']}-{self.node['NodeID'][:6]}"
        return f"{node}/cpu" if self.gpu is None else f"{node}/gpu:{self.gpu}"

    def start(self, pause_builds: bool) -> Any:
        cores = self.node["Resources"].get("CPU", self.siblings) / self.siblings
        # The model is the driver's, so its choice holds whatever a node was started with.
        telemetry = {name: os.environ.get(name, off) for name, off in NO_TELEMETRY.items()}
        return (
            ray.remote(NodeActor)
            .options(
                num_cpus=math.floor(cores) if self.gpu is None else 0,
                num_gpus=int(self.gpu is not None),
                max_concurrency=_MOST_CALLS,
                scheduling_strategy=NodeAffinitySchedulingStrategy(self.node["NodeID"], soft=False),
                runtime_env={"env_vars": _ENVIRONMENT | telemetry},
            )
            .remote(pause_builds, self.siblings, cores)
        )


def cluster_devices(stack: ExitStack, address: str, gpus: bool, pause_builds: bool, seconds: float) -> list[Device]:
    """Every free GPU, if `gpus` are wanted and the cluster has any. Otherwise every free node, as one device each.

    The wait for busy ones ends within `seconds`.
    """
    end = time.monotonic() + seconds
    if not ray.is_initialized():
        _connect(address)
        stack.callback(ray.shutdown)
    places = _places([node for node in ray.nodes() if node["Alive"]], gpus)
    if not places:
        raise InputError(
            f"The Ray cluster at {address} has no node with a CPU to offer. "
            "Add one with `ray start --address=HEAD --disable-usage-stats`."
        )
    actors = [place.start(pause_builds) for place in places]
    for actor in actors:
        stack.callback(ray.kill, actor)
    answers = [actor.resources.remote() for actor in actors]
    ready = _answered(answers, end)
    devices: list[Device] = []
    obstacle = "other jobs held them all for as long as it could wait"
    for place, actor, resources in zip(places, actors, answers, strict=True):
        try:
            if resources in ready:
                device = RayDevice(actor, place.name, place.node["NodeID"], ray.get(resources), pause_builds)
                devices.append(stack.enter_context(closing(device)))
                continue
        except RayError as error:
            obstacle = str(error).strip().splitlines()[-1]
        ray.kill(actor)
    if not devices:
        raise MachineFault(f"No device of the Ray cluster at {address} could be taken: {obstacle}")
    return devices


def _answered(asked: list[Any], end: float) -> list[Any]:
    """Wait long for the first, and then a little for the others."""

    def wait(count: int, most: float, share: float) -> list[Any]:
        return ray.wait(asked, num_returns=count, timeout=max(0.0, min(most, share * (end - time.monotonic()))))[0]

    return wait(1, _FIRST_DEVICE_SECONDS, 1) and wait(len(asked), _OTHER_DEVICES_SECONDS, _SHARE_FOR_OTHERS)


def _places(nodes: list[dict[str, Any]], gpus: bool) -> list[_Place]:
    counts = [int(node["Resources"].get("GPU", 0)) if gpus else 0 for node in nodes]
    with_gpu = [_Place(node, gpu, count) for node, count in zip(nodes, counts, strict=True) for gpu in range(count)]
    return with_gpu or [_Place(node, None, 1) for node in nodes if node["Resources"].get("CPU", 0) >= 1]


def _connect(address: str) -> None:
    on_terminate = signal.getsignal(signal.SIGTERM)
    try:
        if address != "auto":  # Ray itself would retry for many minutes.
            parts = urlsplit(f"//{address.removeprefix('ray://')}")
            socket.create_connection((parts.hostname, parts.port or 0), _CONNECT_SECONDS).close()
        code = {"py_modules": [str(Path(__file__).parents[2])]}
        ray.init(address, runtime_env=code, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, RuntimeError, ValueError, RayError) as error:
        raise InputError(
            f"Cannot join a Ray cluster at {address}: {error}. Check the address, or use this machine with --ray none."
        ) from error
    finally:
        if on_terminate is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_terminate)  # Ray puts its own handler there.
