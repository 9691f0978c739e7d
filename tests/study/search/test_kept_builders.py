"""Builders that go on from one route to the next, with a shell script for the compiler. `$PPID` is its worker."""

import pytest

import optroute
from optroute.backends.command.backend import CommandBackend
from tests.support.toy import shell_study


@pytest.fixture
def tune(tmp_path, monkeypatch):
    monkeypatch.setattr(CommandBackend, "keeps_builders", True)

    def tuned(build):
        """Gives the result, and the cost and the worker of each build."""
        file = shell_study(tmp_path, f"echo $cost $PPID >> workers.log\n{build}", costs=[9, 8, 7, 6])
        result = optroute.tune(file, tmp_path / "s", trials=4, jobs=1, first=["cost=8", "cost=7", "cost=6"])
        return result, [line.split() for line in (tmp_path / "workers.log").read_text().splitlines()]

    return tuned


def test_trials_share_a_builder_and_the_winner_is_rebuilt_in_a_fresh_one(tune):
    result, builds = tune("")
    first_of = dict(reversed(builds))
    assert first_of["8"] == first_of["7"] == first_of["6"]
    assert builds[-1][0] == str(result.best.route["cost"]) == "6"
    assert builds[-1][1] not in [worker for _, worker in builds[:-1]]


def test_a_route_is_not_blamed_for_what_an_earlier_one_left_in_the_builder(tune):
    result, builds = tune("[ -e spoilt.$PPID ] && exit 1; [ $cost = 8 ] && touch spoilt.$PPID")
    assert [trial.failure for trial in result.trials] == [None] * 4
    assert len({worker for cost, worker in builds if cost == "7"}) == 2


def test_a_route_that_fails_in_a_fresh_builder_too_is_blamed(tune):
    result, builds = tune("[ $cost = 7 ] && exit 1")
    assert {trial.route["cost"]: trial.failure for trial in result.trials} == {9: None, 8: None, 7: "build", 6: None}
    assert [cost for cost, _ in builds].count("7") == 2
