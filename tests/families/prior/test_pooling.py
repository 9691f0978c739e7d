import pytest

import optroute
from optroute import Knob, Space
from optroute.errors import InputError
from optroute.families.builder_settings import KNOBS
from optroute.families.prior.findings import Finding, read_findings
from optroute.families.prior.pooling import UNLIKELY, Prior
from tests.support import models
from tests.support.routes import with_routes
from tests.support.workloads import tensorrt_for

TRANSFORMER, CNN = {"MatMul", "Softmax", "Erf"}, {"Conv", "Relu"}
IDLE = [Finding("any", None, f"-idle{at}", "off", 0, 0) for at in range(20)]


def informed(prior, *names):
    return [prior.informed(Knob(name, ["on", "off"])) for name in names]


def test_a_finding_counts_by_how_alike_the_graphs_are():
    findings = [
        Finding("text", frozenset({"attention", "matmul", "gelu"}), "-fuse", "off", 1, 0),
        Finding("images", frozenset({"convolution"}), "-fuse", "off", 0, 1),
        *IDLE,
    ]
    for operators, expected in ((TRANSFORMER, [{"-fuse": "off"}]), (CNN, [])):
        prior = Prior.pooled(findings, operators)
        assert prior.guesses(informed(prior, "-fuse", "-idle0", "-new")) == expected


def test_knobs_for_what_the_graph_lacks_are_unlikely_and_never_guessed():
    names = ("-concat_elim", "-kgen:topk_algo", "-kgen:lower_relu_grad", "-force_conv_nhwc", "-match_gelu")
    lacking, holding = (Prior.pooled(read_findings(), TRANSFORMER | more) for more in (set(), {"Concat", "TopK"}))
    assert [knob.prior for knob in informed(lacking, *names)] == [UNLIKELY] * 4 + [1]
    assert [knob.prior for knob in informed(holding, *names)] == [1, 1, UNLIKELY, UNLIKELY, 1]
    assert {"-concat_elim": "off"} in holding.guesses(informed(holding, *names))
    assert {"-concat_elim": "off"} not in lacking.guesses(informed(lacking, *names))


def test_the_search_leaves_optimisation_level_0_and_lacking_operators_until_last():
    prior = Prior.pooled(read_findings(), TRANSFORMER)
    level = prior.informed(KNOBS["builder_optimization_level"].replace(default=3))
    space = Space([level, *informed(prior, "-topk", *(f"-new{at}" for at in range(40)))])
    tried = [
        trial.route
        for seed in range(3)
        for trial in optroute.minimize(
            lambda route: 1 + 0.2 * (route["-new0"] == "off"), space, "auto", 12, seed
        ).trials
    ]
    assert sum(route[level.name] == 0 or route["-topk"] == "off" for route in tried) <= 1
    assert len({name for route in tried for name in route if route[name] == "off"}) > 15


def test_a_study_takes_the_users_prior(tmp_path, monkeypatch):
    with_routes(monkeypatch)
    lines = ["model,holds,knob,value,gain,loss", "own,,-gen:sum_algo,2,1,0", "own,,max_aux_streams,4,0,1"]
    (file := tmp_path / "prior.csv").write_text("\n".join([*lines, *(f"own,,-idle{at},off,0,0" for at in range(20))]))
    description = tensorrt_for(models.attention(tmp_path / "model.onnx"), tmp_path, prior=file).describe()
    assert description.guesses[-1] == {"-gen:sum_algo": 2}
    assert max(description.space["max_aux_streams"].chances, key=lambda each: each[2])[0] == 4


@pytest.mark.parametrize(
    "text", ["", "a,b\n1,2", *(f"model,holds,knob,value,gain,loss\nm,,-k,on,{end}" for end in ("2,0", "nan,0", "0"))]
)
def test_a_file_that_is_no_prior_is_refused(text, tmp_path):
    (tmp_path / "prior.csv").write_text(text)
    with pytest.raises(InputError, match=r"make_prior\.py writes"):
        read_findings(tmp_path / "prior.csv")
