import json
import os
import random
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import pytest

import optroute
from optroute import Knob, Space, report
from optroute.cli.commands import show
from optroute.report.search_plots import time_by_purpose
from optroute.report.view import View
from tests.support.program import QUICK, ROOT, record_of
from tests.support.program import optroute as program

MARKUP = '</text></pre><img src="x" onerror=alert(1)>'
NAME = "<script>$\\x{$\x1b"
SPACE = Space([Knob("unroll", [1, 2, 4, 8]), Knob(NAME, ["plain", "<i>"]), Knob("mode", ["a", "b", "c", MARKUP])])
PLOTS = [getattr(report, name) for name in report.__all__ if name.startswith("plot_")]


class Page(HTMLParser):
    """The tags of a page, and the text of each section."""

    def __init__(self, file):
        super().__init__()
        self.tags, self.sections, self._section = [], {}, None
        self.feed(file.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        self._section = dict(attributes)["id"] if tag == "section" else self._section

    def handle_data(self, text):
        if self._section:
            self.sections[self._section] = self.sections.get(self._section, "") + text


def page_of(folder):
    return Page(report.write_report(folder)[0])


def objective(route):
    if route["mode"] == MARKUP:
        raise optroute.BuildFailed(f"{MARKUP} \x1b[2J")
    return {"latency": 8 / route["unroll"] * (1 if route[NAME] == "plain" else 0.5), "energy": route["unroll"]}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report") / "<b> it's"
    optroute.minimize(objective, SPACE, "random", 32, 0, study=folder, confirm=True, goal=["latency", "energy"])
    return folder


@pytest.fixture(scope="module")
def page(study):
    return page_of(study)


def test_the_page_opens_with_the_verdict_and_its_interval(study, page):
    assert (
        " ".join(page.sections)
        == "verdict progress distributions knobs failures accuracy budget front environment deploy"
    )
    assert "{low:.3f} to {high:.3f}".format(**record_of(study)["speedup"]) in page.sections["verdict"]
    assert "16.000× faster" in page.sections["verdict"]
    assert "unroll=8" in page.sections["knobs"]
    assert f"mode={MARKUP}" in page.sections["failures"]
    assert "8 (25%)" in page.sections["failures"]


def test_users_text_stays_text_and_nothing_is_fetched(study, page):
    assert not {"script", "img", "link", "iframe"} & {tag for tag, _ in page.tags}
    attributes = [item for _, attributes in page.tags for item in attributes.items()]
    assert not [name for name, _ in attributes if name.startswith("on")]
    assert all(value.startswith(("#", "data:")) for name, value in attributes if name.endswith(("href", "src")))
    assert "<script>$\\x{$\\x1b=<i>" in page.sections["knobs"]
    assert MARKUP in page.sections["failures"]
    assert "\x1b" not in (study / "report.html").read_text(encoding="utf-8")


def test_the_best_so_far_is_the_running_best_of_the_trials(study):
    values = report.trials_table(study)["value"].cummin().dropna()
    lines = {line.get_label(): line for line in report.plot_progress(study).axes[0].lines}
    assert list(dict.fromkeys(lines["best"].get_ydata())) == list(values.unique())
    assert len(lines["failed"].get_xdata()) == 8


def test_the_parts_of_the_budget_add_up_even_where_builds_overlap(study):
    view = View.of(study)
    assert sum(time_by_purpose(view).values()) == pytest.approx(view.spent)
    trials = [type(trial)(**{**vars(trial), "build_seconds": view.spent}) for trial in view.trials]
    assert list(time_by_purpose(view)) == ["set-up", "building", "checking", "timing", "confirming", "idle", "unspent"]
    overlapping = time_by_purpose(View(view.space, trials, view.objective, None, view.spent))  # As with no ledger.
    assert sum(overlapping.values()) == pytest.approx(view.spent)
    assert min(overlapping.values()) >= 0


@pytest.mark.parametrize("scores", [(0, 0), (-1, 5), (1e-9, 1e15)])
def test_every_plot_shows_a_result_that_has_no_folder(scores):
    result = optroute.minimize(
        lambda route: {"score": scores[route["n"]]},
        Space([Knob("n", [0, 1])]),
        "random",
        2,
        goal="max:score",
        confirm=True,
    )
    charts = [plot(result) for plot in PLOTS]
    assert all(chart._repr_svg_().startswith("<svg") for chart in charts if not chart.absent)
    assert report.plot_progress(result).axes[0].get_ylabel() == "score"


def failing(route):
    raise optroute.BuildFailed("never")


@pytest.mark.parametrize(
    ("function", "headline"),
    [
        (lambda route, noise=random.Random(1): noise.uniform(1, 1.1) + (route["unroll"] > 1) * 0.01, "No gain"),  # noqa: B008
        (lambda route: failing(route) if route == SPACE.default else 1, "The default fails"),
        (failing, "Nothing is eligible"),
    ],
)
def test_no_speed_up_is_claimed_without_one(function, headline, tmp_path):
    optroute.minimize(function, SPACE, "random", 4, 0, study=tmp_path, confirm=True)
    verdict = page_of(tmp_path).sections["verdict"]
    assert headline in verdict
    assert "faster" not in verdict


def test_a_running_study_is_reported_and_an_old_verdict_is_marked(tmp_path):
    seen = []

    def reporting(route):
        if len(seen) == len(report.trials_table(tmp_path)) / 2:
            seen.append(page_of(tmp_path).sections["verdict"])
        return 8 / route["unroll"]

    optroute.minimize(reporting, SPACE, "random", 1, 0, study=tmp_path, confirm=True)
    optroute.minimize(reporting, SPACE, "random", 3, 0, study=tmp_path)
    assert "The study is running" in seen[0]
    assert "dates from when the study had 1 trial" in seen[1]


def test_a_model_study_shows_its_shapes_accuracy_and_deployment(model, tmp_path, without_gpu):
    study = tmp_path / "study"
    program("tune", model, "--study", study, "--trials=1", "--backend=onnxruntime", *QUICK, env=without_gpu)
    program("report", study, "--csv", "--out", tmp_path / "out")
    assert {file.name for file in (tmp_path / "out").iterdir()} == {"report.html", "trials.parquet", "trials.csv"}
    sections, record = Page(tmp_path / "out" / "report.html").sections, record_of(study)
    assert "4x32" in sections["shapes"]
    assert ("p99" in sections["shapes"]) == (record["winner"]["timing"]["shapes"][0]["runs"] >= 100)
    assert f"{record['winner']['accuracy']['outputs']['y']['threshold']:.3g}" in sections["accuracy"]
    assert record["environment"]["onnxruntime"] in sections["environment"]
    assert record["artifact"]["sha256"] in sections["deploy"]
    slowest = record["winner"]["profile"]["layers"][0]
    assert slowest["name"][:20] in sections["layers"]
    assert "attention" not in sections["layers"]


def test_a_rewritten_graph_and_the_profiles_are_given_by_the_report_and_by_show(tmp_path, capsys):
    study = shutil.copytree(ROOT / "tests" / "fixtures" / "format-1" / "model", tmp_path / "study")
    record, gain = record_of(study), {"estimate": 1.25, "low": 1.2, "high": 1.3}

    def profiled(attention, *layers):
        rows = [{"name": name, "kind": kind, "milliseconds": ms} for name, kind, ms in layers]
        return {**record["winner"], "profile": {"layers": rows, "attention": attention}}

    record |= {
        "verdict": "faster",
        "speedup": gain,
        "default": profiled("unfused", (MARKUP, "Softmax", 3), *((f"n{n}", f"Op{n}", 0.1) for n in range(10))),
        "winner": profiled("fused", ("_gemm_mha_v2", "Attention", 1)),
        "gains": {"graph": {"speedup": gain, "without": {"changes": {"a": 1}, "speedup": {**gain, "estimate": 1.21}}}},
    }
    record["deploy"]["graph"] = graph = {"model": "rewritten.onnx", "changes": "The guard is gone."}
    (study / "best" / "record.json").write_text(json.dumps(record))
    page = page_of(study)
    show.command(study)
    assert "img" not in dict(page.tags)
    for text in (page.sections["graph"] + page.sections["layers"], capsys.readouterr().out):
        assert "In the default, attention is not fused. In the winner, attention is fused." in text
        for said in ("The guard is gone.", "best/rewritten.onnx", "1.210×", MARKUP, "75.0%", "5 other kinds"):
            assert said in text
    show.command(study, as_json=True)
    shown = json.loads(capsys.readouterr().out)
    assert (shown["graph"], shown["gains"]) == (graph, record["gains"])
    assert [shown["profile"][name] for name in ("default", "winner")] == [
        record[name]["profile"] for name in ("default", "winner")
    ]


def test_bad_folders_are_explained(study, tmp_path):
    with pytest.raises(optroute.InputError, match="no study"):
        report.write_report(tmp_path)
    with pytest.raises(optroute.InputError, match="Cannot write"):
        report.write_report(study, study / "study.db")


def test_matplotlib_is_imported_only_to_draw(study):
    code = "import sys, optroute.comparison; optroute.report.trials_table(sys.argv[1]); print(*sys.modules)"
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    modules = subprocess.check_output([sys.executable, "-c", code, study], env=environment, encoding="utf-8")
    assert "matplotlib" not in modules.split()


@pytest.mark.parametrize(("cost", "words"), [(0.5, "The gain is confirmed"), (1.0, "No knob has shown an effect")])
def test_a_confirmed_gain_is_not_denied_where_too_few_trials_tell_the_knobs_apart(cost, words):
    result = optroute.minimize(lambda route: cost if route != SPACE.default else 1.0, SPACE, trials=2, confirm=True)
    assert report.plot_knobs(result).absent.startswith(words)
