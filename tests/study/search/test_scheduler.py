import itertools

import optroute as package
from optroute.study.storage.builds import KEPT_LEADERS
from tests.support.toy import shell_study


def spans(log):
    return [(cost, float(began), float(ended)) for cost, began, ended in map(str.split, log.read_text().splitlines())]


def overlap(one, other):
    return one[1] < other[2] and other[1] < one[2]


def test_builds_overlap_and_timings_the_default_and_the_winner_get_the_device_alone(tmp_path):
    logged = "began=$(date +%s.%N); sleep {}; echo $cost $began $(date +%s.%N) >> {}.spans"
    file = shell_study(tmp_path, logged.format(1, "build"), logged.format(0.02, "run"), costs=range(12, 0, -1))
    package.tune(file, tmp_path / "s", trials=12, jobs=4)
    builds, runs = spans(tmp_path / "build.spans"), spans(tmp_path / "run.spans")
    at_once = [sum(other[1] <= build[1] < other[2] for other in builds) for build in builds]
    assert 2 <= max(at_once) <= 4
    assert not [pair for pair in itertools.product(runs, builds) if overlap(*pair)]
    assert not [pair for pair in itertools.combinations(runs, 2) if overlap(*pair)]
    alone = {build[0] for build in builds if sum(overlap(build, other) for other in builds) == 1}
    assert {"12", "1"} <= alone
    assert len(list((tmp_path / "s" / "builds").glob("*/"))) <= KEPT_LEADERS + 3
