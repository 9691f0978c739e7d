"""No library reports to its maker. ONNX Runtime has a stand-in, so that even a failing test sends nothing."""

import os
import re
import subprocess
import sys

import pytest

from tests.support.program import ROOT

VARIABLES = ("ORT_DISABLE_TELEMETRY", "RAY_USAGE_STATS_ENABLED", "HF_HUB_DISABLE_TELEMETRY")
STAND_IN = f"""
import os
at_import = [os.environ.get(name) for name in {VARIABLES}]
events = "on"
def seen(): return at_import
def disable_telemetry_events(): globals()["events"] = "off"
"""
HERE_AND_IN_A_WORKER = """
from optroute.workers.device import Job
from optroute.workers.local.device import LocalDevice
import onnxruntime
device = LocalDevice()
print(*onnxruntime.seen(), *device.run(Job(onnxruntime.seen)).value)
device.close()
"""
IMPORT = re.compile(r"^ *(?:import|from) (optroute|onnxruntime|huggingface_hub|transformers|ray)\b", re.MULTILINE)


def printed(program, folder, **variables):
    (folder / "onnxruntime.py").write_text(STAND_IN)
    environment = {name: value for name, value in os.environ.items() if name not in VARIABLES}
    environment |= {"PYTHONPATH": f"{folder}:{ROOT}", **variables}
    return subprocess.check_output([sys.executable, "-c", program], env=environment, encoding="utf-8").split()


@pytest.mark.parametrize(
    ("given", "seen"), [({}, "1"), ({"ORT_DISABLE_TELEMETRY": ""}, "1"), ({"ORT_DISABLE_TELEMETRY": "0"}, "0")]
)
def test_telemetry_is_off_before_the_first_import_unless_the_user_has_chosen(tmp_path, given, seen):
    assert printed(HERE_AND_IN_A_WORKER, tmp_path, **given) == [seen, "0", "1"] * 2


@pytest.mark.parametrize(("given", "events"), [({}, "off"), ({"ORT_DISABLE_TELEMETRY": "0"}, "on")])
def test_a_runtime_that_was_imported_first_is_told_to_report_nothing_more(tmp_path, given, events):
    assert printed("import onnxruntime, optroute; print(onnxruntime.events)", tmp_path, **given) == [events]


def test_the_scripts_and_the_tests_import_optroute_before_any_library_that_reports():
    files = [ROOT / "tests" / "conftest.py", *(ROOT / "scripts").rglob("*.py")]
    first = {file.name: found[1] for file in files if (found := IMPORT.search(file.read_text(encoding="utf-8")))}
    assert first["conftest.py"] == first["exported_models.py"] == "optroute"
    assert {name: library for name, library in first.items() if library != "optroute"} == {}
