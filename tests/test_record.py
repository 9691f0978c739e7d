import json
import math
import shutil
import sys

import pytest

import optroute
from optroute.backends.command.environment import hidden
from optroute.files import to_json
from optroute.record import FORMAT, read_record
from tests.fixtures.make import SECRET
from tests.support.program import ROOT, record_of

STORED = [*sorted(ROOT.glob("tests/fixtures/format-*/*/best")), ROOT / "notebooks" / "minilm-study" / "best"]


def spelt(data):
    """Unlike `==`, this tells 1 from 1.0 and from true."""
    return json.dumps(data, sort_keys=True)


@pytest.mark.parametrize("best", STORED, ids=lambda best: "-".join(best.parts[-3:-1]))
def test_a_stored_record_loses_nothing_but_the_values_of_env(best):
    read, stored = read_record(best).to_json(), record_of(best.parent)
    expected = {**stored, "format": FORMAT, "files": stored.get("files", read["files"])}
    assert spelt(read) == spelt(expected).replace(SECRET, hidden({"KEY": SECRET})["KEY"])
    assert list(read) == list(expected)


def test_a_record_of_tensorrt_says_how_to_serve_its_engine():
    record = read_record(STORED[-1])
    assert record.deploy.profiles[record.deploy.profile_of_shape["8x128"]]["max"]["input_ids"] == (8, 128)
    assert record.deploy.tensor_types["inputs"]["input_ids"] == "int32"
    assert [(shape.profile, shape.cuda_graph) for shape in record.winner.timing.shapes] == [(1, True)]


def changed(tmp_path, change):
    best = shutil.copytree(ROOT / "tests/fixtures/format-1/command/best", tmp_path / "best")
    record = record_of(tmp_path)
    change(record)
    (best / "record.json").write_text(json.dumps(record))
    return best


def test_keys_that_are_not_declared_are_kept(tmp_path):
    best = changed(tmp_path, lambda record: record["winner"].update(later=[1]) or record.update(later={"a": None}))
    read = read_record(best).to_json()
    assert read == {**record_of(tmp_path), "format": FORMAT, "files": read["files"]}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda record: record["winner"]["build"].pop("details"), "lacks 'winner.build.details'.*optroute finish"),
        (lambda record: record["study"].update(trials="many"), "'study.trials' has a wrong value"),
        (lambda record: record.update(default=None), "lacks 'default'"),
        (lambda record: record["winner"].update(artifact=None), "lacks an 'artifact'"),
        (lambda record: record.clear(), "damaged"),
        (lambda record: record.clear() or record.update(format=99), "format 99, newer"),
    ],
)
def test_a_damaged_record_names_its_damage(tmp_path, change, cause):
    with pytest.raises(optroute.InputError, match=cause):
        read_record(changed(tmp_path, change))


def test_odd_names_and_values_come_back_unchanged(tmp_path):
    knobs = {"a": "b\udcfe", "true": True, "one": 1, "float": 1.0, "text": "1", "huge": 10**30}
    space = optroute.Space(optroute.Knob(name, [value]) for name, value in knobs.items())
    metrics = {"latency": 2, "odd\udcff": math.nan}
    result = optroute.minimize(lambda route: metrics, space, trials=1, study=tmp_path, confirm=True)
    assert spelt(read_record(tmp_path / "best").route) == spelt(knobs)
    assert json.loads(to_json(result.record)) == record_of(tmp_path)
    assert math.isnan(result.record["winner"]["metrics"]["odd\udcff"])


def test_a_speed_up_that_overflows_is_read_back(tmp_path):
    space, costs = optroute.Space([optroute.Knob("k", [0, 1])]), (sys.float_info.max, 0.5)
    for _ in range(2):
        result = optroute.minimize(lambda route: costs[route["k"]], space, trials=2, study=tmp_path, confirm=True)
        assert (result.verdict, result.speedup.estimate, result.artifact) == ("faster", math.inf, None)
    assert record_of(tmp_path)["speedup"]["estimate"] is None


def test_without_a_default_there_is_no_speed_up(tmp_path):
    space, costs = optroute.Space([optroute.Knob("k", [0, 1])]), (math.nan, 0.5)
    optroute.minimize(lambda route: costs[route["k"]], space, trials=2, study=tmp_path, confirm=True)
    record = read_record(tmp_path / "best")
    assert (record.verdict, record.speedup) == ("default-failed", None)
    assert record.to_json()["speedup"] == record_of(tmp_path)["speedup"] == dict.fromkeys(("estimate", "low", "high"))
