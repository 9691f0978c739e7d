import pytest
from hypothesis import given, strategies

from optroute import InputError
from optroute.errors import Crashed, LimitExceeded
from optroute.objective import Goal, Limit, MissingMetric, Objective

METRICS = {"latency": 4.0, "energy": 2.0, "memory": 2.0**30, "size": 9.0, "code-size": 7.0}


@pytest.mark.parametrize(
    ("goals", "costs"),
    [
        ([], (4,)),
        (["energy"], (2,)),
        (["throughput"], (-250,)),
        (["max: energy"], (-2,)),
        (["latency + 0.5*energy"], (5,)),
        (["throughput-10*latency"], (-210,)),
        (["-10*latency+throughput"], (-210,)),
        (["latency-1e-2*throughput"], (1.5,)),
        (["'code-size'"], (7,)),
        (["latency, size", "energy"], (4, 9, 2)),
    ],
)
def test_a_lower_cost_is_always_better(goals, costs):
    assert Objective.parse(goals).costs(METRICS) == costs


@pytest.mark.parametrize(
    ("metrics", "cost"),
    [({"value": 3, "size": 1}, 3), ({"cycles": 3, "size": 1}, 3), ({"size": 3}, 3), ({"throughput": 500}, 2)],
)
def test_without_a_goal_a_single_metric_is_optimised(metrics, cost):
    assert Objective().costs(metrics) == (cost,)


@pytest.mark.parametrize(
    ("goals", "metrics", "error", "message"),
    [
        ([], {"a": 1, "b": 2}, MissingMetric, "Choose from a, b"),
        (["throughput"], {"value": 1}, MissingMetric, "max:value"),
        (["code-size"], METRICS, MissingMetric, "'code-size'"),
        ([], {"value": float("nan")}, Crashed, "nan"),
    ],
)
def test_a_metric_is_never_guessed(goals, metrics, error, message):
    with pytest.raises(error, match=message):
        Objective.parse(goals).costs(metrics)


@pytest.mark.parametrize(
    ("kept", "broken"),
    [
        ("memory<=1GiB", "memory<1GiB"),
        ("latency <= 4ms", "latency<=0.0039s"),
        ("throughput=250", "throughput=251"),
        ("energy=2", "energy>2"),
        ("'code-size'>=-1", "'code-size'<7"),
    ],
)
def test_limits(kept, broken):
    Objective.parse(limits=[kept]).check_limits(METRICS)
    with pytest.raises(LimitExceeded):
        Objective.parse(limits=[kept, broken]).check_limits(METRICS)


@pytest.mark.parametrize("goal", ["", "a b", "a*b", "best:a", "0*a", "1e999*a", "latency+throughput", "a,a"])
def test_a_bad_goal_is_refused(goal):
    with pytest.raises(InputError):
        Objective.parse([goal])


@pytest.mark.parametrize("limit", ["memory", "memory<=", "energy<=2GiB", "latency<=soon", "a<=1e999", "<=1"])
def test_a_bad_limit_is_refused(limit):
    with pytest.raises(InputError):
        Objective.parse(limits=[limit])


@pytest.mark.parametrize(
    ("limit", "cure"), [("p99.9<=5ms", "mean, median, p90, p95, p99"), ("p99<=5ms,p90<=1ms", "one comparison for each")]
)
def test_a_limit_on_a_statistic_that_cannot_be_read_is_told_the_cure(limit, cure):
    with pytest.raises(InputError, match=cure):
        Objective.parse(limits=[limit])


names = strategies.sampled_from(["latency", "throughput", "tokens/s", "p99 ms", "a-b:c", "e1", "größe"])
numbers = strategies.floats(allow_nan=False, allow_infinity=False)
terms = strategies.lists(strategies.tuples(names, numbers.filter(bool)), min_size=1, max_size=3).map(tuple)


@given(terms, strategies.booleans(), names, strategies.sampled_from(["<", "<=", ">", ">="]), numbers)
def test_an_objective_survives_being_stored(weights, maximise, name, relation, bound):
    objective = Objective((Goal(weights, maximise),), (Limit(name, relation, bound),))
    assert Objective.parse(**objective.to_json()) == objective
