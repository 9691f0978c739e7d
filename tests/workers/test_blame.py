"""Real caps and a real full disk, each in a process of its own."""

import os
import subprocess
import sys
from functools import partial

import pytest

from optroute.errors import AccuracyFailed, BuildFailed, InputError, OutOfMemory
from optroute.workers import scratch
from optroute.workers.blame import fault_of_disk, lacks_memory
from optroute.workers.device import Job
from tests.support import jobs, models
from tests.support.program import ROOT, wait_until

IN_NAMESPACE = ["unshare", "--user", "--map-root-user", "--mount"]


def fault_after(shell, model, wrapper=()):
    """The output of a study that must stop with 75, after a line of shell has set its limits."""
    tune = [sys.executable, "-m", "optroute", "tune", model, "--backend=onnxruntime", "--study=s", "--trials=1"]
    command = [*wrapper, "sh", "-c", f'{shell} && exec "$@"', "sh", *tune]
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "OPENBLAS_NUM_THREADS": "1"}
    ended = subprocess.run(command, cwd=model.parent, env=environment, capture_output=True, text=True, check=False)
    assert (ended.returncode, "Traceback" in ended.stderr) == (75, False), ended.stderr
    return ended.stderr


@pytest.mark.parametrize(
    "graph",
    [
        pytest.param("g (float[32768, 32768] x) => (float[32768, 32768] y) { y = Relu(x) }", id="in the study"),
        pytest.param(
            "g (float[32768, 1] x) => (float y) { t = Transpose(x) a = Add(x, t) y = ReduceMax<keepdims=0>(a) }",
            id="in ONNX Runtime",
        ),
    ],
)
def test_a_cap_on_memory_is_named(tmp_path, graph):
    model = models.write_model(tmp_path / "model.onnx", graph)
    assert "raise `ulimit -v` from 2 GiB" in fault_after("ulimit -v 2097152", model)


def test_a_cap_on_the_size_of_files_is_named(model):
    assert "raise `ulimit -f` from 512 B" in fault_after("ulimit -f 1", model)


def test_a_full_temporary_folder_is_named(model):
    if subprocess.call(["sh", "-c", '"$@" mount -t tmpfs none /mnt', "sh", *IN_NAMESPACE]):
        pytest.skip("A small disk needs a user namespace.")
    fill = "mkdir small && mount -t tmpfs -o size=4k none small && echo > small/file && export TMPDIR=$PWD/small"
    assert f"folder {model.parent}/small is full" in fault_after(fill, model, IN_NAMESPACE)


def test_a_refusal_for_lack_of_memory_is_not_the_users_fault(device):
    with pytest.raises(OutOfMemory, match="bad_alloc"):
        device.run(Job(partial(jobs.throw, InputError("ONNX Runtime cannot load the model. std::bad_alloc"))))


def test_the_log_explains_only_a_failure_that_has_no_figures():
    refused, wrong = BuildFailed("exit 1"), AccuracyFailed("too far")
    refused.log = wrong.log = "A tactic was skipped: out of memory. No space left on device."
    wrong.accuracy = {"passed": False}
    assert (lacks_memory(refused), bool(fault_of_disk(refused))) == ("out of memory", True)
    assert (lacks_memory(wrong), fault_of_disk(wrong)) == (None, None)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_slow_removal_of_the_samples_goes_on_alone(monkeypatch):
    hold = "import os, sys, time\nsys.stdin.read()\nwhile os.path.exists(sys.argv[1] + '/held'): time.sleep(0.02)"
    monkeypatch.setattr(scratch, "_CLEANER", hold + scratch._CLEANER)
    monkeypatch.setattr(scratch, "_MOST_WAIT", 0.01)
    with scratch.private_folder() as folder:
        (folder / "held").touch()
    (folder / "held").unlink()
    wait_until(lambda: not folder.exists())
