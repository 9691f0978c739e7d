import time
from collections import Counter

import numpy as np
import pytest

import optroute
from optroute.errors import Crashed
from optroute.settings import Settings
from tests.support.toy import toy_study

SPACE = optroute.Space([optroute.Knob("k", list(range(12)), default=0)])


def confirmed(cost_of, **options):
    """`cost_of` takes the knob's value and how often that has been measured. Gives the calls after the search too."""
    calls = Counter()

    def objective(route):
        calls[route["k"]] += 1
        return cost_of(route["k"], calls[route["k"]])

    result = optroute.minimize(objective, SPACE, "random", 12, 0, confirm=True, **options)
    return result, calls.total() - 12


def test_a_deterministic_objective_needs_almost_no_repeats():
    result, calls = confirmed(lambda k, _: 100 - 0.01 * k)
    assert (result.verdict, result.best.route, calls) == ("faster", {"k": 11}, 6)
    assert result.speedup.low == pytest.approx(100 / 99.89)
    result, calls = confirmed(lambda k, _: 1.0)
    assert result.verdict == "no-gain"
    assert calls <= 7


def test_a_lucky_timing_is_no_gain_and_never_enters_the_estimate():
    rng = np.random.default_rng(0)
    result, calls = confirmed(lambda k, nth: 0.5 if (k, nth) == (3, 1) else rng.normal(1 if k in (0, 3) else 2, 0.02))
    assert (result.verdict, result.best.route) == ("no-gain", {"k": 0})
    challenger = result.record["confirmation"]["challenger"]
    assert challenger["changes"] == {"k": 3}
    assert challenger["speedup"]["low"] <= 1
    assert challenger["speedup"]["estimate"] == pytest.approx(1, abs=0.05)
    assert min(challenger["values"]) > 0.9
    assert calls <= 200


@pytest.mark.parametrize("failing_call", [2, 5])
def test_a_finalist_that_fails_gives_way_to_the_next(failing_call):
    rng = np.random.default_rng(0)

    def cost_of(k, nth):
        if (k, nth) == (3, failing_call):
            raise optroute.AccuracyFailed("wrong at last")
        return {3: 0.3, 4: 0.6}.get(k, 1) * rng.normal(1, 0.02)

    result, _ = confirmed(cost_of)
    assert (result.verdict, result.best.route) == ("faster", {"k": 4})
    assert [entry["failure"] for entry in result.record["confirmation"]["rejected"]] == ["accuracy"]


@pytest.mark.parametrize("failing_call", [1, 2])
def test_no_speed_up_is_claimed_over_a_default_that_fails(failing_call):
    def cost_of(k, nth):
        if (k, nth) == (0, failing_call):
            raise optroute.AccuracyFailed("silently wrong")
        return 1 + k

    result, _ = confirmed(cost_of)
    assert (result.verdict, result.best.route, result.speedup) == ("default-failed", {"k": 1}, None)
    assert result.record["default_failure"]["message"] == "silently wrong"


def test_with_no_eligible_trial_there_is_nothing_left_to_confirm():
    def outlasts_the_budget(route):
        time.sleep(3)
        raise optroute.BuildFailed("no")

    result = optroute.minimize(outlasts_the_budget, SPACE, "random", budget="3s", confirm=True)
    assert (result.verdict, result.record["confirmation"]["complete"]) == ("nothing-eligible", True)


def test_costs_may_be_zero_or_negative():
    rng = np.random.default_rng(0)
    assert confirmed(lambda k, _: -k)[0].best.route == {"k": 11}
    result, _ = confirmed(lambda k, _: -10 * (1 + (k == 5)) + rng.normal(0, 0.1))
    assert (result.best.route, result.speedup.estimate) == ({"k": 5}, pytest.approx(2, rel=0.05))


def stamped_study(folder, cost, build=""):
    """No two builds are the same file. `build` may set the cost of this one."""
    file = toy_study(folder, cost=cost)
    (folder / "build.sh").write_text(
        f'flag=$2; echo "$2" >> builds.log; nth=$(grep -c -e "$2" builds.log)\n'
        f'{build}\necho "$flag build $nth" > "$1"\n'
    )
    return file


def test_the_route_is_not_credited_for_one_lucky_build(tmp_path):
    file = stamped_study(tmp_path, [4, 2], 'test "$2 $nth" = "--cost=2 2" && flag=--cost=4')
    result = optroute.tune(file, tmp_path / "s", trials=2)
    assert (result.verdict, result.artifact.read_text()) == ("faster", "--cost=2 build 1\n")
    assert not result.record["route_credited"]


def test_an_older_result_stays_unless_it_is_beaten(tmp_path):
    old = optroute.tune(stamped_study(tmp_path, [4, 2]), tmp_path / "old", trials=2)
    kept = optroute.tune(stamped_study(tmp_path, [4, 2]), tmp_path / "kept", trials=2, from_=tmp_path / "old")
    assert (kept.verdict, kept.record["confirmation"]["kept_older_result"]) == ("faster", True)
    assert kept.artifact.read_text() == old.artifact.read_text()
    file = stamped_study(tmp_path, [4, 2], 'test "$2" = --cost=2 && flag=--cost=1')
    beaten = optroute.tune(file, tmp_path / "beaten", trials=2, from_=tmp_path / "old")
    assert (beaten.speedup.estimate, beaten.record["confirmation"]["kept_older_result"]) == (pytest.approx(4), False)


