"""Files of labels, as people save them."""

import numpy as np
import pytest

from optroute.errors import InputError
from optroute.workload.samples.label_files import read_labels


def labels_in(folder, name, text):
    (folder / name).write_bytes(text.encode())
    return read_labels(folder / name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "2\n0\n1\n\n"),
        ("a.txt", "# truth\n2.000e+00\n0.000e+00\n1.000e+00\n"),
        ("a.txt", "[2, 0, 1]"),
        ("a.txt", "a.JPEG 2\nb.JPEG 0\nc.JPEG 1\n"),
        ("a.txt", "a.JPEG 2 \r\nb.JPEG 0 \r\nc.JPEG 1 \r\n"),
        ("a.tsv", 'sentence\tlabel\n"Good, I said\t2\nbad\t0\n"so" so\t1\n'),
        ("a.tsv", 'sentence\tlabel\n"two\nlines"\t2\nbad\t0\n"a ""b"""\t1\n'),
        ("a.csv", "ID,file,sentiment\n17,a.png,2\n5,b.png,0\n9,c.png,1\n"),
        ("a.csv", "\ufefflabel\r\n2.0\r\n0.0\r\n1.0\r\n"),
        ("a.csv", ",0\n0,2\n1,0\n2,1\n"),
        ("a.csv", "id,sentiment\n1,2\n2,0\n3,1\n"),
        ("a.csv", 'Validation set;;\n\ntext;Label;size\n"a; b";2,0;5\nc;0,0;6\nd;1,0;7\n;;\n'),
    ],
)
def test_classes_are_read(tmp_path, name, text):
    labels = labels_in(tmp_path, name, text)
    assert (labels.tolist(), labels.dtype) == ([2, 0, 1], np.int64)


def test_a_column_of_whole_floats_gives_classes(tmp_path):
    np.save(tmp_path / "a.npy", [[2.0], [0.0]])
    labels = read_labels(tmp_path / "a.npy")
    assert (labels.tolist(), labels.dtype) == ([2, 0], np.int64)


def test_a_column_of_ids_is_not_taken_for_the_labels(tmp_path):
    assert labels_in(tmp_path, "a.csv", "id,category\n101,cat\n102,dog\n") == ["cat", "dog"]


def test_texts_stay_whole(tmp_path):
    assert labels_in(tmp_path, "a.txt", 'yes, "he" said\nno, never\n') == ['yes, "he" said', "no, never"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("5,2\n7,0\n", "several columns"),
        ("101,cat\n102,dog\n103,cat\n", "several columns"),
        ("image,gold,confidence\na,cat,0.9\nb,dog,0.7\n", "several columns"),
        ("1\nNA\n0\n", "Line 2 of"),
        ("id,label\n0,\n", "has no label"),
    ],
)
def test_what_is_unclear_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        labels_in(tmp_path, "a.csv", text)
