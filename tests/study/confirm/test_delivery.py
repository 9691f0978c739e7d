"""A new result replaces what optroute delivered before, and nothing of the user's."""

import os
import shutil

import pytest

import optroute
from optroute.backends.command.backend import CommandBackend
from optroute.files import hash_files
from tests.support.in_process import without_workers
from tests.support.toy import shell_study


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """Its winner is not the default, and its backend has added a file in a folder of its own."""
    folder, deliver = tmp_path_factory.mktemp("delivery"), CommandBackend.deliver

    def with_weights(backend, route, details, best):
        (best / "rewritten").mkdir()
        (best / "rewritten" / "weights").write_text("old")
        return deliver(backend, route, details, best)

    with pytest.MonkeyPatch.context() as patch:
        without_workers(patch)
        patch.setattr(CommandBackend, "deliver", with_weights)
        return optroute.tune(shell_study(folder, costs=[3, 2, 1]), folder / "s", trials=2, sampler="full").folder


@pytest.fixture
def best(finished, tmp_path, monkeypatch):
    without_workers(monkeypatch)
    return shutil.copytree(finished, tmp_path / "s") / "best"


def entries(folder):
    return {str(entry.relative_to(folder)) for entry in folder.rglob("*")}


DELIVERED = {"artifact", "default", "default/artifact", "flags.rsp", "record.json"}


@pytest.mark.parametrize("has_links", [True, False])
def test_the_users_files_stay_and_the_last_deliverys_go(best, monkeypatch, has_links):
    if not has_links:
        monkeypatch.setattr(os, "link", lambda *paths, **options: os.stat("/no/hard/links"))  # noqa: PTH116
    for name in ("empty", "notes"):
        (best / name).mkdir()
    written = {"labels.txt", "default/mine", "notes/.a", "../builds/mine"}
    for name in written:
        (best / name).write_text(name)
    (best / "link").symlink_to("nowhere")
    (best / "notes").chmod(0o500)
    assert optroute.resume(best.parent, trials=3).artifact.read_text() == "1\n"
    assert entries(best) == DELIVERED | {"labels.txt", "default/mine", "notes", "notes/.a", "empty", "link"}
    assert all((best / name).read_text() == name for name in written)
    assert (best / "link").readlink().name == "nowhere"
    assert not list(best.parent.glob(".best*"))


def test_a_file_that_the_user_changed_is_kept_beside_the_new_one(best):
    (best / "flags.rsp").write_text("mine")
    (best / "flags.rsp.kept-1").write_text("mine before")
    optroute.resume(best.parent, trials=3)
    kept = [(best / f"flags.rsp{end}").read_text() for end in ("", ".kept-1", ".kept-2")]
    assert kept == ["1\n", "mine before", "mine"]


def test_without_a_record_only_what_is_delivered_again_is_replaced(best):
    (best / "record.json").write_text("{")
    optroute.finish(best.parent)
    assert entries(best) == DELIVERED | {"rewritten", "rewritten/weights"}


def test_a_delivery_that_fails_leaves_the_last_one_and_no_partial_folder(best, monkeypatch):
    (best / "labels.txt").write_text("mine")
    before = hash_files(best)
    monkeypatch.setattr(CommandBackend, "deliver", lambda *arguments: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        optroute.resume(best.parent, trials=3)
    assert hash_files(best) == before
    assert not list(best.parent.glob(".best*"))


def test_the_next_run_removes_what_a_killed_delivery_left(best):
    before = entries(best)
    shutil.copytree(best, best.with_name(".best.partial"))
    (best / ".record.json.1-2.partial").touch()
    optroute.resume(best.parent)
    assert entries(best) == before
    assert not list(best.parent.glob(".best*"))
