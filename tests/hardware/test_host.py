import pytest

from optroute.hardware import host
from optroute.workers.device import Resources

GIB = 2**30


@pytest.mark.parametrize(
    "files",
    [
        {"cpu.max": "50000 100000", "memory.max": 3000, "memory.current": 2000, "memory.stat": "inactive_file 500"},
        {
            "cpu/cpu.cfs_quota_us": 50000,
            "cpu/cpu.cfs_period_us": 100000,
            "memory/memory.limit_in_bytes": 3000,
            "memory/memory.usage_in_bytes": 2000,
            "memory/memory.stat": "total_inactive_file 500",
        },
    ],
    ids=["v2", "v1"],
)
def test_the_limits_of_a_container_count(tmp_path, monkeypatch, files):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(host, "_CGROUP", tmp_path)
    assert (host.usable_cores(), host.available_memory()) == (1, 1500)


@pytest.mark.parametrize(("memory", "cores", "builds"), [(GIB, 1, 16), (GIB, 4, 4), (10 * GIB, 1, 4), (99 * GIB, 1, 1)])
def test_builds_stay_within_cores_and_memory(memory, cores, builds):
    assert Resources(16, 64 * GIB).builds(memory, cores) == builds
