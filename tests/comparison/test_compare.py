import gzip
import itertools
import json
import math

import optuna
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import optroute
from optroute import InputError, Knob, Space, compare, samplers
from optroute.comparison.recorded import Recorded
from optroute.comparison.replay import replay
from optroute.comparison.synthetic import Landscape
from optroute.report import write_report
from tests.support.program import optroute as program
from tests.support.toy import builds, toy_study

SPACE = Space([Knob("tile", [32, 8, 16], prior=3), Knob("opt", ["-O2", "=x", ""]), Knob("fuse", [False, True])])
CSV = "knob.a,knob.b,value,build_seconds\n1,x,10,5\n2,x,8,5\n2,y,,1\n"


def objective(route):
    if route["opt"] == "=x":
        raise optroute.AccuracyFailed("wrong")
    return route["tile"] - route["fuse"]


@pytest.fixture
def holed():
    """Two thirds of a grid. A route's cost is a + b, and it takes 1 + a seconds."""
    routes = [(a, b) for a, b in itertools.product(range(6, 0, -1), repeat=2) if (a + b) % 3 != 1]
    rows = [{"knob.a": a, "knob.b": b, "value": a + b, "build_seconds": a, "measure_seconds": 1} for a, b in routes]
    return pd.DataFrame(rows)


@pytest.mark.parametrize("name", samplers.NAMES)
def test_a_replay_tries_only_recorded_routes_and_charges_their_time(name, holed):
    table, asked = Recorded(holed), []

    def answer_to(key):
        asked.append(tuple(table.space(0).decode(key).values()))
        return table.answers[key]

    run = replay(name, samplers.make_sampler(name, 0), table.space(0), answer_to, 30, None)
    assert asked[0] == (6, 6)
    assert len(set(asked)) == len(asked)
    assert set(asked) <= set(zip(holed["knob.a"], holed["knob.b"], strict=True))
    assert run.costs == [a + b for a, b in asked]
    assert run.seconds == list(itertools.accumulate(a + 1 for a, _ in asked))


def test_a_replay_repeats_and_keeps_to_its_budget(holed):
    first, second = (compare(holed, "random,tpe", seeds=3, budget=40) for _ in range(2))
    pd.testing.assert_frame_equal(first.summary, second.summary)
    assert 33 < first.curves("time")["seconds"].max() <= 40
    assert first.best_speedup == pytest.approx(6)
    assert "24 of 36" in first.notes[0]


def test_the_order_of_a_sparse_table_gives_nothing_away():
    rows = [{f"knob.k{k}": int(k == row) for k in range(1, 30)} | {"value": 1 if row == 1 else 2} for row in range(30)]
    comparison = compare(pd.DataFrame(rows).assign(build_seconds=1), "random", seeds=7)
    assert comparison.summary.loc["random", "trials_to_90"] > 5
    assert "says little" in comparison.notes[-1]


def test_every_form_of_a_written_table_replays_alike(tmp_path):
    result = optroute.minimize(objective, SPACE, "random", trials=18, seed=0, study=tmp_path)
    write_report(tmp_path, csv=True)
    (tmp_path / "trials.csv.gz").write_bytes(gzip.compress((tmp_path / "trials.csv").read_bytes()))
    pd.read_csv(tmp_path / "trials.csv").sort_values("value").to_csv(tmp_path / "sorted.csv", sep=";", index=False)
    expected = {tuple(trial.route.items()): (trial.value, trial.failure) for trial in result.trials}
    for name in ("trials.parquet", "trials.csv", "trials.csv.gz", "sorted.csv"):
        table = Recorded(tmp_path / name)
        space = table.space(0)
        assert space.default == SPACE.default
        assert {tuple(space.decode(key).items()): (a.cost, a.failure) for key, a in table.answers.items()} == expected
    assert Recorded(tmp_path / "trials.parquet").space(0)["tile"] == SPACE["tile"]


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("t.csv", "", "no column knob.NAME"),
        ("t.csv", CSV.replace("build_seconds", "time"), "no column build_seconds"),
        ("t.csv", CSV.splitlines()[0], "no trials"),
        ("t.csv", CSV.replace("knob.b", "knob.a"), "two columns"),
        ("t.csv", CSV.replace("8", "quick"), "Row 2 of t.csv has 'quick' for value"),
        ("t.csv", CSV.replace(",,1", ",,-1"), "Row 3 of t.csv has no valid time"),
        ("t.csv", CSV.replace("knob.b", "failure"), "Row 1 of t.csv has a value and the failure 'x'"),
        ("t.csv", CSV + "3,x\n", "Row 4"),
        ("t.csv.gz", CSV, "Cannot read the table"),
        ("t.parquet", CSV, "Cannot read the table"),
        ("t.txt", CSV, "not a kind of file"),
    ],
)
def test_a_bad_table_is_explained(name, content, complaint, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=complaint):
        compare(tmp_path / name, "random")


