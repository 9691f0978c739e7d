"""The values of `[command] env` reach the commands, and no file of a study, new or old."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

import optroute
from optroute.backends.command.environment import Mask, hidden
from optroute.record import FORMAT, read_record
from optroute.study.storage.reader import StoredStudy
from tests.fixtures.make import LICENSED, PLACE, SECRET, move
from tests.support.program import ROOT, record_of

SHOWN = {**hidden({"KEY": SECRET}), "COST": "2"}


def holders(folder):
    return sorted(file.name for file in folder.rglob("*") if file.is_file() and SECRET.encode() in file.read_bytes())


def check_nothing_is_shown(study, out):
    stored = StoredStudy(study)
    optroute.report.write_report(study, out, csv=True)
    assert holders(out) == []
    assert SECRET not in f"{stored.state} {stored.summary()} {stored.record.to_json()}"
    assert {line for log in stored.logs().values() for line in log.splitlines()} == {"key ${KEY}"}
    assert any("'key ${KEY}'" in trial.message for trial in stored.trials)
    assert stored.record.deploy.build_env == stored.record.deploy.run_env == SHOWN


@pytest.fixture
def file(tmp_path):
    (tmp_path / "licensed.toml").write_text(LICENSED)
    return tmp_path / "licensed.toml"


@pytest.fixture
def old(file):
    study = shutil.copytree(ROOT / "tests/fixtures/format-1-d67bf4f/licensed", file.parent / "old")
    move(study, PLACE, str(file.parent))
    return study


def test_a_new_study_holds_only_digests_and_resumes(file, tmp_path):
    study = optroute.tune(file, tmp_path / "s", trials=4).folder
    check_nothing_is_shown(study, study)
    assert optroute.resume(study, trials=5).best.route == {"cost": 1}
    assert holders(study) == []


def test_reading_an_older_study_shows_no_value_and_changes_no_file(old, tmp_path):
    before = (old / "study.db").read_bytes(), record_of(old)
    check_nothing_is_shown(old, tmp_path / "report")
    assert ((old / "study.db").read_bytes(), record_of(old)) == before
    assert holders(old) == ["record.json", "study.db"]


def test_resuming_an_older_study_removes_the_values_even_with_nothing_to_do(old, tmp_path):
    with closing(sqlite3.connect(old / "study.db")) as db:  # As every replaced row does, this one stays in the file.
        db.executescript(f"PRAGMA secure_delete = 0; CREATE TABLE t AS SELECT '{SECRET * 999}' AS x; DROP TABLE t")
    before = read_record(old / "best")
    assert len(optroute.resume(old).trials) == 4
    assert (holders(old), record_of(old)["format"], read_record(old / "best")) == ([], FORMAT, before)
    check_nothing_is_shown(old, old)


def test_an_older_record_without_a_winner_quotes_no_value(old):
    failure = {"trial": 0, "failure": "build", "message": f"key {SECRET}", "accuracy": None}
    record = record_of(old) | dict.fromkeys(("winner", "default", "artifact", "route", "deploy"))
    record |= {"verdict": "nothing-eligible", "default_failure": failure, "warnings": [f"It fails: key {SECRET}"]}
    (old / "best/record.json").write_text(json.dumps(record))
    assert SECRET not in str(read_record(old / "best").to_json())
    assert optroute.resume(old).verdict == "nothing-eligible"
    assert holders(old) == []


def test_a_value_that_has_left_the_study_file_must_come_from_the_environment(old, file, monkeypatch):
    file.write_text(LICENSED.replace(SECRET, "another"))
    monkeypatch.setenv("KEY", "a third")
    with pytest.raises(optroute.InputError, match=r"no longer gives KEY the value.*set KEY"):
        optroute.resume(old)
    monkeypatch.setenv("KEY", SECRET)
    file.unlink()
    assert optroute.resume(old, trials=5).best.route == {"cost": 1}


@given(st.lists(st.sampled_from(["secret-1", "line two", "secret", "-", "1", "\n", "é"])), st.integers(1, 9))
def test_output_is_masked_however_it_is_cut_into_blocks(words, size):
    mask, text = Mask({"A": "secret-1\nline two", "THREADS": "1"}), "".join(words)
    data = text.encode()
    blocks = [*(data[at : at + size] for at in range(0, len(data), size)), b""]
    expected = text.replace("secret-1", "${A}").replace("line two", "${A}")
    assert b"".join(map(mask.stream, blocks)).decode() == mask.text(text) == expected
