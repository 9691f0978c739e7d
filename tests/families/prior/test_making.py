"""The scripts that make the prior and judge the samplers."""

import numpy as np
import pandas as pd
import pytest

import optroute
from optroute import Knob, Space
from optroute.comparison.recorded import Recorded
from optroute.families.prior.findings import read_findings
from scripts import make_prior
from scripts.benchmarks import landscapes, samplers, search_figures
from scripts.recorded_studies import STUDIES, RecordedStudy, shipped_studies
from tests.support import models

SPACE = Space(Knob(name, ["on", "off"]) for name in ("-helps", "-harms", "-fails", "-idle", "of_this_model"))


def cost(route):
    if route["-fails"] == "off":
        raise optroute.BuildFailed
    return 0.9 ** (route["-helps"] == "off") * 1.4 ** (route["-harms"] == "off")


@pytest.fixture
def study(tmp_path):
    optroute.minimize(cost, SPACE, "fast", trials=6, study=tmp_path / "own")
    return tmp_path / "own"


def test_a_users_study_joins_the_prior(study, tmp_path, monkeypatch):
    monkeypatch.setattr(make_prior, "shipped_studies", list)
    make_prior.main([str(study), "--out", str(tmp_path / "prior.csv")])
    findings = read_findings(tmp_path / "prior.csv")
    own = {each.knob: (round(each.gain), round(each.loss)) for each in findings if each.model == "own"}
    assert own == {"-helps": (1, 0), "-harms": (0, 1), "-fails": (0, 1), "-idle": (0, 0)}
    assert any(each.model == "llama-block" for each in findings)


def test_a_table_gets_its_graph_from_the_study_file_beside_it(tmp_path):
    models.write_model(tmp_path / "m.onnx", "g (float[2] x) => (float[4] y) { y = Concat<axis = 0>(x, x) }")
    (tmp_path / "new.toml").write_text('[model]\npath = "m.onnx"\n')
    table = pd.DataFrame({"value": [1, 0.8], "build_seconds": 1, "knob.-concat_elim": ["unset", "off"]})
    table.to_csv(tmp_path / "new-h100.csv.gz", index=False)
    found = RecordedStudy.read(tmp_path / "new-h100.csv.gz")
    assert (found.model, found.operators) == ("new", {"Concat"})
    assert np.exp(np.median(found.effects["-concat_elim", "off"])) == pytest.approx(0.8, abs=0.05)


def test_the_shipped_prior_has_every_recorded_model():
    models = {study.model for study in shipped_studies()}
    assert "llama-block" in models
    assert models <= {each.model for each in read_findings()}, "Run: python -m scripts.make_prior"


def test_a_model_that_the_prior_has_not_seen_gains_early_and_is_seldom_slow(monkeypatch):
    monkeypatch.setattr(landscapes, "findings_of", lambda studies: read_findings())
    monkeypatch.setattr(landscapes, "shipped_studies", list)
    problem = landscapes.recorded(RecordedStudy.read(STUDIES / "swin-stage-h100.csv.gz"), True, 0)
    assert {"-concat_elim": "off"} in problem.first
    auto, random = (samplers.run(problem, name, 0, width=4) for name in ("auto", "random"))
    assert auto["slow share"] < 0.3 < random["slow share"]


def test_the_figures_of_a_finished_study(study, capsys):
    search_figures.main([str(study)])
    assert capsys.readouterr().out.splitlines()[1:] == [
        "  Builds until 90% of the best trial's gain, 1.111×: 6",
        "  Trials over 10% slower than the default: 17%",
    ]


def test_a_knob_is_not_credited_with_what_the_models_own_knobs_gain_together():
    own = [(0, 0, 1), (1, 0, 1.5), (0, 1, 1.5), (1, 1, 0.8)]
    rows = [(*each, "unset") for each in own] + [(1, 1, 0.8, "off")]
    table = pd.DataFrame(rows, columns=["knob.first", "knob.second", "value", "knob.-idle"]).assign(build_seconds=1)
    effects = RecordedStudy("new", "new", None, Recorded(table)).effects
    assert {name: np.median(draws) for name, draws in effects.items()} == {("-idle", "off"): pytest.approx(0, abs=0.01)}
