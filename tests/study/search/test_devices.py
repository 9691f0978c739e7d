import subprocess

import pytest

import optroute as package
from optroute.study.search import faults
from tests.support.program import optroute, trials_in
from tests.support.toy import shell_study

SLOWER_ON_7 = '[ "$CUDA_VISIBLE_DEVICES" = 7 ] && cost=$((cost * 10))'
# The sound device waits, so that the other gets at least two routes.
NO_BUILDS_ON_7 = """
[ "$CUDA_VISIBLE_DEVICES" = 7 ] && { echo $cost >> failed; exit 1; }
until [ $cost = 9 ] || [ "$(grep -vc 9 failed)" -ge 2 ]; do sleep 0.1; done
"""


@pytest.fixture(autouse=True)
def driver(tmp_path_factory, monkeypatch):
    """A mock of NVIDIA's driver, for workers: GPUs 4 and 7 are alike, 5 is not, and there is no other."""
    folder = tmp_path_factory.mktemp("driver")
    source = """
        #include <stdlib.h>
        #include <string.h>
        static int gpu(void) { return atoi(getenv("CUDA_VISIBLE_DEVICES")); }
        int cuInit(int flags) { return gpu() == 4 || gpu() == 5 || gpu() == 7 ? 0 : 100; }
        int cuDeviceGet(int *device, int number) { return *device = 0; }
        int cuDeviceGetName(char *name, int size, int device) { return !strcpy(name, gpu() == 5 ? "Old" : "New"); }
    """
    build = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "libcuda.so.1"]
    subprocess.run(build, input=source.encode(), check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder), prepend=":")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,7,5,6")


def test_timings_are_relative_to_the_default_on_each_device_and_a_resume_may_have_fewer(tmp_path):
    file, study = shell_study(tmp_path, "sleep 0.3", SLOWER_ON_7), tmp_path / "s"
    result = package.tune(file, study, trials=7, devices="0,1", jobs=1)
    assert {trial.device for trial in result.trials} == {"gpu:4", "gpu:7"}
    result = package.resume(study, trials=9, devices="1")
    assert [trial.value for trial in result.trials[7:]] == [10 * trial.route["cost"] for trial in result.trials[7:]]
    assert [trial.costs[0] for trial in result.trials] == pytest.approx([t.route["cost"] for t in result.trials])
    assert result.speedup.estimate == pytest.approx(9)


def test_a_device_that_breaks_is_left_and_its_routes_are_not_blamed(tmp_path, monkeypatch):
    monkeypatch.setattr(faults, "_RETRIES", 0)
    file = shell_study(tmp_path, "sleep 0.3", '[ "$CUDA_VISIBLE_DEVICES" = 7 ] && exit 1')
    result = package.tune(file, tmp_path / "s", trials=5, devices="0,1", jobs=1)
    assert [(trial.device, trial.failure) for trial in result.trials] == [("gpu:4", None)] * 5
    assert any("Lost gpu:7" in warning for warning in result.record["warnings"])


@pytest.mark.parametrize(("sampler", "jobs"), [("auto", 1), ("tpe", 2), ("full", 1)])
def test_a_device_that_runs_but_builds_no_more_is_left_and_its_routes_are_tried_elsewhere(tmp_path, sampler, jobs):
    file = shell_study(tmp_path, NO_BUILDS_ON_7)
    result = package.tune(file, tmp_path / "s", trials=9, devices="0,1", jobs=jobs, sampler=sampler)
    assert sorted((trial.value, trial.device) for trial in result.trials) == [(cost, "gpu:4") for cost in range(1, 10)]
    assert any("Lost gpu:7" in warning for warning in result.record["warnings"])
    assert [trial.number for trial in trials_in(tmp_path / "s")] == [trial.number for trial in result.trials]
    assert "Nothing ran" in optroute("resume", tmp_path / "s")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"devices": "0,2"}, "gpu:4 is New, gpu:5 is Old"),
        ({"devices": "0,3"}, "finds no gpu:6"),
        ({"devices": "4"}, "CUDA_VISIBLE_DEVICES=4,7,5,6 shows 4"),
        ({"devices": "0,00"}, "number of each GPU once"),
        ({"devices": "-1"}, "number of each GPU once"),
        ({"devices": "0", "ray": "127.0.0.1:1"}, "Give one of them"),
        ({"ray": "local"}, "HOST:PORT"),
    ],
)
def test_devices_that_will_not_do_are_refused(tmp_path, settings, cause):
    with pytest.raises(package.InputError, match=cause):
        package.tune(shell_study(tmp_path), tmp_path / "s", trials=2, **settings)
    assert not (tmp_path / "s").exists()