def test_an_older_default_stays_too(tmp_path):
    old = optroute.tune(stamped_study(tmp_path, [2, 4]), tmp_path / "old", trials=1)
    new = optroute.tune(stamped_study(tmp_path, [2, 4]), tmp_path / "new", trials=1, from_=tmp_path / "old")
    assert (new.verdict, new.artifact.read_text()) == ("no-gain", old.artifact.read_text())


def test_an_older_studys_timings_are_not_trusted(tmp_path):
    confirmed(lambda k, _: 0.1 if k == 3 else 1, study=tmp_path / "old")
    result, _ = confirmed(lambda k, _: 2 if k == 3 else 1, from_=tmp_path / "old")
    assert (result.verdict, result.best.route) == ("no-gain", {"k": 0})


@pytest.mark.parametrize(
    ("noise", "min_gain", "verdict"),
    [(1e-4, None, "no-gain"), (1e-4, 0, "faster"), (1e-4, "0.5%", "faster"), (0, None, "faster"), (0, "2%", "no-gain")],
)
def test_a_gain_below_the_least_that_counts_leaves_the_default(noise, min_gain, verdict):
    rng = np.random.default_rng(0)
    result, _ = confirmed(lambda k, _: rng.normal(1, noise) / (1.006 if k == 3 else 1), min_gain=min_gain)
    assert (result.verdict, result.best.route) == (verdict, {"k": 3 * (verdict == "faster")})
    assert result.record["confirmation"]["challenger"]["speedup"]["low"] > 1


@pytest.mark.parametrize(
    ("given", "share"), [("2%", 0.02), (" 1.5 % ", 0.015), ("1.02x", 0.02), (0.02, 0.02), ("200%", 2)]
)
def test_the_least_gain_is_read_as_people_write_it_and_survives_a_resume(given, share):
    assert Settings.read(Settings.read({"min_gain": given}).given()).min_gain == share


@pytest.mark.parametrize("given", [2, "-1%", "0.9x", "nan", True, ""])
def test_a_least_gain_that_is_unclear_is_refused(given):
    with pytest.raises(optroute.InputError, match=r"--min-gain.*like 2%"):
        Settings.read({"min_gain": given})


@pytest.mark.parametrize(("crashing", "winner"), [({2}, 3), ({5}, 3), ({2, 3}, 4), ({3, 6}, 4)])
def test_only_a_crash_that_comes_again_costs_a_route(crashing, winner):
    rng = np.random.default_rng(0)

    def cost_of(k, nth):
        if k == 3 and nth in crashing:
            raise Crashed("signal 11")
        return {3: 0.3, 4: 0.6}.get(k, 1) * rng.normal(1, 0.02)

    result, _ = confirmed(cost_of)
    assert (result.verdict, result.best.route) == ("faster", {"k": winner})
    assert "crashed with k=3, and is repeated: signal 11" in result.record["warnings"][0]


def test_a_second_build_that_crashes_once_is_made_again(tmp_path):
    file = stamped_study(tmp_path, [4, 2], 'test "$2 $nth" = "--cost=2 2" && kill -SEGV $$')
    record = optroute.tune(file, tmp_path / "s", trials=2).record
    assert (record["route"], record["route_credited"], record["confirmation"]["rejected"]) == ({"cost": 2}, True, [])


def test_a_default_that_fails_at_what_it_did_in_the_search_is_the_machines_fault():
    def cost_of(k, nth):
        if k == 0 and nth > 1:
            raise Crashed("no device")
        return 1 + k

    with pytest.raises(optroute.MachineFault, match="no device"):
        confirmed(cost_of)


def test_a_passing_fault_leaves_the_delivered_result_as_it_is(tmp_path):
    def files():
        return {file: file.read_bytes() for file in (study / "best").rglob("*") if file.is_file()}

    study = optroute.tune(toy_study(tmp_path, cost=[4, 2]), tmp_path / "s", trials=2).folder
    delivered = files()
    for script, fault in [("run.sh", "exit 1"), ("check.sh", "exit 1"), ("run.sh", 'grep -q cost=2 "$1" && exit 1')]:
        sound = (tmp_path / script).read_text()
        (tmp_path / script).write_text(f"{fault}\n{sound}")
        with pytest.raises(optroute.MachineFault):
            optroute.finish(study)
        assert files() == delivered
        (tmp_path / script).write_text(sound)
    assert optroute.finish(study).verdict == "faster"


def test_a_finalist_that_kept_a_limit_only_by_luck_is_left_out():
    lucky = iter([4, 4])  # In the search, and in the check that admits it.

    def objective(route):
        return {"latency": 10 - route["k"], "p99": next(lucky, 6) if route["k"] == 2 else 1}

    space = optroute.Space([optroute.Knob("k", [0, 1, 2])])
    result = optroute.minimize(objective, space, trials=3, goal="latency", limits="p99<=5", confirm=True)
    assert (result.verdict, result.best.route["k"]) == ("faster", 1)
