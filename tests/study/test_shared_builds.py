"""Routes that differ only in run-time knobs get copies of one artifact."""

from dataclasses import replace
from unittest.mock import Mock

import pytest

from optroute.backends.base import Built
from optroute.space import Knob, Space
from optroute.study.evaluator import Evaluator
from optroute.study.plan import Limits
from optroute.study.search.faults import step_timeout
from optroute.study.storage.builds import BuildStore
from optroute.study.trial import Trial

SPACE = Space([Knob("idle", [0, 1]), Knob("streams", [0, 1])])


@pytest.fixture
def evaluator(tmp_path):
    def run(job, cancel):
        (job.writes / "artifact").write_text("the same for every route")
        (job.writes / "output").mkdir()
        return Mock(value=Built("same"), seconds=1.0, peak_memory=0, cores=1.0, in_used_worker=job.shares_worker)

    backend = Mock(artifact_name="artifact", run_time_knobs={"streams"}, keeps_builders=True)
    return Evaluator(backend, (), SPACE, Mock(), BuildStore(tmp_path), None, Mock(run=run))


def test_a_copy_lacks_what_another_routes_run_wrote_beside_the_artifact(evaluator):
    folder = evaluator.builds.folder(evaluator.build((0, 0), cached=True))
    (folder / "output" / "tuned-for-one-stream").touch()
    copy = evaluator.build((0, 1), cached=True)
    assert copy.cached
    assert sorted(path.name for path in evaluator.builds.folder(copy).rglob("*")) == ["artifact", "output"]


def test_equal_artifacts_share_a_measurement_only_if_they_are_run_alike(evaluator):
    of = {key: evaluator.build(key, cached=True).fingerprint for key in SPACE.allowed_keys()}
    assert of[0, 0] == of[1, 0] != of[0, 1] == of[1, 1]


def test_the_copy_of_an_earlier_releases_build_does_not_take_that_trials_result(evaluator):
    """Such a fingerprint covers the run's arguments, and has no second part."""
    older = replace(evaluator.build((0, 1)), fingerprint="of-the-file-and-one-stream")
    evaluator.builds.keep(older)
    assert evaluator.build((0, 0), cached=True).fingerprint != older.fingerprint


def test_a_second_try_in_a_fresh_builder_takes_no_copy_from_a_used_one(evaluator):
    assert evaluator.build((0, 0), cached=True, fresh=False).in_used_worker
    assert not evaluator.build((0, 1), cached=True, fresh=True).in_used_worker


def test_a_copy_does_not_set_the_timeout_of_builds():
    copied = Trial(1, SPACE, (1, 1), measure_seconds=1, cached=True)
    trials = [Trial(0, SPACE, (0, 0), failure="build"), copied, Trial(2, SPACE, (1, 0), build_seconds=60)]
    assert step_timeout(Mock(limits=Limits(), store=Mock(trials=trials))) == 600
