import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from optroute import InputError, Knob, Space
from optroute.space.narrowing import narrowed

SPACE = Space([Knob("a", [1, 2, 4], default=2), Knob("b:x", [False, True]), Knob("b:y", ["1", "x"])])


def test_values_keep_their_types_through_json():
    space = Space([Knob("k", ["1", 2, 2.5, True, np.int64(7)], default=2.5)])
    (knob,) = Space.from_json(space.to_json())
    assert [(type(v), v) for v in knob.values] == [(str, "1"), (int, 2), (float, 2.5), (bool, True), (int, 7)]
    assert knob.default == 2.5


@pytest.mark.parametrize(
    ("values", "default", "cause"),
    [
        ([], None, "no values"),
        ([1, 1], 1, "two values"),
        ([1], 2, "not among"),
        ([None], None, "str, int"),
        ("ab", "a", "a list"),
    ],
)
def test_bad_knobs_are_refused(values, default, cause):
    with pytest.raises(InputError, match=cause):
        Knob("k", values, default)


def test_typed_values_find_their_knob():
    assert SPACE.changes(SPACE.encode({"a": "4", "b:x": "on", "b:y": 1})) == {"a": 4, "b:x": True}


def test_a_misspelt_knob_gets_the_nearest_name():
    with pytest.raises(InputError, match="Did you mean 'b:x'"):
        SPACE.encode({"B:X": True})


@given(st.lists(st.dictionaries(st.sampled_from("pqr"), st.integers(1, 2), min_size=1), max_size=4))
def test_allowed_keys_are_the_product_less_the_forbidden(rules):
    space = Space([Knob(name, [0, 1, 2]) for name in "pqr"], forbid=rules)
    routes = [dict(zip("pqr", values, strict=True)) for values in itertools.product(range(3), repeat=3)]
    expected = [route for route in routes if not any(rule.items() <= route.items() for rule in rules)]
    assert [space.decode(key) for key in space.allowed_keys()] == expected


def test_pinning_moves_the_default_and_excluding_keeps_it():
    space = narrowed(SPACE, pin={"a": "4"}, exclude=["b:*"])
    assert space.size == 1
    assert space.default == {"a": 4, "b:x": False, "b:y": "1"}


def test_a_rule_that_a_pin_defeats_is_dropped():
    assert narrowed(SPACE, pin={"a": 4}, forbid=[{"a": 1, "b:x": True}]).forbid == ()


def test_the_default_cannot_be_forbidden():
    with pytest.raises(InputError, match="default route"):
        narrowed(SPACE, pin={}, forbid=[{"a": 2}])
