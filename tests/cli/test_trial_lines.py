from hypothesis import given
from hypothesis import strategies as st

from optroute import Knob, Space
from optroute.cli.trial_lines import TrialLines
from optroute.objective import Objective
from optroute.study.trial import Trial

SPACE = Space([Knob(name, [0, 1]) for name in "abc"])


def line(lines, key, cost=None, space=SPACE, **more):
    costs = () if cost is None else (cost,)
    return lines.line(Trial(7, space, key, costs, costs, **more), Objective())


@given(st.lists(st.integers(1, 150), min_size=1, max_size=40, unique=True), st.text("a \n\x1b"))
def test_a_line_fits_in_120_columns(lengths, message):
    space = Space([Knob("k" * length, [0, 1]) for length in lengths])
    key = (1,) * len(lengths)
    for outcome in ({"cost": 1234.5, "same_as": 1000}, {"failure": "accuracy", "message": message * 20}):
        text = line(TrialLines(), key, space=space, build_seconds=4000, **outcome)
        assert len(text) <= 120
        assert "\n" not in text


def test_the_change_with_the_largest_effect_comes_first():
    lines = TrialLines()
    assert line(lines, (0, 0, 0), 10).endswith(", the default route")
    line(lines, (1, 0, 0), 10.1)
    assert line(lines, (1, 0, 1), 7).endswith(", c=1 a=1")
    assert line(lines, (1, 1, 1), 6.5).endswith(", c=1 b=1 a=1")


def test_a_failure_leads_with_the_change_that_has_never_worked():
    lines = TrialLines()
    line(lines, (0, 0, 0), 10)
    line(lines, (1, 0, 0), 5)
    assert line(lines, (1, 0, 1), failure="build", message="no").endswith(", c=1 a=1")
