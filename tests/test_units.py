import pytest
from hypothesis import given
from hypothesis import strategies as st

from optroute.errors import InputError
from optroute.units import format_duration, parse_duration, parse_size


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90m", 5400), ("1.5h", 5400), ("1H 30Min", 5400), ("01:30:00", 5400), (" 45 ", 45), (45, 45), ("250ms", 0.25)],
)
def test_durations_are_read_as_people_type_them(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    "text", ["", "0", "-5m", "soon", "5 parsecs", "nan", "inf", True, "1,5h", float("nan"), 10**400]
)
def test_what_is_no_duration_is_refused(text):
    with pytest.raises(InputError, match="90m"):
        parse_duration(text)


@given(st.floats(1, 1e7))
def test_a_printed_duration_reads_back(seconds):
    assert parse_duration(format_duration(seconds)) == pytest.approx(seconds, rel=0.06)


@given(st.text(max_size=12))
def test_any_text_gives_a_positive_duration_or_an_input_error(text):
    try:
        seconds = parse_duration(text)
    except InputError as error:
        assert repr(text) in str(error)
    else:
        assert seconds > 0


@pytest.mark.parametrize(("text", "size"), [("512MiB", 2**29), ("2 GB", 2e9), ("1.5g", 1.5 * 2**30), ("100", 100)])
def test_sizes(text, size):
    assert parse_size(text) == size