def test_spaces_round_a_cell_make_no_new_value(tmp_path):
    (tmp_path / "t.csv").write_text(CSV.replace("2,x,", "2, x ,"))
    assert Recorded(tmp_path / "t.csv").space(0)["b"].values == ("x", "y")


def test_a_table_may_come_from_a_spreadsheet(tmp_path):
    saved = "sep=;\nMy trials\n\n" + CSV.replace(",", ";").replace("build_seconds", "Build Seconds")
    (tmp_path / "t.csv").write_text(saved, encoding="utf-16", newline="\r\n")
    assert [answer.cost for answer in Recorded(tmp_path / "t.csv").answers.values()] == [10, 8, None]


@given(at=st.integers(0, len(CSV)), cut=st.integers(0, 9), text=st.text(',;"\n\x00-.e19ax ', max_size=5))
def test_a_damaged_table_is_replayed_or_refused(at, cut, text, tmp_path_factory):
    file = tmp_path_factory.getbasetemp() / "damaged.csv"
    file.write_text(CSV[:at] + text + CSV[at + cut :])
    try:
        assert 0 <= compare(file, "random", seeds=1).summary.loc["random", "share"] <= 1
    except InputError as error:
        assert str(error).endswith(".")


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"samplers": "tpee"}, "Did you mean 'tpe'"),
        ({"samplers": []}, "No sampler"),
        ({"samplers": {"../x": "tpe"}}, "also names a folder"),
        ({"seeds": 0}, "--seeds"),
        ({"trials": -1}, "--trials"),
        ({"budget": "1s"}, "larger --budget"),
    ],
)
def test_bad_options_are_explained(options, complaint, holed):
    with pytest.raises(InputError, match=complaint):
        compare(holed, **{"samplers": "random", **options})


def test_any_optuna_sampler_can_take_part(holed):
    entrants = {"mine": lambda seed: optuna.samplers.RandomSampler(seed), "stock": "random"}
    assert compare(holed, entrants, seeds=2).summary["share"].to_dict() == {"mine": 1, "stock": 1}


def test_the_synthetic_space_says_so_and_its_best_can_be_reached():
    assert "Synthetic" in compare("synthetic", "random", seeds=2, trials=5).notes[0]
    landscape = Landscape(3)
    helpful = dict(change for changes, effect in landscape._effects if effect < 0 for change in changes)
    assert landscape.answer_to(tuple(helpful.get(at, 0) for at in range(200))).true_cost == pytest.approx(1 / 1.5)


def test_finished_studies_are_grouped_by_sampler(tmp_path):
    runs = [(name, seed) for name in ("random", "tpe") for seed in (0, 1)]
    results = [
        optroute.minimize(objective, SPACE, *[name, 6, seed], study=tmp_path / f"{name}{seed}") for name, seed in runs
    ]
    summary = compare([*tmp_path.iterdir(), results[0]]).summary
    assert summary["runs"].to_dict() == {"random": 2, "tpe": 2}
    assert summary.loc["tpe", "speedup"] == pytest.approx(math.sqrt(math.prod(32 / r.best.value for r in results[2:])))
    assert compare({"cut": results}, trials=1).best_speedup == 1
    other = optroute.minimize(lambda route: {"score": 1}, SPACE, trials=1, goal="max:score")
    with pytest.raises(InputError, match="differ in their objective"):
        compare({"a": results[0], "b": other})
    with pytest.raises(InputError, match="Leave out --samplers"):
        compare(results, "tpe")


def test_the_command_runs_a_study_file_and_resumes_its_runs(tmp_path):
    file = toy_study(tmp_path, cost=[4, 2])
    arguments = ("compare", file, "--samplers=random,tpe", "--seeds=1", "--trials=2")
    assert "2.000×" in program(*arguments, cwd=tmp_path)
    built = builds(tmp_path)
    output = program(*arguments, "--json", cwd=tmp_path)
    assert json.loads(output[output.index("{") :])["samplers"]["tpe"]["trials_to_90"] == 2
    assert builds(tmp_path) == built
    assert (tmp_path / "comparison" / "comparison.html").read_text(encoding="utf-8").count("<svg") == 2
    assert pd.read_csv(tmp_path / "comparison" / "summary.csv")["sampler"].tolist() == ["random", "tpe"]
