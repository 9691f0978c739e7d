"""A report replaces an earlier report, and no file of the user's."""

import pytest

import optroute
from optroute.report.writing import write_files
from tests.support.program import ROOT

STUDIES = ROOT / "tests" / "fixtures" / "format-1"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """It is written over another study's."""
    folder = tmp_path_factory.mktemp("report")
    optroute.report.write_report(STUDIES / "command", folder, csv=True)
    return {
        file.name: file.read_bytes() for file in optroute.report.write_report(STUDIES / "function", folder, csv=True)
    }


def test_an_earlier_report_is_replaced(report):
    assert b"knob.unroll" in report["trials.csv"]


@pytest.mark.parametrize("name", ["report.html", "trials.parquet", "trials.csv"])
def test_a_file_of_the_users_stops_the_whole_report(report, tmp_path, name):
    (tmp_path / name).write_text("trial,value\n1,mine\n")
    with pytest.raises(optroute.InputError, match=f"{name} was not written by optroute.*--out"):
        write_files(tmp_path, report)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {name: "trial,value\n1,mine\n"}
