"""Against a real Ray cluster of two nodes."""

import signal
import socket
import time
from pathlib import Path

import psutil
import pytest

from optroute.study.storage.reader import StoredStudy
from tests.support.cluster import two_nodes
from tests.support.program import QUICK, optroute, record_of, start, trials_in, wait_until
from tests.support.toy import builds, hung, shell_study, toy_study


@pytest.fixture(scope="module")
def cluster():
    with two_nodes() as running:
        yield running


def test_a_model_and_its_samples_travel_to_the_nodes(cluster, model, tmp_path):
    study = tmp_path / "s"
    optroute("tune", model, "--study", study, "--backend=onnxruntime", "--trials=1", "--ray", cluster.address, *QUICK)
    record = record_of(study)
    assert [name.partition("/")[2] for name in record["study"]["devices"]] == ["cpu", "cpu"]
    assert (study / "best" / record["artifact"]["path"]).stat().st_size > 0
    assert "/optroute-" not in str(record)


def test_the_drivers_choice_of_telemetry_holds_on_the_nodes(cluster, tmp_path):
    file = shell_study(tmp_path, build='test "$ORT_DISABLE_TELEMETRY $HF_HUB_DISABLE_TELEMETRY" = "1 yes" || exit 1')
    options = "--study", tmp_path / "s", "--trials=1", "--ray", cluster.address
    optroute("tune", file, *options, env={"HF_HUB_DISABLE_TELEMETRY": "yes"})
    assert record_of(tmp_path / "s")["verdict"] == "no-gain"


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGKILL, -9), (signal.SIGTERM, 75)])
def test_a_stopped_driver_leaves_nothing_on_the_nodes(cluster, tmp_path, stop, status):
    file = toy_study(tmp_path, mode=["hang"], cost=[1])
    driver = start("tune", file, "--study", tmp_path / "s", "--trials=1", "--ray", cluster.address)
    wait_until(lambda: hung(tmp_path))
    copy = Path(psutil.Process(hung(tmp_path)[0]).cwd())
    driver.send_signal(stop)
    output = driver.communicate()[0]
    assert driver.returncode == status, output
    wait_until(lambda: not hung(tmp_path) and not copy.exists())


def test_the_wait_for_busy_devices_ends_with_the_deadline(cluster, tmp_path):
    file = toy_study(tmp_path, mode=["hang"], cost=[1])
    holder = start("tune", file, "--study", tmp_path / "a", "--trials=1", "--ray", cluster.address)
    try:
        wait_until(lambda: hung(tmp_path))
        started = time.monotonic()
        output = optroute("tune", file, "--study", tmp_path / "b", "--deadline=1s", "--ray", cluster.address, status=75)
        assert "other jobs held them all" in output
        assert time.monotonic() - started < 90, "it waited as long as it does without a deadline"
    finally:
        holder.terminate()
        holder.communicate()


def test_a_node_killed_in_the_middle_of_a_trial_costs_no_trial(cluster, tmp_path):
    file, study = toy_study(tmp_path, cost=[9, 8, 7, 6, 5, 4, 3, 2], mode=["slowly"]), tmp_path / "s"
    (node,) = cluster.worker_nodes
    raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
    driver = start("tune", file, "--study", study, "--trials=8", "--ray", cluster.address)
    wait_until(lambda: any(node.node_id[:6] in trial.device for trial in trials_in(study)))
    wait_until(lambda: _is_building(raylet))
    cluster.remove_node(node, allow_graceful=False)
    output = driver.communicate()[0]
    assert driver.returncode == 0, output
    assert "going on without it" in output
    trials = StoredStudy(study).trials
    assert sorted(trial.value for trial in trials) == [2, 3, 4, 5, 6, 7, 8, 9]
    assert len({trial.device for trial in trials}) == 2
    assert all(trial.device.endswith("/gpu:0") for trial in trials)
    assert record_of(study)["route"]["cost"] == 2
    assert builds(tmp_path) == [], "the nodes work in copies of the folder"
    optroute("finish", study, "--ray=none")
    assert record_of(study)["study"]["devices"] == ["cpu"]


def _is_building(raylet):
    try:
        return any(child.name() == "sleep" for child in raylet.children(recursive=True))
    except psutil.NoSuchProcess:
        return False


def test_an_address_where_no_cluster_listens_is_bad_input(tmp_path):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        file = toy_study(tmp_path, cost=[1])
        assert address in optroute("tune", file, "--study", tmp_path / "s", "--trials=1", "--ray", address, status=2)
    assert not (tmp_path / "s").exists()
