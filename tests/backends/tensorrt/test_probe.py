"""The probe, and the cure for a driver that is too old, on a synthetic driver."""

from types import SimpleNamespace

import pytest

from optroute.backends import choice
from optroute.backends.model import Probe
from optroute.backends.tensorrt import cuda, library, packages, probe
from optroute.backends.tensorrt.backend import TensorRTBackend
from optroute.errors import MachineFault
from optroute.workers.device import InlineDevice
from tests.support.cuda_driver import UUID, Driver
from tests.support.versions import VERSIONS, pretend, real_api


def install(monkeypatch, *names):
    found = [SimpleNamespace(name=name.split()[0], version=name.split()[-1]) for name in names]
    monkeypatch.setattr(packages, "distributions", lambda: found)


@pytest.mark.parametrize("version", VERSIONS)
def test_the_probe_passes_without_building_anything(version, monkeypatch):
    double = pretend(version, monkeypatch)
    Driver().install(monkeypatch.setattr)
    assert probe.probe() == Probe(real_api(version)["version"], "scripted", None, builds=True)
    assert double.builds == []


def test_the_probe_finds_cuda_bindings_that_are_too_new_to_time_an_event(monkeypatch):
    pretend("10.16", monkeypatch)
    install(monkeypatch, "cuda-bindings 13.0.3", "tensorrt_cu12 10.16")
    Driver(12040, lacks=("cuEventElapsedTime",)).install(monkeypatch.setattr)
    assert probe.probe().obstacle == (
        "cuda-bindings does not find cuEventElapsedTime in the driver. The NVIDIA driver supports CUDA 12.4, and the "
        "installed packages need CUDA 13. Update the driver to release 580 or later, or run: "
        "pip install 'optroute[cuda12]'"
    )


@pytest.mark.parametrize(
    ("driver", "installed", "ending"),
    [
        ("11.8", ["tensorrt_cu12 10.0"], "need CUDA 12. Update the driver to release 525 or later."),
        (
            "12.8",
            ["tensorrt_rtx_cu13 1.7", "tensorrt 11.1", "tensorrt_cu13_bindings 11.1", "cuda-bindings 13.0"],
            "pip uninstall tensorrt tensorrt-cu13-bindings && pip install 'optroute[tensorrt-cu12]'",
        ),
        (
            "12.8",
            ["tensorrt_rtx_cu13 1.7"],
            "pip uninstall tensorrt-rtx-cu13 && pip install 'optroute[cuda12]' tensorrt-rtx-cu12",
        ),
    ],
)
def test_the_cure_names_the_packages_to_replace(driver, installed, ending, monkeypatch):
    install(monkeypatch, *installed)
    assert packages.cure_for_old_driver(driver).endswith(ending)


def test_a_newer_driver_is_not_blamed(monkeypatch):
    install(monkeypatch, "tensorrt_cu12 10.16", "cuda-bindings 12.9")
    assert packages.cure_for_old_driver("13.0") is None


def test_a_runtime_that_does_not_start_is_the_machines_fault_and_a_worker_lives_to_say_so(monkeypatch):
    def refusing(logger):
        raise TypeError("pybind11::init(): factory function returned nullptr")

    Driver().install(monkeypatch.setattr)
    monkeypatch.setattr(library.tensorrt(), "Runtime", refusing)
    library.runtime.cache_clear()
    TensorRTBackend.warm_up(building=False)
    with pytest.raises(MachineFault, match=r"cannot start on this GPU.*free memory"):
        library.runtime()


def test_cuda_12_is_asked_for_the_uuid_of_a_mig_instance(monkeypatch):
    driver = Driver(lacks=("cuDeviceGetUuid",))
    driver.cuDeviceGetUuid_v2 = Driver().cuDeviceGetUuid
    driver.install(monkeypatch.setattr)
    assert cuda.gpu_uuid() == UUID


@pytest.mark.parametrize(("has_driver", "started"), [(True, [3]), (False, [])])
def test_the_next_builders_start_beside_the_probe_only_where_a_gpu_is_likely(has_driver, started, monkeypatch):
    device, counts = InlineDevice(), []
    device.keep_ready = lambda kind, warm_up, count: counts.append(count)
    monkeypatch.setattr(choice, "has_driver", lambda: has_driver)
    choice.probe(TensorRTBackend, device, then_builders=2)
    assert counts == started
