"""`doctor` and `knobs`, through real workers where those are the point."""

import json
import os
import re

import pytest
from typer.testing import CliRunner

from optroute.api import doctor
from optroute.cli.app import make_app
from optroute.space import Space
from tests.support.cuda_driver import Driver
from tests.support.program import ROOT, optroute
from tests.support.routes import EXAMPLE, environment_with_routes, environment_without_routes, only_rtx, with_routes
from tests.support.scripted_gpu import run_in_this_process
from tests.support.toy import toy_study
from tests.support.versions import bindings_folder


def in_this_process(monkeypatch, command, *arguments, status=0):
    run_in_this_process(monkeypatch)
    result = CliRunner().invoke(make_app([command]), [command, *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stdout


def findings(output):
    return {line.split("  ")[0]: " ".join(line.split()) for line in output.splitlines()}


@pytest.mark.parametrize(
    ("dropping", "finding"),
    [
        ("", "ok tuner 1.2.3, 10 knobs; built -fuse=off through IBuilderConfig.build_route"),
        ("-fuse=off", "no TensorRT dropped -fuse"),
    ],
)
def test_doctor_tries_a_route(monkeypatch, dropping, finding):
    with_routes(monkeypatch, dropping)
    Driver().install(monkeypatch.setattr)
    monkeypatch.setattr(doctor, "runs_an_engine", lambda: True)
    found = findings(in_this_process(monkeypatch, "doctor"))
    assert finding in found["Build routes"]
    assert found["GPU"].startswith("GPU ok scripted, CUDA 13.0, builds and loads an engine")


def test_doctor_fails_on_a_broken_onnx_runtime_and_tells_of_a_broken_tensorrt(tmp_path):
    for name in ("onnxruntime", "tensorrt"):
        (tmp_path / f"{name}.py").write_text("raise ImportError('a library is missing')")
    found = findings(optroute("doctor", cwd=tmp_path, status=1))
    assert "--force-reinstall onnxruntime" in found["ONNX Runtime"]
    assert "does not load: a library is missing" in found["TensorRT"]


@pytest.fixture
def old_driver(tmp_path):
    """The real bindings of 11.1, installed for CUDA 13, on a synthetic driver for CUDA 12. They make no builder."""
    for name in ("tensorrt", "tensorrt_cu13", "tensorrt_cu13_libs"):
        (folder := tmp_path / "site" / f"{name}-11.1.dist-info").mkdir(parents=True)
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: 11.1\n")
    (tmp_path / "site" / "tensorrt.py").write_text(
        f"{(bindings_folder('11.1') / 'tensorrt.py').read_text()}"
        "from tests.support.cuda_driver import Driver\nDriver(12040).install()\n"
    )
    return {"PYTHONPATH": os.pathsep.join(map(str, [tmp_path / "site", bindings_folder("11.1"), ROOT]))}


def test_a_driver_too_old_for_tensorrt_fails_doctor_and_tune_falls_back(old_driver, model, tmp_path):
    cure = "tensorrt-cu13 tensorrt-cu13-libs && pip install 'optroute[tensorrt-cu12]'"
    found = findings(optroute("doctor", env=old_driver, status=1))
    assert found["GPU"].startswith("GPU no TensorRT 11.1.0.106 cannot start on this GPU. The NVIDIA driver supports")
    assert cure in found["GPU"]
    output = optroute("tune", model, "--trials=1", "--dry-run", env=old_driver)
    assert "Note: Backend: onnxruntime, because TensorRT cannot use the GPU" in output
    assert cure in output
    assert cure in optroute("knobs", "--backend=tensorrt", env=old_driver, status=2)


def test_knobs_of_a_model_hold_the_build_routes(model, monkeypatch):
    with_routes(monkeypatch)
    output = in_this_process(monkeypatch, "knobs", model, "--backend=tensorrt", "--json")
    space = Space.from_json(json.loads(output))
    assert (space["-gen:tiles"].values, space["-gen:tiles"].default) == (("0", "1", "2"), "2")
    assert space["-fuse:conv"].prior < space["-fuse"].prior
    assert "builder_optimization_level" in space


def test_knobs_of_the_backend_alone_follow_the_expression(tmp_path):
    output = optroute("knobs", "--backend=tensorrt", f"--routes={EXAMPLE}", env=environment_with_routes(tmp_path))
    assert [line.split()[:2] for line in output.splitlines()[-3:]] == [
        ["Knob", "Default"],
        ["-fuse", "on"],
        ["-gen:tiles", "2"],
    ]


def test_knobs_of_a_study_file(tmp_path):
    assert findings(optroute("knobs", toy_study(tmp_path, cost=[3, 1, 2])))["cost"].startswith("cost 3 3 1 2")


def test_trtexec_says_that_this_tensorrt_has_no_routes(model, tmp_path):
    flags = (f"--onnx={model}", f"--tuneBuildRoutes={EXAMPLE}")
    output = optroute("trtexec", *flags, cwd=tmp_path, env=environment_without_routes(tmp_path), status=2)
    assert "takes no build routes, and --tuneBuildRoutes needs them" in output


def test_doctor_knobs_and_trtexec_find_the_routes_of_the_variable(model, tmp_path, without_gpu):
    only_rtx()
    found = findings(optroute("doctor", env=without_gpu))
    assert "through the environment variable __LUNOWUD" in found["Build routes"]
    assert found["GPU"].startswith("GPU no")
    listed = findings(optroute("knobs", "--backend=tensorrt", env=without_gpu))
    assert listed["-concat_elim"].startswith("-concat_elim unset on off unset")
    assert sum(name.startswith("-") for name in listed) > 200
    flags = (f"--onnx={model}", "--tuneBuildRoutes=-concat_elim=[on|off] -cask_fusion:num_tactics=[60]", "--dryRun")
    routes = re.findall(r"\[\d\]:(.*)", optroute("trtexec", *flags, cwd=tmp_path, env=without_gpu))
    assert routes == ["", "-cask_fusion:num_tactics=60", "-concat_elim=on", "-concat_elim=off"]
