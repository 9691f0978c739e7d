import csv
import io

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import optroute
from optroute import Knob, Space
from optroute.report import trials_table
from optroute.report.table import as_csv, unguarded
from optroute.report.writing import write_report
from optroute.text import printable

ODD = Space(
    [
        Knob("unroll", [1, 2, 4]),
        Knob("trial", [False, True]),
        Knob("mixed", [1, "1", 2.5]),
        Knob("huge", [0, 2**70]),
        Knob("=cmd\x1b[2J", ["-O2", "=1+1", "@x"]),
    ]
)


def odd_objective(route):
    if route["unroll"] == 4:
        raise optroute.BuildFailed("=HYPERLINK(1)\r\nsecond line \udc80")
    return 10 / route["unroll"]


def test_each_trial_is_a_row_with_its_route():
    result = optroute.minimize(odd_objective, ODD, "random", trials=30, seed=0)
    table = trials_table(result)
    assert table["trial"].tolist() == list(range(30))
    assert table["knob.unroll"].tolist() == [trial.route["unroll"] for trial in result.trials]
    assert table["knob.trial"].dtype == bool
    assert table["knob.mixed"].nunique() == 3
    passed = table[table["failure"].isna()]
    assert passed["speedup"].tolist() == pytest.approx(passed["knob.unroll"].tolist())
    assert set(table[table["value"].isna()]["failure"]) == {"build"}


def test_the_files_hold_the_table_and_no_formula(tmp_path):
    result = optroute.minimize(odd_objective, ODD, "random", trials=30, seed=0, study=tmp_path)
    write_report(result, csv=True)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "trials.parquet"), trials_table(tmp_path))
    text = (tmp_path / "trials.csv").read_text(encoding="utf-8")
    rows = list(csv.reader(io.StringIO(text)))
    assert len(rows) == 31
    assert not [cell for row in rows for cell in row if cell.startswith(("=", "+", "-", "@"))]
    assert "\x1b" not in text


def test_a_goal_to_maximise_has_a_negated_cost():
    def objective(route):
        return {"score": route["n"], "size": route["n"]}

    result = optroute.minimize(objective, Space([Knob("n", [1, 2])]), trials=2, goal=["max:score", "size"])
    table = trials_table(result)
    assert table[["value", "value_2", "cost", "speedup"]].to_numpy().tolist() == [[1, 1, -1, 1], [2, 2, -2, 2]]


@given(st.text("'=-+@ \t\n\r,\"1a", min_size=1))
def test_guarded_text_can_be_read_back(text):
    _, row = csv.reader(io.StringIO(as_csv(pd.DataFrame({"a": [text], "b": 1})).decode()))
    assert unguarded(row[0]) == printable(text)
    assert not row[0].lstrip().startswith(("=", "+", "@"))
