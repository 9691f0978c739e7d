"""What an older study's trials may teach a study with fewer knobs or values."""

import pytest

from optroute import Knob, Space
from optroute.space.narrowing import narrowed
from optroute.study.tuning_cache import PastTrial
from optroute.study.warm_start import from_past_trials

IDLE = Knob("idle", [0, 1])
SPACE = Space([Knob("strong", [0, 1, 2]), IDLE])
PAST = [
    PastTrial({"strong": 0, "idle": 0}, 10.0),
    PastTrial({"strong": 1, "idle": 1}, 2.0),
    PastTrial({"strong": 2, "idle": 1}, None, "accuracy"),
    PastTrial({"strong": 0, "idle": 1}, 10.0),
    PastTrial({"strong": 1, "idle": 0}, 2.0),
]


@pytest.mark.parametrize(
    ("space", "cost"),
    [
        (narrowed(SPACE, {}, exclude=["strong"]), 10),
        (narrowed(SPACE, {"strong": 1}), 2),
        (Space([IDLE]), 10),
        (Space([Knob("strong", [7, 8]), IDLE]), 10),
        (Space([Knob("strong", [0, 8]), IDLE]), 10),
    ],
    ids=["excluded", "pinned", "gone", "all values new", "values gone"],
)
def test_the_effect_of_a_knob_that_cannot_change_is_credited_to_no_other(space, cost):
    seen = from_past_trials(PAST, space).observations
    assert sorted((space.decode(each.key)["idle"], each.cost) for each in seen) == [(0, cost), (1, cost)]


def test_a_space_that_has_only_grown_keeps_every_trial():
    seen = from_past_trials(PAST, Space([*SPACE, Knob("new", [0, 1])])).observations
    assert [each.cost for each in seen] == [old.cost for old in PAST]
