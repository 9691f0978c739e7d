import pytest

from optroute import files
from optroute.errors import InputError


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_reads_alike_whatever_its_mark_and_line_ends(tmp_path, encoding):
    (tmp_path / "a").write_bytes("é = 1\r\nb = 2\r\n".encode(encoding))
    assert files.read_text(tmp_path / "a", "study file") == "é = 1\nb = 2\n"


def test_a_file_over_the_limit_is_refused(tmp_path):
    (tmp_path / "a").write_bytes(b"x" * (2**20 + 1))
    with pytest.raises(InputError, match="limit of 1 MiB"):
        files.read_text(tmp_path / "a", "study file", limit=2**20)


@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_folder_is_replaced_whole(tmp_path, monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(files, "_RENAME_EXCHANGE", 2**20)
    for name in ("old", "fresh"):
        with files.replacing_folder(tmp_path / "best") as fresh:
            (fresh / name).touch()
    with pytest.raises(KeyboardInterrupt), files.replacing_folder(tmp_path / "best") as fresh:
        (fresh / "half").touch()
        raise KeyboardInterrupt
    assert sorted(str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*")) == ["best", "best/fresh"]


def test_a_path_loses_its_dots_and_still_names_the_same_file(tmp_path):
    (tmp_path / "far" / "inner").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "far" / "inner")
    assert files.absolute("far/inner/../../x", tmp_path) == tmp_path / "x"
    assert files.absolute("link/../x", tmp_path) == tmp_path.resolve() / "far" / "x"
    assert files.absolute("link/./x", tmp_path) == tmp_path / "link" / "x"
    assert files.absolute("~no-such-user/x", tmp_path) == tmp_path / "~no-such-user" / "x"
