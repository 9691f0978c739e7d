import numpy as np
import pytest

from optroute.accuracy.vacuous import find_vacuous, vacuous_text

NAN, EMPTY = np.full(3, np.nan), np.zeros((0, 3), np.int64)


@pytest.mark.parametrize(
    ("references", "reason"),
    [
        ([NAN], "is all NaN or infinite for every sample"),
        ([EMPTY, EMPTY], "is empty for every sample"),
        ([EMPTY, np.zeros((2, 3))], "is all zeros or empty for every sample"),
        ([np.arange(3)] * 2, "is the same for every sample"),
        ([np.arange(3)], None),
        ([NAN, np.ones(3)], None),
        ([EMPTY, np.ones((1, 3))], None),
    ],
)
def test_a_reference_proves_nothing_only_if_no_sample_tells_anything(references, reason):
    found = find_vacuous({"y": tensor, "varies": np.array(at + 1)} for at, tensor in enumerate(references))
    assert found == ({"y": reason} if reason else {})


def test_many_vacuous_outputs_are_counted():
    assert vacuous_text(dict.fromkeys("abcdef", "is empty"))[2:] == [
        "the reference of output 'c' is empty, so it proves nothing",
        "the references of 3 more outputs prove nothing",
    ]
