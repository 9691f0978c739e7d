import ctypes
import itertools
import os
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import psutil
import pytest

from optroute.errors import BuildFailed, Cancelled, Crashed, MachineFault, OutOfMemory, RouteFailed, TimedOut
from optroute.workers.device import Job
from optroute.workers.local.device import LocalDevice
from optroute.workers.local.process import WorkerProcess
from tests.support import jobs
from tests.support.program import wait_until


def test_each_job_has_a_fresh_process(device):
    assert len({os.getpid(), *(device.run(Job(os.getpid)).value for _ in range(2))}) == 3


def shared(call, **options):
    return Job(call, shares_worker=True, **options)


def test_jobs_that_may_share_a_worker_do_and_no_other_job_gets_it(device):
    first, other, second = (device.run(job) for job in (shared(os.getpid), Job(os.getpid), shared(os.getpid)))
    assert first.value == second.value != other.value
    assert [done.in_used_worker for done in (first, other, second)] == [False, False, True]
    device.close()
    assert not psutil.pid_exists(first.value)


@pytest.mark.parametrize(
    "job", [shared(partial(ctypes.string_at, 0)), shared(jobs.complain), shared(partial(time.sleep, 60), timeout=0.1)]
)
def test_a_kept_worker_is_replaced_after_a_failure_which_says_that_it_was_used(device, job):
    first = device.run(shared(os.getpid)).value
    with pytest.raises(RouteFailed) as raised:
        device.run(job)
    assert raised.value.in_used_worker
    assert not psutil.pid_exists(first)
    assert not device.run(shared(os.getpid)).in_used_worker


def test_a_kept_worker_is_replaced_once_it_has_grown(device):
    first = device.run(shared(partial(jobs.hoard, 0)))
    grown = device.run(shared(partial(jobs.hoard, first.peak_memory // 2**20)))
    assert first.value == grown.value != device.run(shared(os.getpid)).value


def test_a_kept_worker_that_was_killed_at_rest_costs_no_job(device):
    worker = psutil.Process(device.run(shared(os.getpid)).value)
    worker.kill()
    wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
    assert not device.run(shared(os.getpid)).in_used_worker


def test_builders_on_a_gpu_begin_one_after_another():
    with closing(LocalDevice(pause_builds=True)) as device, ThreadPoolExecutor() as threads:
        started = time.monotonic()
        began = [done.value for done in threads.map(device.run, [shared(time.monotonic)] * 3)]
    assert max(began) >= started + 2


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (partial(ctypes.string_at, 0), Crashed, "Segmentation fault"),
        (partial(os._exit, 3), Crashed, "status 3"),
        (partial(int, "x"), Crashed, "ValueError"),
        (partial(bytearray, 2**60), OutOfMemory, "memory"),
        (jobs.fill_disk, MachineFault, "No space left"),
    ],
)
def test_a_failure_is_sorted_by_blame(device, call, error, cause):
    with pytest.raises(error, match=cause):
        device.run(Job(call))


def test_a_crash_names_the_calls_that_led_to_it(device):
    calls = r"in string_at \(ctypes/__init__.py:\d+\), from crash_after_large_imports \(support/jobs.py:\d+\)"
    with pytest.raises(Crashed, match=calls):
        device.run(Job(jobs.crash_after_large_imports))


def test_a_failure_carries_the_tail_of_the_log(device):
    with pytest.raises(BuildFailed) as raised:
        device.run(Job(jobs.complain))
    assert raised.value.log.endswith("line 99999\n")
    assert len(raised.value.log) <= 4000


def test_a_flood_of_output_only_times_out(device):
    with pytest.raises(TimedOut) as raised:
        device.run(Job(partial(subprocess.run, ["yes"]), timeout=1))
    assert len(raised.value.log) <= 4000


def test_a_descendant_that_left_the_group_ends_too(device):
    assert not psutil.pid_exists(device.run(Job(jobs.leave_a_daemon)).value)


def test_a_cancelled_job_ends(device, tmp_path):
    cancel = threading.Event()
    with ThreadPoolExecutor() as threads:
        running = threads.submit(device.run, Job(partial(jobs.tick, tmp_path / "ticks", 10**6)), cancel)
        wait_until((tmp_path / "ticks").exists)
        cancel.set()
        with pytest.raises(Cancelled):
            running.result()


@pytest.mark.parametrize("pause_builds", [True, False])
def test_a_timing_has_the_device_to_itself(tmp_path, pause_builds):
    ticks = tmp_path / "ticks"
    with closing(LocalDevice(pause_builds=pause_builds)) as device, ThreadPoolExecutor() as threads:
        build = threads.submit(device.run, Job(partial(jobs.tick, ticks, 100)))
        wait_until(ticks.exists)
        timings = [threads.submit(device.run, Job(jobs.hold, "measure")) for _ in range(2)]
        windows = sorted(timing.result().value for timing in timings)
        build.result()
    assert all(first[1] <= second[0] for first, second in itertools.pairwise(windows))
    moments = [float(line) for line in ticks.read_text().split()]
    assert len(moments) == 100
    assert not [moment for moment in moments for start, end in windows if start < moment < end]


def test_a_spare_has_warmed_up_before_its_job(device, tmp_path):
    warm = tmp_path / "warm"
    device.keep_ready("build", partial(jobs.sign, warm), 1)
    wait_until(lambda: warm.exists() and warm.read_text())
    spare = int(warm.read_text())
    assert device.run(Job(os.getpid)).value == spare


def test_a_worker_can_be_paused_from_several_threads_as_it_starts():
    process = WorkerProcess(None, {})
    with ThreadPoolExecutor(4) as threads:
        for paused in [threads.submit(process.pause) for _ in range(4)]:
            paused.result(timeout=60)
    assert process.end() == ""
