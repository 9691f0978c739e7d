from pathlib import Path

import pytest

from optroute.workers.ray import file_sync
from optroute.workers.ray.file_sync import Stamp, pack, read_block, sources_in, unpack, write_block


def test_paths_move_under_the_root_and_back():
    packed, paths = pack({"model": Path("/data/../models/a.onnx"), "name": Path("a.onnx")})
    assert paths == {Path("/models/a.onnx")}
    there = unpack(packed, "/node")
    assert there == {"model": Path("/node/models/a.onnx"), "name": Path("a.onnx")}
    answer = [there["model"], f"cannot read {there['model']}"]
    assert unpack(pack(answer, "/node")[0]) == [Path("/models/a.onnx"), "cannot read /models/a.onnx"]


@pytest.mark.parametrize("size", [0, 3, 4, 8, 9])
def test_a_file_arrives_whole_with_its_stamp(tmp_path, monkeypatch, size):
    monkeypatch.setattr(file_sync, "BLOCK_BYTES", 4)
    source, copy = tmp_path / "source", tmp_path / "far" / "copy"
    source.write_bytes(bytes(range(size)))
    source.chmod(0o755)
    stamp = Stamp.of(source)
    for offset in stamp.offsets():
        write_block(copy, offset, read_block(source, offset), stamp)
    assert (copy.read_bytes(), Stamp.of(copy)) == (source.read_bytes(), stamp)


def test_studies_environments_and_hidden_files_stay_at_home(tmp_path):
    for name in ("a.cu", "include/b.h", ".env", ".git/config", "old/study.db", "old/spent", "venv/pyvenv.cfg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert sorted(sources_in(tmp_path)) == [tmp_path / "a.cu", tmp_path / "include/b.h"]
